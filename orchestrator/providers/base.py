"""The interface of a provider. An instance is used by one thread at a time."""

from collections.abc import Sequence
from typing import Protocol

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.machines import LaunchRequest, Machine


class Provider(Protocol):
    """Calls raise ProviderError. Only this cluster's machines are ever listed or released."""

    def find_head(self) -> Machine | None: ...

    def create_head(self) -> Machine: ...

    def resolve(self) -> ClusterSpec:
        """The spec with what only the provider can fill in."""

    def list_workers(self) -> list[Machine]: ...

    def launch(self, request: LaunchRequest) -> list[Machine]:
        """All machines of the request's token, which may be fewer than were asked for."""

    def release(self, machines: Sequence[Machine]) -> None:
        """A machine that is already gone counts as released."""

"""The interface of a provider. An instance is used by one thread at a time."""

from collections.abc import Sequence
from typing import Protocol

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import LaunchRequest, Machine


class Provider(Protocol):
    """Calls raise ProviderError. Only this cluster's machines are ever listed or released."""

    def find_head(self) -> Machine | None: ...

    def resolve(self) -> ClusterSpec:
        """Gets ready to launch, and gives the spec with what only the provider can fill in."""

    def list_workers(self) -> list[Machine]: ...

    def launch(self, request: LaunchRequest) -> ProviderReply:
        """All machines of the request's token, which may be fewer than were asked for."""

    def release(self, machines: Sequence[Machine], discard: bool = False) -> None:
        """A machine that is already gone counts as released."""

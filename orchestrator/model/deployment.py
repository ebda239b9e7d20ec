"""What one `up` or `start` hands to the coordinator, and where that lies on the head."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import model_validator

from orchestrator.config.frozen import Frozen, FrozenDict, FrozenMap
from orchestrator.config.spec import CLOUD, HOST_LIST, THIS_MACHINE, ClusterSpec
from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.model.prices import PriceList

FORMAT = 1
WORKDIR_PATH = "~/workdir"
# The first release stored neither a plug-in nor its traits. It had these four, so the table is closed.
_FIRST_PROVIDERS = {
    name: {"plugin": f"orchestrator.providers.{name}.plugin:{name.title()}", "traits": traits}
    for name, traits in {"aws": CLOUD, "gcp": CLOUD, "local": HOST_LIST, "sandbox": THIS_MACHINE}.items()
}


class NewerFormat(Exception):
    """Something on the head was stored by a later release."""


class Mount(Frozen):
    destination: str
    digest: str  # Of names, modes and content. With the destination, it names the snapshot on the head.
    file_name: str | None  # None for a directory.


class EagerOrder(Frozen):
    """A launch of worker nodes that `up` has begun, for the coordinator to adopt."""

    request: LaunchRequest
    is_open: bool  # It is to be sent again. Otherwise its count is the most that it has made.
    machines: tuple[Machine, ...] = ()  # Those that are known.


class Deployment(Frozen):
    format: int = FORMAT
    id: str
    spec: ClusterSpec
    head: Machine
    mounts: tuple[Mount, ...] = ()
    known_host_keys: FrozenMap[tuple[str, ...]] = FrozenDict()  # From the launcher's known_hosts, by host.
    launcher_ray_version: str = ""
    usage_stats: bool = True
    takes_over: bool = False  # The cluster was made by `ray up`.
    manages_head: bool = True  # False after `start`, where the head's Ray is the user's to run.
    setup_epoch: str = ""  # A new one makes all setup run again,
    start_epoch: str = ""  # and here makes Ray restart.
    set_up_mounts: tuple[Mount, ...] | None = None  # After --restart-only: those that setup last ran with.
    keeps_ray: bool = False  # --no-restart
    gcs_port: int | None = None  # None where the start commands hide it.
    gcs_host: str | None = None  # Where it is not the head's address.
    prices: PriceList = PriceList()  # Those that the launcher had by then.
    variables: str = ""  # A digest of `env` and the epoch below. Empty if there is neither.
    secrets_epoch: str = ""  # It names the secrets' values, which lie in a file of their own.
    set_up_variables: str | None = None  # As `set_up_mounts`.
    made_by: str = ""  # Who ran that `up`, and when.
    made_at: float = 0.0
    began_at: float = 0.0  # When the first `up` since this head was started did.
    differences: tuple[str, ...] = ()  # From the deployment before it, in words.
    history_copy: str = ""  # Where the head leaves its history, should it take the cluster down itself.
    eager_orders: tuple[EagerOrder, ...] = ()

    def __getstate__(self) -> dict[Any, Any]:
        """It goes to a worker process with every job, and none needs the eager launch's machines."""
        state = super().__getstate__()
        return state | {"__dict__": state["__dict__"] | {"eager_orders": ()}}

    def variables_with(self, secrets: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        """`secrets` are by epoch. Raises KeyError if this deployment's are not among them."""
        values = secrets[self.secrets_epoch] if self.secrets_epoch else {}
        return {**self.spec.settings.env, **values}

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, fields: Any) -> Any:
        if isinstance(spec := fields["spec"], dict) and "plugin" not in spec:
            return fields | {"spec": spec | _FIRST_PROVIDERS[spec["provider"]["type"]]}
        return fields

    @classmethod
    def parse(cls, content: bytes) -> "Deployment | None":
        """None if it is damaged."""
        try:
            fields = json.loads(content)
            if (found := fields["format"]) > FORMAT:
                raise NewerFormat(f"this cluster is stored in format {found}, which needs a newer rayfleet")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            return None

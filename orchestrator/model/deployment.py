"""What one `up` or `start` hands to the coordinator, and where that lies on the head."""

import json

from orchestrator.config.frozen import Frozen, FrozenDict, FrozenMap
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.machines import Machine

FORMAT = 1


class NewerFormat(Exception):
    """Something on the head was stored by a later release."""


class Mount(Frozen):
    destination: str
    digest: str  # Of names, modes and content. It also names the archive on the head.
    file_name: str | None  # None for a directory.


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

    @classmethod
    def parse(cls, content: bytes) -> "Deployment":
        fields = json.loads(content)
        if fields["format"] > FORMAT:
            raise NewerFormat(
                f"this cluster is stored in format {fields['format']}, which needs a newer rayfleet"
            )
        return cls.model_validate(fields)

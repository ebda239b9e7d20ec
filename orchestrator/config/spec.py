"""The cluster as the rest of rayfleet sees it: every default filled in, every list merged."""

from typing import Any, Literal

from orchestrator.config.frozen import Frozen, FrozenDict, FrozenMap
from orchestrator.config.schema import Auth, Provider, Settings


class ListedHost(Frozen):
    """A private machine. Its `id` is its entry in the file."""

    id: str
    name: str
    port: int
    user: str | None = None  # Where it is not `auth.ssh_user`.
    alias: str = ""  # The name as written, once the launcher's SSH configuration has been applied.
    node_types: tuple[str, ...] = ()  # Those that it may run.


class Container(Frozen):
    name: str
    engine: Literal["docker", "podman"]
    image: str = ""
    run_options: tuple[str, ...] = ()
    pull: bool = True
    detect_runtime: bool = True
    detect_shm_size: bool = True


class Commands(Frozen):
    """What is run on one kind of node."""

    initialization: tuple[str, ...]
    setup: tuple[str, ...]
    start: tuple[str, ...]
    container: Container | None


class NodeType(Frozen):
    name: str
    min_workers: int
    max_workers: int
    idle_timeout_s: float
    priority: int
    resources: FrozenMap[float]
    labels: FrozenMap[str]
    node_config: FrozenMap[Any]
    commands: Commands  # For worker nodes of this type. The head has its own.
    detected: FrozenMap[float] = FrozenDict()  # What the cloud says of the machine type.

    @property
    def all_resources(self) -> dict[str, float]:
        return {**self.detected, **self.resources}


class ClusterSpec(Frozen):
    name: str
    provider: Provider
    auth: Auth
    auth_mode: Literal["token", "disabled"] | None
    max_workers: int
    upscaling_speed: float
    head_node_type: str
    node_types: FrozenMap[NodeType]
    head_commands: Commands
    head_host: ListedHost | None
    worker_hosts: tuple[ListedHost, ...]
    file_mounts: FrozenMap[str]  # Remote path to local path.
    cluster_synced_files: tuple[str, ...]
    file_mounts_sync_continuously: bool
    rsync_exclude: tuple[str, ...]
    rsync_filter: tuple[str, ...]
    settings: Settings
    resolved: FrozenMap[Any] = FrozenDict()  # What a cloud's first-run set-up found, for that provider alone.

    @property
    def has_fixed_hosts(self) -> bool:
        """Whether machines come from a list, so that a broken one cannot simply be replaced."""
        return self.head_host is not None

    @property
    def paths_synced_from_head(self) -> tuple[str, ...]:
        mounts = tuple(self.file_mounts) if self.file_mounts_sync_continuously else ()
        return mounts + self.cluster_synced_files

"""The cluster as the rest of rayfleet sees it: every default filled in, every list merged."""

from collections.abc import Mapping
from typing import Any, Literal

from orchestrator.config.frozen import Frozen, FrozenDict, FrozenMap
from orchestrator.config.schema import Auth, Provider, Settings


class Traits(Frozen):
    """All that the rest of rayfleet knows of a provider."""

    bills: bool = False  # Its machines are made for us, and cost money until they are released.
    fixed_hosts: bool = False  # They come from a list, so a broken one cannot simply be replaced.
    shares_our_machine: bool = False  # Its nodes are processes beside the user's own.
    lends_hosts: bool = False  # They come from a pool, and others use them before and after us.
    boot_seconds: float = 30.0  # How long a machine gets to answer.
    listing_lag: float = 0.0  # How long a listing may well lack a new machine, or still show an old one.

    @property
    def can_power_off(self) -> bool:
        """Never a machine that is somebody's own."""
        return self.bills and not (self.fixed_hosts or self.shares_our_machine)

    @property
    def longest_lag(self) -> float:
        """For decisions that can afford to wait for the worst case."""
        return 6 * self.listing_lag


CLOUD = Traits(bills=True, boot_seconds=600, listing_lag=20)
HOST_LIST = Traits(fixed_hosts=True)
POOL = Traits(lends_hosts=True)
THIS_MACHINE = Traits(shares_our_machine=True)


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


class Layout(Frozen):
    """The hosts of one machine, and what Ray will find on them by itself."""

    hosts: int = 1
    resources: FrozenMap[float] = FrozenDict()  # On each.
    labels: FrozenMap[str] = FrozenDict()
    first_only: FrozenMap[float] = FrozenDict()  # Resources that no host but the first has.
    number_label: str = ""  # Its value is the host's number.
    name_label: str = ""  # Its value is the machine's id. Each host has one of a resource of that name too.

    def on_host(self, number: int, resources: Mapping[str, float]) -> dict[str, float]:
        shared = {name: amount for name, amount in resources.items() if name not in self.first_only}
        return shared if number else {**self.first_only, **resources}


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
    layout: Layout = Layout()

    @property
    def all_resources(self) -> dict[str, float]:
        return {**self.detected, **self.resources}


class ClusterSpec(Frozen):
    name: str
    provider: Provider
    plugin: str  # Its class, as module:name. The head has no package metadata to find it by.
    traits: Traits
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
    owner: str = ""  # Who launched its head.
    is_key_found: bool = False  # The file names no key, and `auth` has the one that the cloud knows.

    @property
    def paths_synced_from_head(self) -> tuple[str, ...]:
        mounts = tuple(self.file_mounts) if self.file_mounts_sync_continuously else ()
        return mounts + self.cluster_synced_files

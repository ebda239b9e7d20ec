"""The jobs that the coordinator hands out, their progress and their results. Each is safe to repeat."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.model.images import ImageList
from orchestrator.model.inspection import Moves, Versions
from orchestrator.model.machines import Disk, Expected, Host, LaunchRequest, Machine, Outcome, ProviderError
from orchestrator.model.prices import PriceList
from orchestrator.model.recipes import SetupRecipe, StartRecipe


@dataclass(frozen=True)
class Prepare:
    """Do whatever the node's record does not show as done. Gives a Record."""

    recipe: SetupRecipe
    attempt: str  # A step that failed under this name is reported again, not run again.
    ray_version: str | None = None
    only_if_recorded: bool = False
    ahead_of_head: bool = False
    # On a node that Ray's launcher set up: record all as done, with this start.
    vouched_start: str | None = None
    has_turn: bool = False  # Without it, a node that shares its home and has work to do gives a SharedHome.
    is_ready: bool = False  # Its Ray runs, and may hold work.
    leaves_files: bool = False  # No `up` has asked, so those of a running Ray wait for its next start.


@dataclass(frozen=True)
class SharedHome:
    owner: str  # The first node that was seen there.
    is_busy: bool  # One of its steps is running already.


@dataclass(frozen=True)
class ReadRecord:
    """Changes nothing. Gives a Record."""

    recipe: SetupRecipe


@dataclass(frozen=True)
class HasEnded:
    """On the head: whether a detached command has made its flag. Gives an Ended, or None."""

    flag: str
    on_host: bool


@dataclass(frozen=True)
class Ended:
    exit_status: int | None = None  # None where no command ran, as for a `down` on the head.
    output: str = ""


@dataclass(frozen=True)
class GiveWord:
    """To the node's watchdog. Gives a Watched, as a Prepare does in its progress."""


@dataclass(frozen=True)
class Watched:
    obstacle: str = ""  # Why the node could not power itself off.


@dataclass(frozen=True)
class KeepFresh:
    """Touch our files in temporary folders, so that they are not swept. Gives None."""


@dataclass(frozen=True)
class Survey:
    """On the head: gives a stamp of the paths that worker nodes get from it."""


@dataclass(frozen=True)
class Sync:
    """Send what has changed in those paths. Gives None."""


@dataclass(frozen=True)
class SyncWorkdir:
    """Gives None."""


@dataclass(frozen=True)
class Inspect:
    """Gives an Inspection."""


@dataclass(frozen=True)
class StopRay:
    """Stop this node's Ray. Gives an Inspection."""

    unmarked_too: bool


@dataclass(frozen=True)
class Start:
    """Run the start commands, if the record shows all of `setup` done. Gives a StartRecord."""

    setup: SetupRecipe
    recipe: StartRecipe
    token: str
    moves: Moves
    notes: tuple[str, ...]
    head_versions: Versions | None


@dataclass(frozen=True)
class Diagnose:
    """Look for the reason why a started Ray is not there. Gives a Failure."""

    symptom: str
    head_versions: Versions | None


@dataclass(frozen=True)
class Measure:
    """Gives a Sample."""


@dataclass(frozen=True)
class FindUse:
    """Gives a Use."""


@dataclass(frozen=True)
class Slivers:
    """So many equal parts of what a node has left of an accelerator."""

    ip: str
    resource: str
    size: float
    count: int


@dataclass(frozen=True)
class HoldSlivers:
    """On the head: reserve them in Ray for a moment. Gives None."""

    slivers: tuple[Slivers, ...]


@dataclass(frozen=True)
class ListRayWork:
    """A call to the GCS, which the coordinator makes itself. Gives a RayWork."""


# The year 2100. Given no deadline, Train assumes two minutes and then restarts all its workers.
NO_HURRY = 4_102_444_800.0


@dataclass(frozen=True)
class Drain:
    """A call to the GCS, which the coordinator makes itself. Gives a DrainReply."""

    ray_id: str
    only_if_idle: bool  # Otherwise Ray places no more work there, and the raylet exits once it is empty.
    reason: str
    deadline: float = (
        NO_HURRY  # When the node is gone, empty or not. Train and Serve move their work by then.
    )


@dataclass(frozen=True)
class DrainReply:
    accepted: bool
    refusal: str = ""


@dataclass(frozen=True)
class Vacate:
    """Run the release commands, and stop all that we started on the host. Gives None."""


# These run beside a node's own job.
SideJob = ReadRecord | HasEnded | GiveWord | KeepFresh | Survey | Sync | SyncWorkdir | FindUse | HoldSlivers
NodeJob = Prepare | Inspect | StopRay | Start | Diagnose | Measure | Drain | Vacate | SideJob


@dataclass(frozen=True)
class OnNode:
    """Any node job can give a Failure in place of its result."""

    host: Host
    host_keys: tuple[str, ...]
    job: NodeJob


@dataclass(frozen=True)
class ListMachines:
    """Gives a ProviderReply."""

    expected: Expected
    with_images: bool = False


@dataclass(frozen=True)
class Release:
    """Gives a ProviderReply."""

    machines: tuple[Machine, ...]
    disk: Disk = "usual"


@dataclass(frozen=True)
class LookUpPrices:
    """Gives a ProviderReply."""

    node_types: tuple[str, ...]


@dataclass(frozen=True)
class Autostopped:
    total: float | None  # What the cluster has cost.
    head_token: str = ""  # An `up` may have started the head again, and ended before it deployed.


@dataclass(frozen=True)
class TearDown:
    """On the head: takes the cluster down, with these machines even if unlisted. Gives an Ending."""

    known: tuple[Machine, ...]
    host_keys: Mapping[str, tuple[str, ...]]
    autostopped: Autostopped | None = None
    ended_after: int | None = None  # The exit status of the command that was given --stop.
    waits_for_archive: bool = True  # Otherwise a head whose results are not kept is stopped with its disk.


Ending = Literal["done", "unfinished", "reopened"]
ProviderJob = ListMachines | LaunchRequest | Release | LookUpPrices
Job = OnNode | ProviderJob | TearDown | ListRayWork


@dataclass(frozen=True)
class ProviderReply:
    machines: tuple[Machine, ...] = ()
    error: ProviderError | None = None
    place: str = ""  # Of a launch: where it was tried, and whether there are places left to try.
    has_more: bool = False
    is_restart: bool = False  # They were stopped machines.
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)  # Of a release, by machine.
    prices: PriceList = field(default_factory=PriceList)
    images: ImageList | None = None


@dataclass(frozen=True)
class Phase:
    """Progress: a step of the pipeline is really being run."""

    state: Literal["syncing", "setting-up", "starting"]
    reason: str


@dataclass(frozen=True)
class Output:
    """Progress: the latest line of a step, or why it is taking long."""

    line: str


@dataclass(frozen=True)
class Note:
    """Progress: something for the log, which `up` shows too."""

    text: str


@dataclass(frozen=True)
class Reached:
    """Progress: the node answered."""

    host_key: str | None


JobProgress = Phase | Output | Reached | Watched

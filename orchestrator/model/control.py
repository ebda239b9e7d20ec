"""What goes over the control socket. A field that the first release did not send needs a default."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.config.frozen import Frozen
from orchestrator.model.cost_rows import Cost
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Failure
from orchestrator.model.history import Entry
from orchestrator.model.images import ImageRow
from orchestrator.model.jobs import HasEnded
from orchestrator.model.machines import Machine
from orchestrator.model.plan import Choice
from orchestrator.model.prices import PriceList
from orchestrator.model.trials import Trial
from orchestrator.model.work import RayJob

Verb = Literal["status", "why", "cost", "apply", "shed", "close", "images"]
SyncStep = Literal["look", "begin", "wait"]
Rollout = Literal["working", "ready", "short", "failed"]  # When short, the head is up but the minimum is not.


class Ask(Frozen):
    op: Verb
    after: int | None = None  # The last event that the caller has seen.
    names: Literal["", "jobs", "all"] = ""  # What to ask Ray for first. `why` takes all.
    who: str = ""  # Of a close.


class AskPlan(Frozen):
    op: Literal["plan"]
    deployment: Deployment


class AskStop(Frozen):
    op: Literal["stop-after"]
    command: HasEnded


class AskStopAfterJob(Frozen):
    op: Literal["stop-after-job"]
    job: str
    grace: float  # For a launcher that follows the job, and would rather take the cluster down itself.


class AskSync(Frozen):
    op: Literal["sync"]
    step: SyncStep  # All but a look are answered when no node is behind, or after a moment.


class AskTrials(Frozen):
    """Answered with a status. It must be asked again and again, or the trials lapse."""

    op: Literal["trials"]
    node_types: tuple[str, ...]
    after: int | None = None


class GivePrices(Frozen):
    """Those that came too late for the deployment. Answered with a status."""

    op: Literal["prices"]
    prices: PriceList
    keys: dict[str, str]  # What they are the prices of, as another `up` may have come since.
    after: int | None = None


class Synced(Frozen):
    done: int
    waiting: dict[str, str]  # By node: how far it has got.
    failed: dict[str, str]


Request = Annotated[
    Ask | AskPlan | AskStop | AskStopAfterJob | AskSync | AskTrials | GivePrices, Field(discriminator="op")
]


@dataclass(frozen=True)
class Event:
    seq: int
    at: float
    node: str | None
    state: str | None
    text: str


@dataclass(frozen=True)
class Change:
    action: Literal["create", "set-up", "sync", "restart", "retry", "replace", "remove", "take-over"]
    reason: str
    ends_work: bool = False
    node: str | None = None  # None for nodes that are yet to be made.
    node_type: str = ""
    head: bool = False
    count: int = 1
    work: str | None = None  # What the node holds now.


class Changes(Frozen):
    changes: list[Change]


class HolderRow(Frozen):
    kind: str
    name: str
    job: str
    since: float
    description: str
    fix: str


class NodeRow(Frozen):
    id: str
    ip: str | None = None
    type: str
    head: bool = False
    state: str
    reason: str
    since: float
    ray_node_id: str | None = None
    held_by: str | None = None
    output: str = ""
    notes: tuple[str, ...] = ()
    failure: Failure | None = None
    attempts: int = 0
    restarts: int = 0
    next: str = ""
    ever_reached: bool = False
    launch_seconds: dict[str, float] = Field(default_factory=dict)
    machine: Machine | None = None
    host_number: int = 0
    host_key: str | None = None
    cannot_power_off: str = ""
    is_refused: bool = False  # The provider will not release it.
    is_trial: bool = False
    hourly_cost: float | None = None  # Of its machine.
    instance_type: str = ""
    spot: bool = False
    zone: str = ""
    launched_at: float | None = None
    holders: tuple[HolderRow, ...] = ()  # Only for `why`.
    actors: list[str] = Field(default_factory=list)  # Only for `why`.


class DemandRow(Frozen):
    kind: str
    count: int
    bundles: list[dict[str, float]]
    description: str
    waits_for: str
    reason: str
    fix: str


class RayRow(Frozen):
    address: str
    version: str
    python: str | None
    session: str
    dashboard: str = ""  # With `names`.


class ProcessRow(Frozen):
    pid: int
    cpu_seconds: float | None = None
    cpu_percent: float | None = None  # Of one core, since the process began.
    memory_bytes: int | None = None


class WorkerProcessRow(ProcessRow):
    jobs: int
    restarts: int


class CoordinatorRow(ProcessRow):
    version: str = ""
    processes: tuple[WorkerProcessRow, ...] = ()
    process_limit: int = 0
    metrics: dict[str, str] | None = None  # Its address, and an error.


class UpRow(Frozen):
    who: str
    at: float


class AutostopRow(Frozen):
    minutes: float
    stops_at: float | None  # None while something keeps the cluster up.
    held_by: tuple[str, ...]


class Status(Frozen):
    cluster: str
    deployment: str
    time: float
    rollout: Rollout
    missing: dict[str, int]
    paused: str | None
    orphaned_at: float | None = None
    is_listed: bool = True
    is_closing: bool = False
    ray: RayRow | None
    node_types: list[str]
    resources: dict[str, float]
    resources_in_use: dict[str, float] = Field(default_factory=dict)
    pending_resources: dict[str, float]
    jobs: tuple[RayJob, ...] = ()  # Those that run. Drivers are among them only with `names`.
    owner: str = ""
    last_up: UpRow | None = None
    past_failures: tuple[Entry, ...] = ()  # Of nodes that have gone since: the last of each type.
    nodes: list[NodeRow]
    stopped: tuple[str, ...] = ()  # Machines whose disks bill.
    images: tuple[ImageRow, ...] = ()
    images_trouble: str = ""  # Why the head cannot list them.
    images_asked_at: float | None = None
    barred: dict[str, str]
    trials: dict[str, Trial] = Field(default_factory=dict)
    are_trials_under_way: bool = False
    demand: list[DemandRow]
    choices: tuple[Choice, ...] = ()  # The last purchases.
    capped: dict[str, str] = Field(
        default_factory=dict
    )  # Why max_hourly_cost keeps a type below its minimum.
    cost: Cost = Cost()
    autostop: AutostopRow | None = None
    coordinator: CoordinatorRow
    events: tuple[Event, ...] = ()
    last_event: int = 0

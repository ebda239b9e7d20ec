"""A node's life: its states, the moves between them, and all that is known about it."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.model.copies import changed
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Activity, Inspection, Record
from orchestrator.model.jobs import NodeJob, SharedHome
from orchestrator.model.machines import Host, Machine, ProviderError
from orchestrator.model.ray_state import Probe


class State(enum.Enum):
    REQUESTED = "requested"
    BOOTING = "booting"
    SYNCING = "syncing"
    SETTING_UP = "setting-up"
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"
    RELEASING = "releasing"
    GONE = "gone"
    FAILED = "failed"

    __hash__ = object.__hash__  # Enum's own is written in Python, and states are looked up all the time.


PIPELINE = frozenset({State.BOOTING, State.SYNCING, State.SETTING_UP, State.STARTING})
LEAVING = frozenset({State.DRAINING, State.RELEASING, State.GONE})
_ASIDE = frozenset({State.FAILED, State.DRAINING, State.RELEASING})

# The pipeline skips what a node's record shows as done, and starts over when the recipe changes.
TRANSITIONS: dict[State, frozenset[State]] = {
    State.REQUESTED: frozenset({State.BOOTING, State.READY}),
    **dict.fromkeys(PIPELINE | {State.READY, State.FAILED}, PIPELINE | _ASIDE),
    State.STARTING: PIPELINE | _ASIDE | {State.READY},
    State.DRAINING: frozenset({State.READY, State.FAILED, State.RELEASING}),
    State.RELEASING: frozenset({State.GONE}),
    State.GONE: frozenset(),
}
# How long a node may wait in a state for us, for the cloud or for Ray. Jobs have deadlines of their own.
DEADLINES = {
    State.REQUESTED: 300.0,  # Of a launch that gets no answer while listings do.
    **dict.fromkeys(PIPELINE, 300.0),
    State.READY: 3600.0,  # Of an idle raylet that does not answer the head.
    State.DRAINING: 900.0,  # Of an empty raylet that does not exit.
}


@dataclass(frozen=True)
class Lease:
    """What we know of a machine, from launch to release. All of its nodes hold the same."""

    token: str
    created_at: float = 0.0
    listed_at: float | None = None  # A new machine can be missing from listings for a while.
    is_unused: bool = False  # We launched it, and have never started Ray there.
    is_trial: bool = False  # It was launched for a trial, and nothing else has needed it.

    reason: str = ""  # Why it goes. Empty while it stays.
    is_draining: bool = False  # Otherwise a machine that goes is being released.
    only_if_idle: bool = False  # Of its drain.
    is_replaced: bool = False  # It goes because it failed.
    is_doomed: bool = False  # The cloud has given notice, so it no longer counts against the limits.
    is_paced: bool = False  # Its drain counts against the disruption budget.
    is_lost: bool = False  # There is nothing left to log into.


@dataclass(frozen=True)
class Trip:
    """What one pass through the pipeline, or out of the cluster, has learnt. The next finds it out again."""

    waits_for_head: bool = False
    home: SharedHome | None = None  # While it waits for its turn at a shared home, or has it.
    inspection: Inspection | None = None
    ports_busy_since: float | None = None
    joining: str | None = None  # The cluster id of the GCS when its start began.
    started_at: float | None = None  # When the start commands ended.
    drain_again_at: float = 0.0
    drain_deadline: float | None = None  # The last that Ray has accepted.
    vacated: bool = False
    unwanted_since: float | None = None  # Of a machine that the cloud has not made yet.


@dataclass(frozen=True)
class Trouble:
    failure: Failure | None = None
    failed_at: float = 0.0
    attempts: int = 0
    restarts: int = 0
    retry_at: float = 0.0
    refusal: ProviderError | None = None  # Of its release.

    @property
    def cause(self) -> Cause | None:
        return self.failure.cause if self.failure else None


@dataclass(frozen=True)
class Joined:
    """When a raylet first became ready, and how. An update that leaves it running does not change that."""

    ray_id: str
    at: float
    spent: Mapping[str, float]


@dataclass(frozen=True)
class Node:
    host: Host
    lease: Lease
    state: State
    reason: str
    since: float
    trip: Trip = Trip()
    trouble: Trouble = Trouble()
    job: NodeJob | None = None  # Setting it sends the job; replacing it cancels the one before.
    result_at: float = 0.0  # Of its last job.
    output: str = ""
    reached: bool = False
    host_key: str | None = None
    spent: Mapping[str, float] = field(default_factory=dict)  # Seconds by state, on its last way to ready.
    joined: Joined | None = None

    record: Record | None = None  # None until it has been read for the current deployment.
    record_at: float = 0.0
    has_had_record: bool = False
    adopted: bool = False  # Found alive in Ray by a new coordinator, and not touched since.
    notes: tuple[str, ...] = ()  # On the ports that were moved for the current start.

    cannot_power_off: str = ""  # Why not.
    probe: Probe | None = None
    activity: Activity | None = None
    cluster_id: str | None = None  # Of the GCS that it was last ready in.

    @property
    def id(self) -> str:
        return self.host.id

    @property
    def machine(self) -> Machine:
        return self.host.machine

    @property
    def is_head(self) -> bool:
        return self.host.machine.is_head

    @property
    def is_vacated(self) -> bool:
        is_unmade = self.state is State.RELEASING and not self.host.ip
        return self.trip.vacated or self.lease.is_lost or is_unmade

    def but(self, **changes: Any) -> "Node":
        return changed(self, changes)

    def moved(self, state: State, reason: str, now: float, **changes: Any) -> "Node":
        if state is self.state:
            return self.but(reason=reason, **changes)
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"a {self.state.value} node cannot become {state.value}")
        if self.state in PIPELINE or self.state is State.REQUESTED:
            so_far = self.spent.get(self.state.value, 0) + now - self.since
            changes.setdefault("spent", {**self.spent, self.state.value: so_far})
        elif state in PIPELINE:
            changes.setdefault("spent", {})
        return self.but(state=state, reason=reason, since=now, output="", **changes)

    def because(self, reason: str) -> "Node":
        return self if reason == self.reason else self.but(reason=reason)

    def with_trip(self, **changes: Any) -> "Node":
        return self.but(trip=changed(self.trip, changes))

    def with_trouble(self, **changes: Any) -> "Node":
        return self.but(trouble=changed(self.trouble, changes))

    def with_lease(self, **changes: Any) -> "Node":
        return self.but(lease=changed(self.lease, changes))

"""A node's life: its states, the moves between them, and all that is known about it."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.model.failures import Failure
from orchestrator.model.inspection import Activity, Inspection, Record
from orchestrator.model.jobs import NodeJob, SharedHome
from orchestrator.model.machines import Machine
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


PIPELINE = frozenset({State.BOOTING, State.SYNCING, State.SETTING_UP, State.STARTING})
LEAVING = frozenset({State.DRAINING, State.RELEASING, State.GONE})
_ASIDE = frozenset({State.FAILED, State.DRAINING, State.RELEASING})

# The pipeline skips what a node's record shows as done, and starts over when the recipe changes.
TRANSITIONS: dict[State, frozenset[State]] = {
    State.REQUESTED: frozenset({State.BOOTING, State.READY}),
    State.BOOTING: PIPELINE | _ASIDE,
    State.SYNCING: PIPELINE | _ASIDE,
    State.SETTING_UP: PIPELINE | _ASIDE,
    State.STARTING: PIPELINE | _ASIDE | {State.READY},
    State.READY: PIPELINE | _ASIDE,
    State.FAILED: PIPELINE | _ASIDE,
    State.DRAINING: frozenset({State.READY, State.FAILED, State.RELEASING}),
    State.RELEASING: frozenset({State.GONE}),
    State.GONE: frozenset(),
}


@dataclass(frozen=True)
class Node:
    machine: Machine
    state: State
    reason: str
    since: float
    created_at: float
    job: NodeJob | None = None  # Setting it sends the job; replacing it cancels the one before.
    output: str = ""
    listed_at: float | None = None  # A new machine can be missing from listings for a while.
    is_new: bool = False  # This coordinator launched it.
    reached: bool = False
    host_key: str | None = None
    spent: Mapping[str, float] = field(default_factory=dict)  # Seconds by state, on its last way to ready.

    record: Record | None = None  # None until it has been read for the current deployment.
    record_at: float = 0.0
    has_had_record: bool = False
    adopted: bool = False  # Found alive in Ray by a new coordinator, and not touched since.
    waits_for_head: bool = False
    home: SharedHome | None = None  # While it waits for its turn at a shared home, or has it.
    inspection: Inspection | None = None
    inspected_at: float = 0.0
    ports_busy_since: float | None = None
    notes: tuple[str, ...] = ()  # On the ports that were moved for the current start.
    joining: str | None = None  # The cluster id of the GCS when its start began.
    started_at: float | None = None  # When the start commands ended, until the node is ready.

    probe: Probe | None = None
    cluster_id: str | None = None  # Of the GCS that it was last ready in.
    failure: Failure | None = None
    failed_at: float = 0.0
    attempts: int = 0
    restarts: int = 0
    retry_at: float = 0.0

    activity: Activity | None = None
    only_if_idle: bool = False  # Of its drain.
    is_doomed: bool = False  # The cloud has given notice, so it no longer counts against the limits.
    is_paced: bool = False  # Its drain counts against the disruption budget.
    drain_again_at: float = 0.0
    is_replaced: bool = False  # It goes because it failed.
    vacated: bool = False
    release_errors: int = 0

    @property
    def id(self) -> str:
        return self.machine.id

    @property
    def is_head(self) -> bool:
        return self.machine.is_head

    def moved(self, state: State, reason: str, now: float, **changes: Any) -> "Node":
        if state is self.state:
            return replace(self, reason=reason, **changes)
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"a {self.state.value} node cannot become {state.value}")
        if self.state in PIPELINE or self.state is State.REQUESTED:
            so_far = self.spent.get(self.state.value, 0) + now - self.since
            changes.setdefault("spent", {**self.spent, self.state.value: so_far})
        elif state in PIPELINE:
            changes.setdefault("spent", {})
        return replace(self, state=state, reason=reason, since=now, output="", **changes)

    def because(self, reason: str) -> "Node":
        return self if reason == self.reason else replace(self, reason=reason)

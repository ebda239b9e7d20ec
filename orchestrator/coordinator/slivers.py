"""Has the head hold unusable slivers of GPUs for a moment, so that Ray moves the work that waits for them."""

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.model.failures import Failure
from orchestrator.model.jobs import HoldSlivers
from orchestrator.model.plan import Plan
from orchestrator.model.text import names
from orchestrator.policy import backoff
from orchestrator.policy.scaling.slivers import in_the_way

_JOB_SECONDS = 120.0
_PAUSES = (10.0, 600.0)  # They grow while it does not help.


class SliverHolds(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._due_at, self._tries = 0.0, 0
        self._last: object = None

    def send_due_job(self, plan: Plan, now: float) -> None:
        view = self._view
        if not view.pending_since:
            self._last = None
        if now < self._due_at or not (slivers := tuple(in_the_way(view, plan, now))):
            return
        state = slivers, view.ray and view.ray.demand.tasks
        self._tries, self._last, self._due_at = self._tries * (state == self._last) + 1, state, backoff.NEVER
        where = names([each.ip for each in slivers])
        self._journal.record(
            now, f"no one device at {where} has room for work that waits there; moving it on"
        )
        self._dispatcher.send(view.order(view.head, HoldSlivers(slivers)), _JOB_SECONDS, self._on_result)

    def _on_result(self, result: object, now: float) -> None:
        self._due_at = now + backoff.exponential(_PAUSES[0], self._tries, _PAUSES[1])
        if isinstance(result, Failure):
            self._journal.record(now, f"that work could not be moved on: {result.text}")

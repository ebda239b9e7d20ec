"""`autostop_minutes`: watches for any use of the cluster, and says when there has been none for that long."""

from dataclasses import dataclass
from functools import partial

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.model.control import AutostopRow
from orchestrator.model.failures import Failure
from orchestrator.model.inspection import Use
from orchestrator.model.jobs import FindUse, Job, ListRayWork
from orchestrator.model.plan import Plan
from orchestrator.model.ray_state import RayWork
from orchestrator.model.text import duration
from orchestrator.policy.leaving import autostop
from orchestrator.policy.rollout import rollout

_RAY = ""  # Among the ids of nodes.
_JOB_SECONDS = 120.0


@dataclass
class _Watch:
    """Of Ray, or of one node."""

    asked_at: float = float("-inf")
    is_awaited: bool = False
    seen: Use | RayWork | None = None
    holder: str | None = None
    failure: str | None = None
    quiet_at: float = float("-inf")  # When the last look began that found no use since the one before it.


class Autostop(Duty):
    """Nothing is stored: what happened while no coordinator ran is not known, so a new one counts anew."""

    def __init__(self, shared: Shared, now: float) -> None:
        super().__init__(shared)
        self._watches: dict[str, _Watch] = {}
        self._doubted_since: dict[str, float] = {}
        self._held_by: list[str] = []
        self._used_at, self._awaits_verdict = now, False

    def note_up(self, now: float) -> None:
        self._used_at, self._awaits_verdict, self._doubted_since = now, True, {}

    def row(self) -> AutostopRow | None:
        minutes, held_by = self._view.spec.settings.autostop_minutes, tuple(self._held_by)
        stops_at = None if held_by or minutes is None else self._used_at + minutes * 60
        return None if minutes is None else AutostopRow(minutes=minutes, stops_at=stops_at, held_by=held_by)

    def is_due(self, plan: Plan, now: float) -> bool:
        """Only once Ray and every node have been looked at again after the time was up."""
        view, minutes = self._view, self._view.spec.settings.autostop_minutes
        if minutes is None:
            self._watches.clear()
            return False
        self._awaits_verdict = self._awaits_verdict and rollout(view) == "working"
        pending, watches = list(autostop.pending_work(plan))[:3], self._watches
        is_in_use = pending or (view.ray and _RAY in watches and watches[_RAY].holder)
        names = [_RAY] * bool(view.ray) + [node.id for node in ([] if is_in_use else autostop.watched(view))]
        self._watches = watches = {name: watches.get(name) or _Watch() for name in names}
        holders = [f"{name}: {w.holder}" if name else w.holder for name, w in watches.items() if w.holder]
        held_before, self._held_by = self._held_by, [*holders, *pending, *self._doubts(now)]
        if held_before or self._held_by:
            self._used_at = now
        due_at = self._used_at + minutes * 60
        for name, watch in watches.items():
            is_last_look = watch.asked_at < due_at <= now and now - watch.asked_at >= autostop.pause(0)
            if not watch.is_awaited and (is_last_look or now - watch.asked_at >= autostop.pause(minutes)):
                self._look(name, watch, now)
        return now > due_at and all(watch.quiet_at >= due_at or watch.failure for watch in watches.values())

    def _doubts(self, now: float) -> list[str]:
        doubts = dict(autostop.doubts(self._view, self._awaits_verdict))
        for name, watch in self._watches.items():
            if watch.failure:
                doubts[f"look {name}"] = f"{name or 'Ray'} cannot be looked at: {watch.failure}"
        self._doubted_since = {name: self._doubted_since.get(name, now) for name in doubts}
        ends = {
            name: since + self._view.spec.settings.busy_hold_minutes * 60
            for name, since in self._doubted_since.items()
        }
        return [
            f"{text}; for at most {duration(ends[n] - now)} more"
            for n, text in doubts.items()
            if now < ends[n]
        ]

    def _look(self, name: str, watch: _Watch, now: float) -> None:
        watch.asked_at, watch.is_awaited = now, True
        job: Job = self._view.order(self._view.nodes[name], FindUse()) if name else ListRayWork()
        self._dispatcher.send(job, _JOB_SECONDS, partial(self._on_result, watch))

    def _on_result(self, watch: _Watch, result: object, now: float) -> None:
        before, watch.is_awaited = watch.seen, False
        if not isinstance(result, Use | RayWork):
            watch.holder, watch.failure = None, result.summary if isinstance(result, Failure) else "no answer"
            return
        if isinstance(result, Use):
            watch.holder = autostop.on_node(self._view, before if isinstance(before, Use) else None, result)
        else:
            watch.holder = autostop.in_ray(before if isinstance(before, RayWork) else None, result)
        watch.seen, watch.failure = result, None
        if watch.holder:
            self._used_at = now
        elif before:
            watch.quiet_at = watch.asked_at

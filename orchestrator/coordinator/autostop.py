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
        self._doubt_ends: dict[str, float] = {}
        self._held_by: list[str] = []
        self._used_at, self._is_used, self._awaits_verdict = now, False, False

    def note_up(self, now: float) -> None:
        self._used_at, self._awaits_verdict, self._doubt_ends = now, True, {}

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
        ray, in_ray = self._watches.get(_RAY) or _Watch(), list(autostop.pending_work(plan))
        if view.ray:
            in_ray += autostop.reserved_resources(view) if ray.failure else filter(None, [ray.holder])
        nodes = {
            node.id: self._watches.get(node.id) or _Watch()
            for node in ([] if in_ray else autostop.watched(view))
        }
        self._watches, watches = {_RAY: ray} | nodes, ({_RAY: ray} if view.ray else {}) | nodes
        uses = [*in_ray[:3], *(f"{name}: {watch.holder}" for name, watch in nodes.items() if watch.holder)]
        doubts = self._doubts(watches, now)
        # A doubt only puts the end off. Were it a use, one failed look in an hour would keep the cluster.
        was_used, self._is_used = self._is_used, bool(uses) or autostop.COMING_UP in doubts
        self._held_by, self._used_at = (
            [*uses, *doubts.values()],
            now if was_used or self._is_used else self._used_at,
        )
        due_at = self._used_at + minutes * 60
        for name, watch in watches.items():
            is_last_look = watch.asked_at < due_at <= now and now - watch.asked_at >= autostop.pause(0)
            if not watch.is_awaited and (is_last_look or now - watch.asked_at >= autostop.pause(minutes)):
                self._look(name, watch, now)
        is_quiet = all(watch.quiet_at >= due_at or watch.failure for watch in watches.values())
        return now > due_at and is_quiet and not self._held_by

    def _doubts(self, watches: dict[str, _Watch], now: float) -> dict[str, str]:
        doubts = dict(autostop.doubts(self._view, self._awaits_verdict))
        for name, watch in watches.items():
            if watch.failure:
                doubts[f"look {name}"] = f"{name or 'Ray'} cannot be looked at: {watch.failure}"
        new_end = now + autostop.longest_doubt(self._view)
        self._doubt_ends = ends = {name: self._doubt_ends.get(name, new_end) for name in doubts}
        lasting = (name for name in doubts if now < ends[name])
        return {name: f"{doubts[name]}; for at most {duration(ends[name] - now)} more" for name in lasting}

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
            watch.holder = autostop.in_ray(result)
        watch.seen, watch.failure = result, None
        if watch.holder or (before and autostop.last_use(before) != autostop.last_use(result)):
            self._used_at = now
        elif before:
            watch.quiet_at = watch.asked_at

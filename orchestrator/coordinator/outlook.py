"""What the threads that talk to Ray need to know after a pass."""

from orchestrator.coordinator.engine import Engine
from orchestrator.model.nodes import State
from orchestrator.model.ray_state import ProbeTarget
from orchestrator.model.report import Report
from orchestrator.policy.census import census
from orchestrator.policy.node.health import probe_target
from orchestrator.policy.report import report

_REPORT_SECONDS = (0.25, 2.0)
_NODES_A_SECOND = 100  # A report names every node that is on its way, so a large cluster's are further apart.


class Outlook:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._view = engine, engine.view
        self._unaimed, self._unreported = engine.view.follow(), engine.view.follow()
        self._targets: dict[str, tuple[ProbeTarget, int]] = {}
        self._reported_at, self._grounds = 0.0, object()

    def new_targets(self) -> dict[str, ProbeTarget | None]:
        """By node. One that has left the view and come back has forgotten its answer, and so is new too."""
        nodes, new = self._view.nodes, dict[str, ProbeTarget | None]()
        for node_id in self._unaimed.take():
            target = probe_target(self._view, nodes[node_id]) if node_id in nodes else None
            before = self._targets.pop(node_id, None)
            if target:
                self._targets[node_id] = target, nodes.arrivals[node_id]
            if before != self._targets.get(node_id):
                new[node_id] = target
        return new

    def is_moving(self) -> bool:
        """A node waits to be seen in Ray, or to leave it."""
        view = self._view
        is_at_rest = view.head.state is State.READY and not view.head.job and not view.intents
        return not is_at_rest or census(view).has(lambda kind: kind.state is not State.READY or kind.has_job)

    def report(self, now: float) -> Report | None:
        """None if the last one still holds, or has only just been made."""
        engine, view, (shortest, longest) = self._engine, self._view, _REPORT_SECONDS
        if now - self._reported_at < min(max(len(view.nodes) / _NODES_A_SECOND, shortest), longest):
            return None
        barred = [name for name, bar in view.bars.items() if now < bar.until]
        grounds = engine.plan, engine.journal.lessons_learnt, list(view.intents.values()), barred
        if not self._unreported.take() and grounds == self._grounds:
            return None
        self._reported_at, self._grounds = now, grounds
        return report(view, engine.plan, now)

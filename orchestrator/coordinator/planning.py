"""Keeps the plan, and makes a new one only if that could come out otherwise."""

import math

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.model.plan import Plan
from orchestrator.policy.scaling import planner


class Planning(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._changes = self._view.follow()
        self._grounds: object = None
        self._of_nodes: dict[str, object] = {}
        self._holds_until = -math.inf

    def after(self, earlier: Plan, now: float) -> Plan:
        """A plan builds on the one before it, so it is kept only once it has come out the same twice."""
        view = self._view
        grounds = earlier, self._journal.lessons_learnt, planner.grounds(view)
        if self._have_nodes_changed() or now >= self._holds_until or grounds != self._grounds:
            plan = planner.plan(view, now, earlier)
            if plan != earlier:
                self._holds_until = -math.inf
                return plan
            self._grounds, self._holds_until = grounds, planner.holds_until(view, now)
        return earlier

    def _have_nodes_changed(self) -> bool:
        """A line of output, or a new job, is nothing to a plan."""
        view, have_changed = self._view, False
        for node_id in self._changes.take():
            before = self._of_nodes.pop(node_id, None)
            if node := view.nodes.get(node_id):
                self._of_nodes[node_id] = planner.grounds_of(view, node)
            have_changed = have_changed or before != self._of_nodes.get(node_id)
        return have_changed

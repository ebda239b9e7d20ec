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
        self._holds_until = -math.inf

    def after(self, earlier: Plan, now: float) -> Plan:
        """A plan builds on the one before it, so it is kept only once it has come out the same twice."""
        view = self._view
        grounds = earlier, self._journal.lessons_learnt, planner.grounds(view)
        if self._changes.take() or now >= self._holds_until or grounds != self._grounds:
            plan = planner.plan(view, now, earlier)
            if plan != earlier:
                self._holds_until = -math.inf
                return plan
            self._grounds, self._holds_until = grounds, planner.holds_until(view, now)
        return earlier

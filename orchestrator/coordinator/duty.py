"""What the engine's parts have in common."""

from orchestrator.coordinator.dispatch import Dispatcher
from orchestrator.coordinator.journal import Journal
from orchestrator.model.view import View

Shared = tuple[View, Journal, Dispatcher]


class Duty:
    def __init__(self, shared: Shared) -> None:
        self._view, self._journal, self._dispatcher = shared

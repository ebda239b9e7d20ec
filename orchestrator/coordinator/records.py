"""Reads the records of nodes that are ready, so that a plan tells what `up` will really find."""

from functools import partial

from orchestrator.coordinator.dispatch import Dispatcher
from orchestrator.model.inspection import Record
from orchestrator.model.jobs import ReadRecord
from orchestrator.model.nodes import State
from orchestrator.model.recipes import setup_recipe
from orchestrator.model.view import View

_SECONDS = 30.0


class Records:
    def __init__(self, view: View, dispatcher: Dispatcher) -> None:
        self.found: dict[str, Record] = {}
        self.awaited: set[str] = set()
        for node in view.nodes.values():
            if node.state is State.READY and node.record and node.machine.node_type in view.spec.node_types:
                self.awaited.add(node.id)
                job = ReadRecord(setup_recipe(view.deployment, node.machine))
                dispatcher.send(view.order(node, job), _SECONDS, partial(self._on_result, node.id))

    def _on_result(self, node_id: str, result: object, _now: float) -> None:
        self.awaited.remove(node_id)
        if isinstance(result, Record):
            self.found[node_id] = result

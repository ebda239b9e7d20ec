"""What a node will offer once it runs: as the file says, until a real node has shown it."""

from dataclasses import dataclass

from orchestrator.config.spec import NodeType
from orchestrator.model.demand import Resources, Shape
from orchestrator.model.nodes import Node
from orchestrator.model.ray_state import RayNode
from orchestrator.model.text import digest
from orchestrator.model.view import View

_TYPE_LABEL = "ray.io/node-group"
_MACHINE_LABELS = ("ray.io/node-id", "ray.io/node_id")
_DETECTED = ("memory", "object_store_memory")


@dataclass(frozen=True)
class Expectation:
    shape: Shape
    is_seen: bool  # A real node had this shape.
    is_open: bool  # It may turn out to have anything that the file does not rule out.
    declared: Resources

    def may_turn_out_to_have(self, name: str, amount: float) -> bool:
        if self.is_seen or name in self.declared:
            return self.shape.resources.get(name, 0) >= amount
        return self.is_open or name in _DETECTED


class Shapes:
    def __init__(self, view: View) -> None:
        self._view = view
        self._keys = view.of_deployment(_keys)
        self._expected: dict[tuple[str, str | None], Expectation] = {}

    def expect(self, node_type: str, host: str | None = None) -> Expectation:
        """Private hosts may all differ, so each is taken to be like the first only until it has run."""
        which = node_type, host if self._view.spec.traits.fixed_hosts else None
        if which not in self._expected:
            self._expected[which] = self._work_out(*which)
        return self._expected[which]

    def _work_out(self, node_type: str, host: str | None) -> Expectation:
        view, key = self._view, self._keys[node_type]
        declared = view.spec.node_types[node_type]
        per_host = view.spec.traits.fixed_hosts
        own = view.shapes.get(f"{key}/{host}" if per_host else key)
        seen = own or view.shapes.get(key)
        shape = seen or Shape(declared.all_resources, {_TYPE_LABEL: node_type, **declared.labels})
        is_open = own is None and (per_host or "CPU" not in declared.all_resources)
        return Expectation(shape, own is not None, is_open, declared.all_resources)

    def lessons(self, node: Node, raylet: RayNode) -> dict[str, Shape]:
        """The entries of `view.shapes` that this ready node adds or corrects."""
        key = self._keys[node.machine.node_type]
        labels = {name: value for name, value in raylet.labels.items() if name not in _MACHINE_LABELS}
        shape = Shape(raylet.own_resources, labels)
        if not self._view.spec.traits.fixed_hosts:
            return {key: shape}
        return ({} if key in self._view.shapes else {key: shape}) | {f"{key}/{node.id}": shape}


def _keys(view: View) -> dict[str, str]:
    return {name: _key(each) for name, each in view.spec.node_types.items()}


def _key(kind: NodeType) -> str:
    """What was learnt holds until something that shapes a node is changed."""
    return digest(kind.name, kind.node_config, kind.resources, kind.labels, kind.commands.start)

"""What a node will offer once it runs: as the file says, until a real node has shown it."""

from dataclasses import dataclass

from orchestrator.config.spec import Layout, NodeType
from orchestrator.model.demand import Labels, Resources, Shape
from orchestrator.model.nodes import Node
from orchestrator.model.ray_state import RayNode
from orchestrator.model.text import digest
from orchestrator.model.view import View

_TYPE_LABEL = "ray.io/node-group"
_MACHINE_LABELS = ("ray.io/node-id", "ray.io/node_id")
_DETECTED = ("memory", "object_store_memory")


@dataclass(frozen=True)
class Expectation:
    shape: Shape  # Of its machine's first host.
    is_seen: bool  # A real node had this shape.
    is_open: bool  # It may turn out to have anything that the file does not rule out.
    declared: Resources
    layout: Layout

    def on_host(self, number: int, machine_id: str = "") -> Shape:
        layout = self.layout
        resources, labels = layout.on_host(number, self.shape.resources), dict(self.shape.labels)
        if layout.number_label:
            labels[layout.number_label] = str(number)
        if layout.name_label and machine_id:
            resources[machine_id], labels[layout.name_label] = 1.0, machine_id
        return Shape(resources, labels)

    @property
    def total(self) -> dict[str, float]:
        """Of a whole machine."""
        hosts, first_only = self.layout.hosts, self.layout.first_only
        return {name: n * (1 if name in first_only else hosts) for name, n in self.shape.resources.items()}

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
        layout = declared.layout
        resources = layout.on_host(0, {**layout.resources, **declared.all_resources})
        labels = {_TYPE_LABEL: node_type, **layout.labels, **declared.labels}
        is_open = own is None and (per_host or "CPU" not in resources)
        shape = seen or _as_first_host(layout, resources, labels)
        return Expectation(shape, own is not None, is_open, resources, layout)

    def lessons(self, node: Node, raylet: RayNode) -> dict[str, Shape]:
        """The entries of `view.shapes` that this ready node adds or corrects."""
        key = self._keys[node.machine.node_type]
        labels = {name: value for name, value in raylet.labels.items() if name not in _MACHINE_LABELS}
        layout = self._view.spec.node_types[node.machine.node_type].layout
        name = labels.pop(layout.name_label, node.machine.id) if layout.name_label else None
        shape = _as_first_host(layout, {k: n for k, n in raylet.own_resources.items() if k != name}, labels)
        if not self._view.spec.traits.fixed_hosts:
            return {key: shape}
        return ({} if key in self._view.shapes else {key: shape}) | {f"{key}/{node.id}": shape}


def _as_first_host(layout: Layout, resources: Resources, labels: Labels) -> Shape:
    number = {layout.number_label: "0"} if layout.number_label else {}
    return Shape(layout.on_host(0, resources), {**labels, **number})


def _keys(view: View) -> dict[str, str]:
    return {name: _key(each) for name, each in view.spec.node_types.items()}


def _key(kind: NodeType) -> str:
    """What was learnt holds until something that shapes a node is changed."""
    return digest(kind.name, kind.node_config, kind.resources, kind.labels, kind.commands.start)

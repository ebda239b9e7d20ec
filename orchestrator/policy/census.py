"""The worker nodes, sorted into kinds. Counting them takes a step for each kind, not for each node."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from orchestrator.model.machines import Machine
from orchestrator.model.nodes import Node, State
from orchestrator.model.recipes import is_of_old_config
from orchestrator.model.view import View
from orchestrator.policy.node.health import is_out_of_touch, is_untroubled, live_raylet


class Kind(NamedTuple):
    """It may depend on the node, on its raylets and on the deployment, but not on the time."""

    state: State
    node_type: str
    is_first: bool  # It stands for its machine.
    has_job: bool
    is_in_ray: bool
    was_ready: bool
    is_out_of_touch: bool
    is_untroubled: bool
    is_in_file: bool
    is_outdated: bool
    is_unused: bool
    is_trial: bool
    is_paced: bool
    is_vacated: bool
    is_spot: bool
    price_class: object


Test = Callable[[Kind], object]


def price_class(machine: Machine) -> object:
    """Machines of one class cost the same."""
    return machine.node_type, machine.launch_digest, machine.machine_type, machine.is_spot, machine.zone


def is_outdated(view: View, node: Node) -> bool:
    machine, known = node.host.machine, view.of_deployment(_outdated_makes)
    if (make := (machine.node_type, machine.launch_digest)) not in known:
        known[make] = is_of_old_config(view.spec, machine)
    return known[make]


def _outdated_makes(_: View) -> dict[tuple[str, str], bool]:
    return {}


def why_not_in_file(view: View, node: Node) -> str | None:
    spec, machine = view.spec, node.host.machine
    if machine.node_type not in spec.node_types:
        return "its node type is no longer in the cluster file"
    if not spec.traits.fixed_hosts:
        return None
    types = view.of_deployment(_types_by_host).get(machine.id)
    if types is None:
        return "it is no longer in `provider.worker_ips`"
    return None if machine.node_type in types else f"it is no longer among the hosts of {machine.node_type}"


def _types_by_host(view: View) -> dict[str, tuple[str, ...]]:
    return {host.id: host.node_types for host in view.spec.worker_hosts}


def _kind_of(view: View, node: Node) -> Kind:
    machine, lease = node.host.machine, node.lease
    return Kind(
        node.state,
        machine.node_type,
        not node.host.number,
        node.job is not None,
        live_raylet(view, node) is not None,
        bool(node.cluster_id),
        is_out_of_touch(view, node),
        is_untroubled(view, node),
        why_not_in_file(view, node) is None,
        is_outdated(view, node),
        lease.is_unused,
        lease.is_trial,
        lease.is_paced,
        node.is_vacated,
        machine.is_spot,
        price_class(machine),
    )


class Census:
    def __init__(self, view: View) -> None:
        self._view, self._changes = view, view.follow()
        self._kinds: dict[str, Kind] = {}
        self.ids: dict[Kind, set[str]] = {}

    def has(self, test: Test) -> bool:
        return any(map(test, self.ids))

    def count(self, test: Test) -> int:
        return sum(len(ids) for kind, ids in self.ids.items() if test(kind))

    def machines_by_type(self, test: Test) -> Counter[str]:
        counts: Counter[str] = Counter()
        for kind, ids in self.ids.items():
            if kind.is_first and test(kind):
                counts[kind.node_type] += len(ids)
        return counts

    def nodes(self, test: Test) -> list[Node]:
        """In the order of their arrival."""
        nodes, ids = self._view.nodes, [each for kind, ids in self.ids.items() if test(kind) for each in ids]
        return [nodes[each] for each in sorted(ids, key=nodes.arrivals.__getitem__)]

    def update(self) -> "Census":
        for node_id in self._changes.take():
            if old := self._kinds.pop(node_id, None):
                (ids := self.ids[old]).remove(node_id)
                if not ids:
                    del self.ids[old]
            if (node := self._view.nodes.get(node_id)) and not node.is_head:
                self._kinds[node_id] = kind = _kind_of(self._view, node)
                self.ids.setdefault(kind, set()).add(node_id)
        return self


def census(view: View) -> Census:
    """It holds until the view next changes."""
    return view.of_deployment(Census).update()


def mass_silence(view: View) -> str | None:
    counts = census(view)
    once_ready = counts.count(_was_in_use)
    sick = counts.count(lambda kind: kind.is_out_of_touch and _was_in_use(kind))
    if sick >= 3 and sick * 2 > once_ready and not view.spec.traits.fixed_hosts:
        return f"{sick} of {once_ready} worker nodes stopped answering together"
    return None


def _was_in_use(kind: Kind) -> bool:
    """By machine, since the hosts of one are lost together."""
    return kind.is_first and kind.was_ready and kind.state is not State.RELEASING

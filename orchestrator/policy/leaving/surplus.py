"""Nodes that the cluster file no longer asks for."""

from collections import Counter

from orchestrator.model.nodes import LEAVING, Node
from orchestrator.model.view import View
from orchestrator.policy.census import census, is_outdated, why_not_in_file
from orchestrator.policy.node.health import live_raylet
from orchestrator.policy.scaling.packing import accelerators_in
from orchestrator.policy.scaling.weights import size

__all__ = ["has_surplus", "is_outdated", "surplus", "worth"]


def has_surplus(view: View) -> bool:
    counts = census(view)
    if counts.has(lambda kind: kind.is_first and kind.state not in LEAVING and not kind.is_in_file):
        return True
    return not _fit(view, counts.machines_by_type(lambda kind: kind.state not in LEAVING))


def _fit(view: View, counts: Counter[str]) -> bool:
    types_have_room = all(n <= view.spec.node_types[name].max_workers for name, n in counts.items())
    return types_have_room and counts.total() <= view.spec.max_workers


def surplus(view: View) -> dict[str, str]:
    """Machine ids, with the reason. Where there is a choice, those that hold least and cost most go."""
    spec = view.spec
    found = {}
    staying = []
    for node in (each for each in view.machines if each.state not in LEAVING):
        if reason := why_not_in_file(view, node):
            found[node.id] = reason
        else:
            staying.append(node)
    counts = Counter(node.machine.node_type for node in staying)
    if _fit(view, counts):
        return found
    staying.sort(key=lambda node: worth(view, node))
    for whole_cluster in (False, True):
        for node in (each for each in staying if each.id not in found):
            node_type = spec.node_types[node.machine.node_type]
            count = counts[node_type.name]
            if whole_cluster and counts.total() > spec.max_workers and count > node_type.min_workers:
                found[node.id] = f"the cluster's max_workers is {spec.max_workers}"
            elif count > node_type.max_workers:
                found[node.id] = f"the max_workers of {node_type.name} is {node_type.max_workers}"
            counts[node_type.name] -= node.id in found
    return found


def worth(view: View, node: Node) -> tuple[object, ...]:
    """Of those that hold as much, the dearest is worth least."""
    raylets = list(filter(None, (live_raylet(view, each) for each in view.nodes_with(node))))
    price, node_type = view.prices.of_machine(node.machine), view.spec.node_types.get(node.machine.node_type)
    hosts = [each.total for each in raylets] or [node_type.all_resources if node_type else {}]
    cheapness = price is not None, -(price or 0), -sum(map(size, hosts))
    if not raylets:
        return 0, cheapness, -node.lease.created_at, node.id
    used = [each.used for each in raylets]
    held = sum(map(accelerators_in, used)), sum(each.get("CPU", 0) for each in used)
    return 1 + any(each.idle_since is None for each in raylets), held, cheapness, node.id

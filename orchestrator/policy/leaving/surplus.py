"""Nodes that the cluster file no longer asks for."""

from collections import Counter

from orchestrator.model.nodes import LEAVING, Node
from orchestrator.model.recipes import is_of_old_config
from orchestrator.model.view import View
from orchestrator.policy.node.health import live_raylet
from orchestrator.policy.scaling.weights import size


def is_outdated(view: View, node: Node) -> bool:
    return is_of_old_config(view.spec, node.machine)


def surplus(view: View) -> dict[str, str]:
    """Machine ids, with the reason. Where there is a choice, those that hold least and cost most go."""
    spec = view.spec
    listed = {host.id: host.node_types for host in spec.worker_hosts}
    found = {}
    staying = []
    for node in (each for each in view.machines if each.state not in LEAVING):
        if node.machine.node_type not in spec.node_types:
            found[node.id] = "its node type is no longer in the cluster file"
        elif spec.traits.fixed_hosts and node.id not in listed:
            found[node.id] = "it is no longer in `provider.worker_ips`"
        elif spec.traits.fixed_hosts and node.machine.node_type not in listed[node.id]:
            found[node.id] = f"it is no longer among the hosts of {node.machine.node_type}"
        else:
            staying.append(node)
    counts = Counter(node.machine.node_type for node in staying)
    types_have_room = all(n <= spec.node_types[name].max_workers for name, n in counts.items())
    if types_have_room and len(staying) <= spec.max_workers:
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
    raylet, price = live_raylet(view, node), view.prices.of_machine(node.machine)
    node_type = view.spec.node_types.get(node.machine.node_type)
    resources = raylet.total if raylet else node_type.all_resources if node_type else {}
    cheapness = price is not None, -(price or 0), -size(resources)
    if raylet is None:
        return 0, cheapness, -node.lease.created_at, node.id
    used = raylet.used.get("GPU", 0), raylet.used.get("CPU", 0)
    return 1 + (raylet.idle_since is None), used, cheapness, node.id

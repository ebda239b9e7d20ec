"""What a node counts as costing, when nodes are compared."""

from collections.abc import Iterable, Sequence

from orchestrator.model.demand import ACCELERATORS, Resources
from orchestrator.model.nodes import Node
from orchestrator.model.ray_state import RayNode
from orchestrator.model.view import View
from orchestrator.policy.scaling.packing import accelerators_in

# Roughly as the clouds charge for them.
_CPUS_A_GPU = 25
_BYTES_A_CPU = 8 * 2**30
_MEASURED = frozenset({"CPU", "memory", "object_store_memory", *ACCELERATORS})
_TIE = 1e-6


def size(resources: Resources) -> float:
    """The stand-in for a price, in CPUs. Of two equal nodes, the one with a resource of its own is spared."""
    own = sum(name not in _MEASURED and not name.startswith("node:") for name in resources)
    measured = resources.get("CPU", 0) + resources.get("memory", 0) / _BYTES_A_CPU
    return max(measured + _CPUS_A_GPU * accelerators_in(resources), 0.01) + own / 1000


def weights(nodes: Iterable[tuple[float | None, Resources]]) -> list[float]:
    """From prices and resources. One with no price ranks just behind the dearest for its size."""
    sized = [(price, size(resources)) for price, resources in nodes]
    dearest = max((price / amount for price, amount in sized if price), default=1.0)
    least = min((price / amount for price, amount in sized if price), default=1.0) * _TIE
    rate = dearest * (1 + 1000 * _TIE)
    return [rate * amount if price is None else price or least * amount for price, amount in sized]


def cheapest_first(view: View, nodes: Sequence[tuple[Node, RayNode]]) -> list[tuple[Node, RayNode]]:
    alike: dict[object, list[tuple[Node, RayNode]]] = {}
    for each in nodes:
        machine, total = each[0].machine, each[1].total
        kind = machine.node_type, machine.launch_digest, machine.zone, total.get("CPU"), total.get("GPU")
        alike.setdefault(kind, []).append(each)
    groups = list(alike.values())
    costs = weights((view.prices.of_machine(node.machine), raylet.total) for (node, raylet), *_ in groups)
    return [each for n in sorted(range(len(groups)), key=costs.__getitem__) for each in groups[n]]

"""How many nodes of which types to launch."""

from collections import Counter
from dataclasses import dataclass

from orchestrator.model.nodes import LEAVING, PIPELINE
from orchestrator.model.view import View
from orchestrator.policy.health import doubt


@dataclass(frozen=True)
class Order:
    node_type: str
    count: int
    reason: str


def plan(view: View, now: float) -> list[Order]:
    head_is_coming = view.listed_at is not None and view.head.state in PIPELINE
    if doubt(view) and not head_is_coming:
        return []
    staying = Counter(node.machine.node_type for node in view.workers if node.state not in LEAVING)
    existing = Counter(node.machine.node_type for node in view.workers)
    for intent in view.intents.values():
        staying[intent.request.node_type] += intent.outstanding
        existing[intent.request.node_type] += intent.outstanding
    orders = []
    room = view.spec.max_workers - existing.total()
    for name, node_type in view.spec.node_types.items():
        count = min(node_type.min_workers - staying[name], node_type.max_workers - existing[name], room)
        if count > 0 and not (name in view.bars and now < view.bars[name].until):
            orders.append(Order(name, count, f"min_workers is {node_type.min_workers}"))
            room -= count
    return orders

"""What the cluster costs an hour and for what, and what `max_hourly_cost` leaves of that."""

import math

from orchestrator.config.costs import ROUNDING, money, per_hour
from orchestrator.model.ledger import Phase
from orchestrator.model.nodes import LEAVING, Node, State
from orchestrator.model.plan import Wait
from orchestrator.model.view import View
from orchestrator.policy.census import census
from orchestrator.policy.node.health import live_raylet


def committed(view: View) -> float:
    """Infinite if a price is unknown. Machines that are leaving count, and so do those that may be coming."""
    prices = view.prices
    rates = [prices.of_machine(view.head.machine)]
    for ids in (ids for kind, ids in census(view).ids.items() if kind.is_first):
        price = prices.of_machine(view.nodes[next(iter(ids))].machine)
        rates.append(price and price * len(ids))
    for intent in (each for each in view.intents.values() if each.outstanding):
        price = prices.of_type(intent.request.node_type)
        rates.append(price and price * intent.outstanding)
    return math.fsum(math.inf if rate is None else rate for rate in rates)


def headroom(view: View) -> float:
    cap = view.spec.settings.max_hourly_cost
    return math.inf if cap is None else cap + ROUNDING - committed(view)


def cap_obstacle(view: View, node_type: str, left: float) -> Wait | None:
    """Why one more machine of the type may not be launched, with this much headroom."""
    cap, price = view.spec.settings.max_hourly_cost, view.prices.of_type(node_type)
    if cap is None or (price is not None and price <= left):
        return None
    if price is None or math.isinf(left):
        running = (n.machine for n in view.nodes.values() if view.prices.of_machine(n.machine) is None)
        name = next((machine.node_type for machine in running), node_type)
        reason = f"max_hourly_cost is {money(cap)}, and the price of {name} is unknown"
        return Wait("limit", reason, f"`rayfleet.prices: {{{name}: DOLLARS_AN_HOUR}}`")
    needed = cap + ROUNDING - left + price
    reason = f"another {node_type} would take the cluster to {per_hour(needed)}"
    fix = f"`rayfleet.max_hourly_cost: {math.ceil(round(needed * 100, 6)) / 100:g}`, or more"
    return Wait("limit", f"{reason}, and max_hourly_cost is {money(cap)}", fix)


def phase(view: View, first: Node) -> Phase:
    """Of its machine."""
    nodes = view.nodes_with(first)
    if any(_is_at_work(view, node) for node in nodes):
        return "working"
    has_started = all(
        node.state is State.READY or (node.state in LEAVING and node.cluster_id) for node in nodes
    )
    return "idle" if has_started else "starting"


def _is_at_work(view: View, node: Node) -> bool:
    raylet = live_raylet(view, node)
    return (
        bool(raylet and raylet.idle_since is None and not raylet.draining)
        or bool(raylet and raylet.used)
        or bool(node.activity and node.activity.was_busy)
    )

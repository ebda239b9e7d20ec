"""Which machines go, and how: one that may hold work is drained, and released only once it is empty."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.model.failures import Cause
from orchestrator.model.jobs import NO_HURRY, Drain, Measure, Start
from orchestrator.model.nodes import DEADLINES, LEAVING, Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.ray_state import RayNode
from orchestrator.model.text import duration
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.leaving import quiet
from orchestrator.policy.leaving.holders import current_counts, holder, ready_counts
from orchestrator.policy.leaving.surplus import is_outdated, surplus, worth
from orchestrator.policy.node.health import Health, doubt, health, is_shut_out, live_raylet
from orchestrator.policy.node.transitions import drain, release

_HOST_COOLDOWN_SECONDS = 600.0
_SHORTEST_NOTICE_SECONDS = 30.0  # For one that names no time.


def give_up(view: View, now: float) -> Iterator[Node]:
    """Nodes that never came to hold work, or no longer can. The planner then makes up for them."""
    if _head_never_came_up(view):
        unused = [node for node in view.machines if node.lease.is_unused and node.state not in LEAVING]
        yield from (release(node, "the head did not come up", now) for node in unused)
    failed = [node for node in view.workers if node.state is State.FAILED and not live_raylet(view, node)]
    for node in failed if failed and not doubt(view) else ():
        if view.nodes[node.id] is node and _is_replaceable(view, node, now):
            # Where Ray has run, a process of the user's may have outlived it.
            is_empty = node.lease.is_unused or all(is_shut_out(view, each) for each in view.nodes_with(node))
            leave = release if is_empty else drain
            yield leave(node, f"replaced after: {node.reason}", now, is_replaced=True)


def retire(view: View, plan: Plan, now: float) -> Iterator[Node]:
    """Each node that is yielded must be put in the view before the next is asked for."""
    if doubt(view):
        return
    yield from _surplus_nodes(view, now)
    ready = ready_counts(view)
    dearest_first = sorted(view.workers, key=lambda each: -(view.prices.of_machine(each.machine) or 0))
    for node in (
        view.nodes[each.id] for each in dearest_first
    ):  # A move takes a machine's other nodes along.
        decided = node
        if node.state is State.DRAINING:
            decided = _finish_drain(view, node, now)
        elif node.machine.node_type not in view.spec.node_types:
            continue
        elif node.state is State.READY or (node.state is State.FAILED and _is_replaceable(view, node, now)):
            decided = _idle_node(view, plan, node, ready, now)
        if decided is not node:
            yield decided
            if node.state is State.READY and decided.state is not State.READY:
                ready.subtract(current_counts(view, view.nodes_with(node)))


def budget_left(view: View) -> int:
    """For drains that are our own idea. Nodes that go because nobody uses them disturb no one."""
    machines = view.machines
    allowed = max(int(len(machines) * view.spec.settings.disruption_budget_percent / 100), 1)
    return allowed - sum(node.lease.is_paced and node.state in LEAVING for node in machines)


def _head_never_came_up(view: View) -> bool:
    trouble = view.head.trouble
    is_final = view.head.state is State.FAILED and trouble.retry_at == backoff.NEVER
    return is_final and trouble.cause is not Cause.RAY and view.outage is not None and view.outage.is_down


def _is_replaceable(view: View, node: Node, now: float) -> bool:
    trouble = node.trouble
    if trouble.cause in (Cause.UNREACHABLE, Cause.ACCESS):
        has_had_its_chance = is_shut_out(view, node)
    else:
        has_had_its_chance = trouble.attempts >= backoff.ATTEMPTS or trouble.retry_at == backoff.NEVER
    if not view.spec.traits.fixed_hosts:
        return has_had_its_chance
    spare = (host.id for host in view.spec.worker_hosts if host.id not in view.nodes)
    rested = (now - view.failed_hosts.get(host, -backoff.NEVER) > _HOST_COOLDOWN_SECONDS for host in spare)
    return has_had_its_chance and any(rested)


def _surplus_nodes(view: View, now: float) -> Iterator[Node]:
    for node_id, reason in surplus(view).items():
        node = view.nodes[node_id]
        nodes = view.nodes_with(node)
        is_in_ray = any(live_raylet(view, each) for each in nodes)
        if node.lease.is_unused:
            yield release(node, reason, now)
        elif (not is_in_ray or budget_left(view) > 0) and not any(isinstance(n.job, Start) for n in nodes):
            yield drain(node, reason, now, is_paced=is_in_ray)


def _idle_node(view: View, plan: Plan, node: Node, ready: Counter[str], now: float) -> Node:
    if node.job and not isinstance(node.job, Measure):
        return node
    if holder(view, plan, node, ready, now, early=quiet.window(view, node)):
        return replace(node, activity=None, job=None) if node.activity or node.job else node
    outdated, raylet, nodes = is_outdated(view, node), live_raylet(view, node), view.nodes_with(node)
    is_held = any(holder(view, plan, each, ready, now) or quiet.hold(view, each, now) for each in nodes)
    if is_held or raylet is None or (outdated and budget_left(view) <= 0):
        return quiet.keep_measuring(view, node, now)
    idle = duration(now - (raylet.idle_since or now))
    reason = "its node_config has changed" if outdated else f"idle for {idle}"
    reason = "its trial is over" if node.lease.is_trial else reason
    draining = drain(node, reason, now, only_if_idle=True, is_paced=outdated)
    return replace(draining, job=Drain(raylet.id, True, reason), activity=quiet.anew(node))


def _finish_drain(view: View, node: Node, now: float) -> Node:
    if raylet := _undrained(view, node, now):
        deadline = _deadline(view, node)
        # A notice may come during a drain. Our own lack of hurry never replaces another's deadline.
        is_told = raylet.draining and deadline in (NO_HURRY, node.trip.drain_deadline)
        if node.job or is_told or now < node.trip.drain_again_at:
            return node
        return replace(node, job=Drain(raylet.id, node.lease.only_if_idle, node.reason, deadline))
    # Work that ran just before the drain may have left a process behind, so the node is looked at again.
    if all(not _undrained(view, each, now) and _is_still(view, each, now) for each in view.nodes_with(node)):
        return release(node, node.reason, now)
    return quiet.keep_measuring(view, node, now)


def _deadline(view: View, node: Node) -> float:
    if not node.lease.is_doomed:
        return NO_HURRY
    named = max(each.machine.taken_at for each in view.nodes_with(node))
    return named or node.since + _SHORTEST_NOTICE_SECONDS


def _undrained(view: View, node: Node, now: float) -> RayNode | None:
    """Ray accepts a drain of a raylet that it does not know, so only its being gone counts."""
    raylet = live_raylet(view, node)
    if raylet is None or health(view, node) is Health.DEAD:
        return None
    is_empty = raylet.draining and node.lease.only_if_idle
    empty_since = node.since if is_empty else max(raylet.idle_since or now, node.since)
    return None if now - empty_since > DEADLINES[State.DRAINING] else raylet


def _is_still(view: View, node: Node, now: float) -> bool:
    is_out_of_reach = node.activity is not None and node.activity.is_blind
    return is_out_of_reach or node.lease.is_doomed or not quiet.hold(view, node, now)


def shed(view: View, now: float) -> Iterator[Node]:
    """`down --workers-only`: all but the minimum go at once, the busiest staying."""
    kept: Counter[str] = Counter()
    for node in sorted(view.machines, key=lambda each: worth(view, each), reverse=True):
        node_type = view.spec.node_types.get(node.machine.node_type)
        if node_type and node.state not in LEAVING and kept[node_type.name] < node_type.min_workers:
            kept[node_type.name] += 1
        elif node.state is not State.RELEASING:
            yield release(node, "`rayfleet down --workers-only`", now)

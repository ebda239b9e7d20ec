"""Which machines go, and how: one that may hold work is drained, and released only once it is empty."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.model.failures import Cause
from orchestrator.model.jobs import NO_HURRY, Drain, Measure, Start
from orchestrator.model.machines import host_ids
from orchestrator.model.nodes import DEADLINES, LEAVING, PIPELINE, Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.ray_state import RayNode
from orchestrator.model.text import duration
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.census import census
from orchestrator.policy.leaving import quiet
from orchestrator.policy.leaving.holders import Leeway, budget_left, holder, staying_counts
from orchestrator.policy.leaving.surplus import has_surplus, is_outdated, surplus, worth
from orchestrator.policy.node.health import Health, doubt, health, is_shut_out, live_raylet
from orchestrator.policy.node.transitions import drain, release

_HOST_COOLDOWN_SECONDS = 600.0
_SHORTEST_NOTICE_SECONDS = 30.0  # For one that names no time.


def give_up(view: View, now: float) -> Iterator[Node]:
    """Nodes that never came to hold work, or no longer can. The planner then makes up for them."""
    if _head_never_came_up(view):
        unused = census(view).nodes(
            lambda kind: kind.is_first and kind.is_unused and kind.state not in LEAVING
        )
        yield from (release(node, "the head did not come up", now) for node in unused)
    failed = census(view).nodes(lambda kind: kind.state is State.FAILED and not kind.is_in_ray)
    for node in failed if failed and not doubt(view) and _has_stand_in(view, now) else ():
        if view.nodes[node.id] is node and _is_replaceable(view, node) and not _awaits_logins(view, node):
            # Where Ray has run, a process of the user's may have outlived it.
            is_empty = node.lease.is_unused or all(is_shut_out(view, each) for each in view.nodes_with(node))
            leave = release if is_empty else drain
            yield leave(node, f"replaced after: {node.reason}", now, is_replaced=True)


def _awaits_logins(view: View, node: Node) -> bool:
    """To its machine's other hosts. If they fail too, there is nothing to drain."""
    others = view.nodes_with(node)[1:] if is_shut_out(view, node) and not node.lease.is_unused else ()
    return any(
        each.job and not each.trouble.failure and not each.reached and each.state in PIPELINE
        for each in others
    )


def retire(view: View, plan: Plan, node: Node, leeway: Leeway, now: float) -> Node:
    """The next step of a worker node that is idle or draining. Not while in doubt."""
    if node.state is State.DRAINING:
        return _finish_drain(view, node, now)
    if node.machine.node_type not in view.spec.node_types:
        return node
    is_beyond_repair = (
        node.state is State.FAILED and _may_hold_work(view, node) and _is_replaceable(view, node)
    )
    if node.state is State.READY or (is_beyond_repair and _has_stand_in(view, now)):
        return _idle_node(view, plan, node, leeway, now)
    return _cancel_if_unwanted(view, plan, node, now) if _is_unmade(node) else node


def _is_unmade(node: Node) -> bool:
    return node.state is State.BOOTING and bool(node.machine.making) and not node.host.ip


def _cancel_if_unwanted(view: View, plan: Plan, node: Node, now: float) -> Node:
    """A machine may wait in a queue for hours, and would then bill for work that has long given up."""
    node_type, since = view.spec.node_types[node.machine.node_type], node.trip.unwanted_since
    hosts = host_ids(node.id, node_type.layout.hosts)
    is_counted_on = not (plan.wanted.isdisjoint(hosts) and plan.reserved.isdisjoint(hosts))
    is_in_minimum = staying_counts(view)[node_type.name] <= node_type.min_workers
    if is_counted_on or is_in_minimum or node.lease.is_trial:
        return node if since is None else node.with_trip(unwanted_since=None)
    if since is None:
        return node.with_trip(unwanted_since=now)
    reason = "the cloud has not made it yet, and no work waits for it"
    return release(node, reason, now) if now - since > node_type.idle_timeout_s else node


def rests_until(view: View, node: Node, now: float) -> float:
    """`retire` has left it as it is, and will until then, unless it, the plan or the leeway changes."""
    if node.state not in (State.READY, State.DRAINING):
        is_watched = _is_unmade(node) or (node.state is State.FAILED and _may_hold_work(view, node))
        return now if is_watched else backoff.NEVER
    if node.lease.is_trial or node.machine.more_hosts:
        return now
    moments, raylet = quiet.moments(view, node), live_raylet(view, node)
    idle_since = raylet.idle_since if raylet else None
    empty_since = node.since if idle_since is None else max(idle_since, node.since)
    if node.state is State.DRAINING:
        longest = DEADLINES[State.DRAINING]
        moments += node.trip.drain_again_at, node.since + longest, empty_since + longest
    elif idle_since is not None and (node_type := view.spec.node_types.get(node.machine.node_type)):
        due_at = empty_since + node_type.idle_timeout_s
        moments += due_at - quiet.window(view, node), due_at, idle_since + DEADLINES[State.READY]
    return backoff.just_before_next(moments, now)


def _may_hold_work(view: View, node: Node) -> bool:
    """Or has been measured for that. Other failed nodes are left to `give_up`."""
    return bool(live_raylet(view, node) or node.activity or isinstance(node.job, Measure))


def _head_never_came_up(view: View) -> bool:
    trouble = view.head.trouble
    is_final = view.head.state is State.FAILED and trouble.retry_at == backoff.NEVER
    return is_final and trouble.cause is not Cause.RAY and view.outage is not None and view.outage.is_down


def _is_replaceable(view: View, node: Node) -> bool:
    trouble = node.trouble
    if trouble.cause in (Cause.UNREACHABLE, Cause.ACCESS):
        return is_shut_out(view, node)
    return trouble.attempts >= backoff.ATTEMPTS or trouble.retry_at == backoff.NEVER


def _has_stand_in(view: View, now: float) -> bool:
    spare = (host.id for host in view.spec.worker_hosts if host.id not in view.nodes)
    rested = (now - view.failed_hosts.get(host, -backoff.NEVER) > _HOST_COOLDOWN_SECONDS for host in spare)
    return not view.spec.traits.fixed_hosts or any(rested)


def surplus_nodes(view: View, now: float) -> Iterator[Node]:
    """Each node that is yielded must be put in the view before the next is asked for. Not while in doubt."""
    if not has_surplus(view):
        return
    is_free = census(view).has(
        lambda kind: kind.state not in LEAVING and (kind.is_unused or not kind.is_in_ray)
    )
    if not is_free and budget_left(view) <= 0:
        return
    for node_id, reason in surplus(view).items():
        node = view.nodes[node_id]
        nodes = view.nodes_with(node)
        is_in_ray = any(live_raylet(view, each) for each in nodes)
        if node.lease.is_unused:
            yield release(node, reason, now)
        elif (not is_in_ray or budget_left(view) > 0) and not any(isinstance(n.job, Start) for n in nodes):
            yield drain(node, reason, now, is_paced=is_in_ray)


def _idle_node(view: View, plan: Plan, node: Node, leeway: Leeway, now: float) -> Node:
    if node.job and not isinstance(node.job, Measure):
        return node
    if holder(view, plan, node, leeway, now, early=quiet.window(view, node)):
        return node.but(activity=None, job=None) if node.activity or node.job else node
    outdated, raylet, nodes = is_outdated(view, node), live_raylet(view, node), view.nodes_with(node)
    is_held = any(holder(view, plan, each, leeway, now) or quiet.hold(view, each, now) for each in nodes)
    if is_held or raylet is None or (outdated and not leeway.may_replace):
        return quiet.keep_measuring(view, node, now)
    idle = duration(now - (raylet.idle_since or now))
    reason = "its node_config has changed" if outdated else f"idle for {idle}"
    reason = "its trial is over" if node.lease.is_trial else reason
    draining = drain(node, reason, now, only_if_idle=True, is_paced=outdated)
    return draining.but(job=Drain(raylet.id, True, reason), activity=quiet.anew(node))


def _finish_drain(view: View, node: Node, now: float) -> Node:
    if raylet := _undrained(view, node, now):
        deadline = _deadline(view, node)
        # A notice may come during a drain. Our own lack of hurry never replaces another's deadline.
        is_told = raylet.draining and deadline in (NO_HURRY, node.trip.drain_deadline)
        if node.job or is_told or now < node.trip.drain_again_at:
            return node
        return node.but(job=Drain(raylet.id, node.lease.only_if_idle, node.reason, deadline))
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
    is_out_of_reach |= bool(node.machine.more_hosts) and node.record is None and is_shut_out(view, node)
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

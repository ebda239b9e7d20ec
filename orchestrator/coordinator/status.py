"""The view as the status that `status` prints and `up` follows."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import psutil

from orchestrator.coordinator.engine import Engine
from orchestrator.coordinator.images import image_status
from orchestrator.model.control import CoordinatorRow, DemandRow, NodeRow, RayRow, Status, UpRow
from orchestrator.model.demand import Gang, Resources
from orchestrator.model.machines import Refusal
from orchestrator.model.nodes import PIPELINE, Node, State
from orchestrator.model.plan import Pending, Plan
from orchestrator.model.ray_state import RayNode, RayState
from orchestrator.model.view import View
from orchestrator.model.work import Named, RayJob
from orchestrator.policy.census import census
from orchestrator.policy.leaving import quiet
from orchestrator.policy.leaving.holders import Leeway, holder, holders_on, leeway, work_on
from orchestrator.policy.node.health import doubt, live_raylet
from orchestrator.policy.node.transitions import what_next
from orchestrator.policy.rollout import rollout, shortfall
from orchestrator.policy.trials import are_under_way

_SETTLED = (State.READY, State.DRAINING)
Rows = dict[str, tuple[object, NodeRow]]  # By node, each with all that it was made from.


def describe(
    engine: Engine,
    now: float,
    coordinator: CoordinatorRow,
    with_history: bool = False,
    rows: Rows | None = None,
) -> Status:
    """`rows` are those of the last status. It brings them up to date."""
    view, plan, deployment = engine.view, engine.plan, engine.view.deployment
    ray, nodes = view.ray, _nodes(view, plan, now, {} if rows is None else rows)
    return Status(
        cluster=view.spec.name,
        deployment=view.deployment.id,
        time=now,
        rollout=rollout(view),
        missing=shortfall(view),
        paused=doubt(view) or view.journal_error,
        orphaned_at=view.orphaned_at,
        is_listed=view.listed_at is not None,
        is_closing=view.is_closing,
        ray=_ray(ray, view.named) if ray else None,
        node_types=list(view.spec.node_types),
        resources=_total(node.own_resources for node in (ray.nodes if ray else ()) if node.alive),
        resources_in_use=_total(_in_use(node) for node in (ray.nodes if ray else ()) if node.alive),
        jobs=_running_jobs(view),
        owner=view.spec.owner,
        last_up=UpRow(who=deployment.made_by, at=deployment.made_at) if deployment.made_by else None,
        past_failures=engine.history.past_failures(),
        pending_resources=_total(_coming(view)),
        nodes=[*nodes, *_requested(view)],
        stopped=tuple(machine.id for machine in view.stopped),
        barred={name: bar.reason for name, bar in view.bars.items() if now < bar.until},
        trials=view.trials or {},
        are_trials_under_way=are_under_way(view, now),
        demand=list(map(_pending, plan.pending)),
        choices=engine.choices.latest(),
        capped={name: f"{wait.reason}; to change it: {wait.fix}" for name, wait in plan.short.items()},
        cost=engine.cost(now, with_history),
        autostop=engine.autostop.row(),
        coordinator=coordinator,
        **image_status(view),
    )


def usage(pid: int) -> dict[str, float]:
    with contextlib.suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
        seconds = round(sum(process.cpu_times()[:2]), 2)
        percent = round(100 * seconds / max(time.time() - process.create_time(), 1), 1)
        memory = process.memory_info().rss
        return {"pid": pid, "cpu_seconds": seconds, "cpu_percent": percent, "memory_bytes": memory}
    return {"pid": pid}


def _ray(ray: RayState, named: Named | None) -> RayRow:
    about = {"address": ray.address, "version": ray.versions.ray, "python": ray.versions.python}
    return RayRow.model_validate(
        about | {"session": ray.session, "dashboard": named.dashboard if named else ""}
    )


def _in_use(raylet: RayNode) -> Resources:
    """What a placement group has reserved counts."""
    own = raylet.own_resources
    return {name: round(amount, 4) for name, amount in raylet.used.items() if name in own}


def _running_jobs(view: View) -> tuple[RayJob, ...]:
    if view.named:
        return view.named.jobs
    return tuple(job for job in (view.jobs or {}).values() if not job.has_ended) if view.ray else ()


def _coming(view: View) -> Iterator[Resources]:
    types, counts = view.spec.node_types, Counter[tuple[str, int]]()  # By type and host's number.
    unmade = Counter[str]()
    for node in census(view).nodes(lambda kind: kind.state in PIPELINE):
        counts[node.machine.node_type, node.host.number] += bool(node.host.ip)
        unmade[node.machine.node_type] += not node.host.ip
    for intent in view.intents.values():
        unmade[intent.request.node_type] += intent.outstanding
    for name in unmade.keys() & types.keys():
        counts.update({(name, number): unmade[name] for number in range(types[name].layout.hosts)})
    for (name, number), count in counts.items():
        if each := types.get(name):
            yield from [each.layout.on_host(number, {**each.layout.resources, **each.all_resources})] * count


def _total(amounts: Iterable[Resources]) -> dict[str, float]:
    total: dict[str, float] = {}
    for name, amount in (item for each in amounts for item in each.items()):
        total[name] = total.get(name, 0) + amount
    return total


def _held_by(view: View, plan: Plan, room: Leeway, now: float) -> dict[str, str | None]:
    """By node. One that nothing holds stays with any other host of its machine."""
    own = {node_id: _own_holder(view, plan, node, room, now) for node_id, node in view.nodes.items()}
    by_machine: dict[str, str] = {}
    for node_id, node in reversed(view.nodes.items()):
        if node.machine.more_hosts and (why := own[node_id] or node.reason * (node.state not in _SETTLED)):
            by_machine[node.machine.id] = f"it goes only with {node_id}, on the same machine: {why}"
    for node_id, node in view.nodes.items():
        if own[node_id] is None and node.state in _SETTLED:
            is_due = node.state is State.READY and node.machine.node_type in view.spec.node_types
            usual = "the disruption budget is used up" if is_due and not view.is_orphaned else None
            own[node_id] = by_machine.get(node.machine.id, usual)
    return own


def _own_holder(view: View, plan: Plan, node: Node, room: Leeway, now: float) -> str | None:
    if node.is_head:
        return "it is the head" if node.state is State.READY else None
    if view.is_orphaned and node.state is not State.RELEASING:
        return quiet.hold(view, node, now)
    if node.state is State.DRAINING:
        work = work_on(view, raylet) if (raylet := live_raylet(view, node)) else quiet.hold(view, node, now)
        return f"{node.reason}, and it goes when it is empty: {work}" if work else None
    if node.state is not State.READY or node.machine.node_type not in view.spec.node_types:
        return None
    return holder(view, plan, node, room, now) or doubt(view) or quiet.hold(view, node, now)


def _pending(pending: Pending) -> DemandRow:
    what = pending.what
    return DemandRow(
        kind=pending.source,
        count=pending.count,
        bundles=[dict(each.resources) for each in (what.bundles if isinstance(what, Gang) else (what,))],
        description=pending.description(pending.count),
        waits_for=pending.wait.on,
        reason=pending.wait.reason,
        fix=pending.wait.fix,
    )


def _nodes(view: View, plan: Plan, now: float, rows: Rows) -> list[NodeRow]:
    earlier, holders = dict(rows), _held_by(view, plan, leeway(view), now)
    rows.clear()
    for node_id, node in view.nodes.items():
        held_by, price = holders[node_id], view.prices.of_machine(node.machine)
        grounds = (
            node,
            live_raylet(view, node),
            held_by,
            price,
            what_next(node, now),
            view.named,
            view.deployment,
        )
        before = None if view.named else earlier.get(node_id)
        rows[node_id] = (
            before if before and before[0] == grounds else (grounds, _node(view, node, held_by, now))
        )
    return [row for _, row in rows.values()]


def _node(view: View, node: Node, held_by: str | None, now: float) -> NodeRow:
    raylet, trouble, machine = live_raylet(view, node), node.trouble, node.machine
    is_joined = node.state is State.READY and node.joined and raylet and node.joined.ray_id == raylet.id
    since, spent = (
        (node.joined.at, node.joined.spent) if is_joined and node.joined else (node.since, node.spent)
    )
    return NodeRow(
        id=node.id,
        ip=node.host.ip,
        type=node.machine.node_type,
        head=node.is_head,
        state=node.state.value,
        reason=node.reason,
        since=since,
        ray_node_id=raylet.id if raylet else None,
        held_by=held_by,
        output=node.output,
        notes=node.notes,
        failure=trouble.failure,
        attempts=trouble.attempts,
        restarts=trouble.restarts,
        next=what_next(node, now),
        ever_reached=node.reached or node.host_key is not None,
        launch_seconds={state: round(seconds, 2) for state, seconds in spent.items()},
        machine=node.machine,
        host_number=node.host.number,
        host_key=node.host_key,
        cannot_power_off=node.cannot_power_off,
        is_refused=trouble.refusal is not None and trouble.refusal.refusal is not Refusal.RETRY,
        is_trial=node.lease.is_trial,
        hourly_cost=view.prices.of_machine(machine),
        instance_type=machine.machine_type,
        spot=machine.is_spot,
        zone=machine.zone,
        launched_at=machine.started_at or _first_seen(view, node),
        holders=tuple(holders_on(view, raylet)) if raylet else (),
        actors=list(view.named.actors.get(raylet.id, ())) if raylet and view.named else [],
    )


def _first_seen(view: View, node: Node) -> float:
    """For a machine that no cloud has made. A new coordinator knows only since when its Ray has run."""
    if node.is_head and view.deployment.began_at:
        return view.deployment.began_at
    return min(node.lease.created_at, node.joined.at) if node.joined else node.lease.created_at


def _requested(view: View) -> Iterator[NodeRow]:
    for intent in view.intents.values():
        request = intent.request
        for n in range(intent.outstanding):
            yield NodeRow(
                id=f"{request.token[:6]}-{n + 1}",
                type=request.node_type,
                state=State.REQUESTED.value,
                reason=intent.error or request.reason,
                since=intent.since,
                attempts=intent.errors,
            )

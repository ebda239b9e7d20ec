"""What keeps a node up. Retirement acts only where this finds nothing, and `why` prints what it finds."""

import shlex
from collections import Counter
from typing import NamedTuple

from orchestrator.config.command_checks import OLDEST_FULLY_SUPPORTED_RAY
from orchestrator.model.control import HolderRow
from orchestrator.model.demand import describe, is_bundle_resource
from orchestrator.model.nodes import DEADLINES, LEAVING, Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.ray_state import RayNode
from orchestrator.model.text import duration, names, one_line
from orchestrator.model.view import View
from orchestrator.model.work import RayJob
from orchestrator.policy.census import census, is_outdated
from orchestrator.policy.node.health import Health, health, live_raylet
from orchestrator.policy.spending import cap_obstacle, headroom


class Leeway(NamedTuple):
    """All that the other nodes mean for whether one may go."""

    at_minimum: frozenset[str]  # Node types.
    awaiting_successors: frozenset[str]
    may_replace: bool  # The disruption budget allows one more outdated node to go.


def leeway(view: View) -> Leeway:
    counts, types = census(view), view.spec.node_types
    ready = counts.machines_by_type(lambda kind: kind.state is State.READY and not kind.is_outdated)
    at_minimum = frozenset(name for name, each in types.items() if ready[name] <= each.min_workers)
    outdated = {kind.node_type for kind in counts.ids if kind.is_outdated}
    awaiting = frozenset(name for name in outdated if _awaits_successors(view, name))
    return Leeway(at_minimum, awaiting, not outdated or budget_left(view) > 0)


def budget_left(view: View) -> int:
    """For drains that are our own idea. Nodes that go because nobody uses them disturb no one."""
    counts = census(view)
    machines = counts.count(lambda kind: kind.is_first)
    allowed = max(int(machines * view.spec.settings.disruption_budget_percent / 100), 1)
    return allowed - counts.count(lambda kind: kind.is_first and kind.is_paced and kind.state in LEAVING)


def staying_counts(view: View) -> Counter[str]:
    """Machines by type, without the outdated ones."""
    return census(view).machines_by_type(lambda kind: not (kind.state in LEAVING or kind.is_outdated))


def work_on(view: View, raylet: RayNode) -> str | None:
    if raylet.idle_since is not None:
        return None
    used = {name: n for name, n in raylet.used.items() if not is_bundle_resource(name)}
    groups = sorted({name.rpartition("_")[2][:8] for name in raylet.total if is_bundle_resource(name)})
    objects, named = used.pop("object_store_memory", 0), holders_on(view, raylet)
    parts = [f"it holds {names([each.description for each in named], 3, '; ')}"] if named else []
    if groups and not any(each.kind == "placement group" for each in named):
        parts.append(f"it holds a bundle of placement group {', '.join(groups)}")
    elif used and not groups:
        jobs = [] if named or not view.named else [job.words(view.ray_checked_at) for job in view.named.jobs]
        whose = (
            f", for {'one of ' * (len(jobs) > 1)}{names(jobs, 3)}" if jobs else ""
        )  # No task is on record.
        parts.append(f"tasks or actors use {describe(used)}{whose}")
    if objects:
        parts.append(f"it holds {objects / 2**20:.3g} MiB of objects that are still referenced")
    return "; ".join(parts) or "a task or an actor that asks for no resources runs on it"


def holders_on(view: View, raylet: RayNode) -> list[HolderRow]:
    """Empty unless Ray has just been asked for their names. Each says how to end it."""
    if view.named is None:
        return []
    now, jobs = view.ray_checked_at, {job.id: job for job in view.named.jobs}

    def ending(job: RayJob | None) -> str:
        if job and job.is_submitted:
            return shlex.join(["rayfleet", "job", "stop", view.spec.name, job.id])
        return f"end the driver of job {job.id} ({one_line(job.command)})" if job else ""

    here = filter(None, map(jobs.get, view.named.supervisors.get(raylet.id, ())))
    rows = [("job", job.id, job.id, job.started_at, job.words(now), ending(job)) for job in here]
    for each in view.named.holdings.get(raylet.id, ()):
        fix = each.remedy or ending(jobs.get(each.job))
        rows.append((each.kind, each.name or each.title, each.job, each.since, each.words(now), fix))
    return [HolderRow.model_validate(dict(zip(HolderRow.model_fields, row, strict=True))) for row in rows]


def holder(view: View, plan: Plan, node: Node, leeway: Leeway, now: float, early: float = 0) -> str | None:
    """All but its processes, which are measured only once this finds nothing `early` seconds from now."""
    raylet, node_type = live_raylet(view, node), view.spec.node_types[node.machine.node_type]
    # In the end the GCS's word must do.
    is_overdue = raylet and now - (raylet.idle_since or now) > DEADLINES[State.READY]
    is_known = health(view, node) is Health.HEALTHY or node.state is State.FAILED or is_overdue
    if raylet is None or view.ray is None or not is_known:
        return "it cannot be asked whether it is idle"
    if raylet.idle_since is None:
        return work_on(view, raylet)
    if view.ray.versions.is_before(OLDEST_FULLY_SUPPORTED_RAY):
        return "Ray 2.7 cannot tell idle nodes from busy ones, so none is removed"
    if node.id in plan.wanted:
        return "pending work is counted on it"
    if node.id in plan.reserved:
        return "request_resources() asks for its resources"
    if is_outdated(view, node):
        is_early = node_type.name in leeway.awaiting_successors
        return "it is outdated, and waits for its replacement" if is_early else None
    if node.state is State.READY and node_type.name in leeway.at_minimum:
        return f"the min_workers of {node_type.name} is {node_type.min_workers}"
    if node.lease.is_trial:
        return "`up --check-workers` waits for it" if view.awaits_trial(node_type.name, now) else None
    idle = now - max(raylet.idle_since, node.since)
    if idle + early < node_type.idle_timeout_s:
        return f"idle for {duration(idle)}, and its idle timeout is {duration(node_type.idle_timeout_s)}"
    return None


def _awaits_successors(view: View, name: str) -> bool:
    """The new node comes first, unless the limits leave no room for it beside the old."""
    counts, node_type = census(view), view.spec.node_types[name]
    serving = counts.count(
        lambda kind: kind.is_first and kind.node_type == name and kind.state is State.READY
    )
    if serving > node_type.min_workers:
        return False
    machines = counts.machines_by_type(lambda _: True)
    is_full = machines[name] >= node_type.max_workers or machines.total() >= view.spec.max_workers
    is_full = is_full or cap_obstacle(view, name, headroom(view)) is not None
    return not (is_full and serving == machines[name])

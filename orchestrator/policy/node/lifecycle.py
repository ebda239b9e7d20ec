"""What one node does next, given its state. Each function returns the node as it should now be."""

from dataclasses import replace

from orchestrator.config.command_checks import OLDEST_RAY
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Record
from orchestrator.model.jobs import Measure, Prepare, SharedHome, Vacate
from orchestrator.model.nodes import DEADLINES, LEAVING, PIPELINE, Node, State
from orchestrator.model.recipes import commands_of, setup_recipe, start_digest
from orchestrator.model.text import digest
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.census import census
from orchestrator.policy.node.health import (
    Health,
    cause_of_death,
    gcs_is_lost,
    head_is_up,
    health,
    live_raylet,
    was_started_by_ray,
)
from orchestrator.policy.node.starting import awaits_other_hosts, head_is_down, standing_start, steer_start
from orchestrator.policy.node.transitions import HEALTHY, become_ready, drain, fail, start_over

_NO_ADDRESS = "the cloud has given it no private address"


def steer(view: View, node: Node, now: float) -> Node:
    if view.is_orphaned and not node.is_head and node.state is not State.RELEASING:
        return node
    decided = _next_step(view, node, now)
    if decided is node and _is_overdue(view, node, now):
        if not node.host.ip:
            why = f"it took too long: {making}" if (making := node.machine.making) else _NO_ADDRESS
            return fail(node, Failure(Cause.UNREACHABLE, why), now)
        return fail(node, Failure(Cause.INTERNAL, f"it got no further than: {node.reason}"), now)
    return decided


def shared_terms(view: View) -> tuple[bool, ...]:
    """All that a node at rest depends on, beside itself, its raylets, the GCS and the deployment."""
    return view.is_orphaned, head_is_up(view)


def rests_until(view: View, node: Node, now: float) -> float:
    """`steer` has left it as it is, and will until then, unless what it depends on changes."""
    if node.is_head:
        return now
    if node.state in LEAVING or (node.job and not isinstance(node.job, Measure)):
        return backoff.NEVER
    if node.state is State.READY and node.record:
        return backoff.just_before_next(
            [node.since + backoff.STABLE_SECONDS] * bool(node.trouble.restarts), now
        )
    has_start = node.state is State.STARTING and node.record and node.record.start
    if has_start or node.trip.home or not node.host.ip:
        return now
    if now < node.trouble.retry_at and node.state is not State.STARTING:
        return node.trouble.retry_at
    return now if head_is_up(view) or node.state is State.READY else backoff.NEVER


def _is_overdue(view: View, node: Node, now: float) -> bool:
    """A wait for the head, for other hosts, or for a turn at a home, is one for the user's own commands."""
    has_recipe = node.machine.node_type in view.spec.node_types
    if node.job or node.trip.home or node.state not in PIPELINE or not has_recipe:
        return False
    is_late = now - max(node.since, node.result_at, node.trouble.retry_at) > DEADLINES[node.state]
    if not node.host.ip:
        return is_late and now > node.machine.due_at
    return is_late and (node.is_head or head_is_up(view)) and not awaits_other_hosts(view, node)


def _next_step(view: View, node: Node, now: float) -> Node:
    if node.state is State.RELEASING:
        return node if node.job or node.is_vacated else node.but(job=Vacate())
    if node.is_head and not view.deployment.manages_head:
        return _follow_own_head(view, node, now)
    if node.machine.node_type not in view.spec.node_types:
        return node  # It has no recipe any more, and is on its way out.
    if node.state is State.READY:
        raylet = live_raylet(view, node)
        if raylet and raylet.draining and not node.is_head:
            return drain(node, "Ray is draining it", now)
        return _watch(view, node, now)
    if node.job:
        return node
    if node.state is State.FAILED:
        return _retry(view, node, now)
    if node.state is State.STARTING and node.record:
        return steer_start(view, node, node.record, now)
    return _prepare(view, node, now) if node.state in PIPELINE else node


def _prepare(view: View, node: Node, now: float) -> Node:
    if not node.host.ip:
        return node.because(node.machine.making or node.reason) if node.state in PIPELINE else node
    if now < node.trouble.retry_at:
        return node
    ahead_of_head = not node.is_head and not head_is_up(view)
    if ahead_of_head and (node.trip.waits_for_head or _may_need_head(view, node)):
        keeps_reason = node.trip.waits_for_head or node.state not in PIPELINE
        return node if keeps_reason else node.because("waiting for the head, which its setup may need")
    if (home := node.trip.home) and not _is_its_turn(view, node, home):
        return node.because(f"waiting for its turn, as it shares a home directory with {home.owner}")
    if node.is_head:
        ray_version: str | None = view.deployment.launcher_ray_version
    else:
        ray_version = view.ray.versions.ray if view.ray and not ahead_of_head else None
    recipe = setup_recipe(view.deployment, node.machine)
    vouched = start_digest(view.deployment, node.host) if _is_taken_over(view, node) else None
    has_turn = node.is_head or node.trip.home is not None
    job = Prepare(recipe, digest(node.id, now), ray_version, node.adopted, ahead_of_head, vouched, has_turn)
    job = replace(job, is_ready=node.state is State.READY, leaves_files=node.adopted and not view.has_had_up)
    return node.but(job=job)


def _is_its_turn(view: View, node: Node, home: SharedHome) -> bool:
    """Two installs into one directory break each other."""
    if home.is_busy:
        return True
    if home.owner == view.head.id and not head_is_up(view):
        return False
    at_work = (view.head, *census(view).nodes(lambda kind: kind.has_job))
    preparing = (other for other in at_work if isinstance(other.job, Prepare))
    return all((other.trip.home.owner if other.trip.home else other.id) != home.owner for other in preparing)


def _is_taken_over(view: View, node: Node) -> bool:
    """Ray's launcher set it up, and the Ray that it started there still runs."""
    by_ray = view.deployment.takes_over and (was_started_by_ray(view, node) or view.spec.traits.fixed_hosts)
    is_running = live_raylet(view, node) is not None and health(view, node) is not Health.DEAD
    return by_ray and is_running and not (node.trouble.restarts or node.has_had_record)


def _may_need_head(view: View, node: Node) -> bool:
    spec, head = view.spec, view.deployment.head
    commands = commands_of(spec, node.machine)
    text = "\n".join(commands.initialization + commands.setup)
    names_head = any(name in text for name in ("RAY_HEAD_IP", head.ip))
    return names_head or bool(spec.paths_synced_from_head) or not spec.settings.overlap_setup


def _retry(view: View, node: Node, now: float) -> Node:
    """A failed node stays failed until the retry gets somewhere, so that `status` keeps showing why."""
    if node.is_head:
        came_back = node.trouble.cause is Cause.RAY and health(view, node) is Health.HEALTHY
        return start_over(node, "Ray answers again", now) if came_back else _prepare(view, node, now)
    return _prepare(view, node, now) if head_is_up(view) else node


def _watch(view: View, node: Node, now: float) -> Node:
    verdict = health(view, node)
    if node.is_head:
        if not view.head_asked and (verdict is Health.DEAD or gcs_is_lost(view, now)):
            failed = fail(node, head_is_down(view, node), now)
            # One look at its record: if the container has gone, so has the record, and both are made again.
            return failed.with_trouble(retry_at=now + 2) if view.spec.head_commands.container else failed
        if view.head_asked and node.record and verdict is not Health.HEALTHY:
            return node.moved(State.STARTING, "checking Ray", now)
        if too_old := _too_old(view):
            return fail(node, too_old, now)
    elif verdict is Health.DEAD and view.ray:
        return _repair(view, node, view.ray.cluster_id, now)
    if node.job and not isinstance(node.job, Measure):
        return node
    if node.record is None:
        return _prepare(view, node, now)
    return _restart_if_changed(view, node, node.record, now) or _refresh(view, node, verdict, now)


def _too_old(view: View) -> Failure | None:
    if view.ray and view.ray.versions.is_before(OLDEST_RAY):
        return Failure(Cause.VERSION, f"this is Ray {view.ray.versions.ray}, and rayfleet needs 2.7 or later")
    return None


def _restart_if_changed(view: View, node: Node, record: Record, now: float) -> Node | None:
    start = standing_start(view, node, record)
    if not record.prepared or (start and start.state == "done"):
        return None
    return node.moved(State.STARTING, "Ray is not running as the cluster file now says", now, job=None)


def _refresh(view: View, node: Node, verdict: Health, now: float) -> Node:
    if verdict is Health.UNKNOWN:
        return node.because("was ready, but Ray's GCS does not answer")
    if verdict is not Health.HEALTHY:
        return node.because("alive in Ray, but slow to answer")
    if view.ray and node.cluster_id != view.ray.cluster_id:
        return become_ready(view, node, now)
    if node.trouble.restarts and now - node.since > backoff.STABLE_SECONDS:
        return node.with_trouble(restarts=0)
    return node.because(HEALTHY)


def _repair(view: View, node: Node, cluster_id: str, now: float) -> Node:
    if node.cluster_id != cluster_id:
        return start_over(node, "Ray was restarted on the head; joining again", now)
    cause, restarts = cause_of_death(view, node), node.trouble.restarts
    if restarts >= backoff.RESTARTS:
        return fail(node, Failure(Cause.RAY, f"{cause}, after {restarts} restarts in a row"), now)
    again = start_over(node, f"{cause}; restarting Ray", now, backoff.restart_delay(restarts))
    return again.with_trouble(restarts=restarts + 1)


def _follow_own_head(view: View, head: Node, now: float) -> Node:
    """The user runs this head's Ray, so it is only watched."""
    if view.ray is None:
        lost = head.state is not State.FAILED and gcs_is_lost(view, now)
        return fail(head, head_is_down(view, head), now) if lost else head
    if too_old := _too_old(view):
        return head if head.trouble.failure == too_old else fail(head, too_old, now)
    if head.state is State.READY and head.record:
        return head
    if head.state in (State.STARTING, State.READY):
        return become_ready(view, head, now).but(record=Record(prepared=False))
    return head.moved(State.STARTING, "Ray answers", now)

"""From a prepared node to a ready one: check the ports, start Ray, and see it answer."""

from dataclasses import replace

from orchestrator.config.ray_start import only_ray_start
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Moves, Record, StartRecord, Versions
from orchestrator.model.jobs import Diagnose, Inspect, Start, StopRay
from orchestrator.model.nodes import Node, State
from orchestrator.model.ray_state import Answer
from orchestrator.model.recipes import StartRecipe, setup_recipe, start_digest, start_recipe
from orchestrator.model.text import digest
from orchestrator.model.view import View
from orchestrator.policy.leaving.surplus import is_outdated
from orchestrator.policy.node import ports
from orchestrator.policy.node.health import (
    Health,
    answer,
    cause_of_death,
    gcs_is_lost,
    head_is_up,
    health,
    will_start_again,
)
from orchestrator.policy.node.transitions import become_ready, fail

READY_DEADLINE_SECONDS = 90.0
_REGISTRATION_SECONDS = 5.0
_INSPECTION_SHELF_LIFE = 1.0


def port_rules(spec: ClusterSpec, patient: bool = True) -> ports.Rules:
    return ports.Rules(spec.settings.on_port_collision == "move", not spec.traits.shares_our_machine, patient)


def standing_start(view: View, node: Node, record: Record) -> StartRecord | None:
    """The start in the record, if it is as wanted. An outdated node is replaced, and not restarted."""
    start = record.start
    if start is None or start.digest == start_digest(view.deployment, node.host):
        return start
    is_kept = view.deployment.keeps_ray or (not node.is_head and is_outdated(view, node))
    return start if start.state == "done" and is_kept else None


def steer_start(view: View, node: Node, record: Record, now: float) -> Node:
    recipe = start_recipe(view.deployment, node.host)
    earlier = standing_start(view, node, record)
    if earlier and earlier.state == "running":
        return _start(view, node, recipe, earlier.token, earlier.moves)
    if earlier and earlier.state == "done":
        if node.trip.started_at is not None:
            return _await_ready(view, node, recipe, node.trip.started_at, now)
        if decided := _judge_earlier_start(view, node, recipe, now):
            return decided
    if not node.is_head and not head_is_up(view):
        waiting = node.because("waiting for the head's Ray")
    elif awaits_other_hosts(view, node):
        waiting = node.because("waiting for the other hosts of its machine to be prepared")
    else:
        return _claim_ports(view, node, recipe, now)
    return waiting.with_trip(inspection=None, ports_busy_since=None) if node.trip.inspection else waiting


def awaits_other_hosts(view: View, node: Node) -> bool:
    """Work that lands on one host counts on all, so none starts Ray before all are prepared."""
    return node.state is State.STARTING and not all(map(_is_prepared, view.nodes_with(node)[1:]))


def _is_prepared(node: Node) -> bool:
    """A host whose Ray runs holds up no other's repair just because its record cannot be read."""
    is_unread = node.state is State.READY and node.trouble.cause not in (None, Cause.SETUP)
    return node.record is not None or is_unread


def _judge_earlier_start(view: View, node: Node, recipe: StartRecipe, now: float) -> Node | None:
    """Ray was started here as it should be. None means that it is gone, and may be started again."""
    verdict = health(view, node)
    if view.ray_checked_at < node.record_at or (verdict is Health.UNKNOWN and not gcs_is_lost(view, now)):
        return node
    if verdict in (Health.HEALTHY, Health.UNSURE):
        return _await_ready(view, node, recipe, node.record_at, now)
    # A GCS that is merely slow holds running work. `up` first says so, and only the next one restarts it.
    may_be_alive = view.outage is not None and not view.outage.is_down and not view.head_had_failed
    if node.is_head and (not view.head_asked or may_be_alive) and not will_start_again(node):
        return fail(node, head_is_down(view, node), now)
    return None


def head_is_down(view: View, head: Node) -> Failure:
    what = f"Ray's GCS does not answer ({view.outage.reason})" if view.outage else cause_of_death(view, head)
    remedy = "`rayfleet up` starts it again" if view.deployment.manages_head else "start Ray here again"
    return Failure(Cause.RAY, f"{what}; {remedy}")


def _await_ready(view: View, node: Node, recipe: StartRecipe, since: float, now: float) -> Node:
    verdict = health(view, node)
    if verdict is Health.HEALTHY and view.ray_checked_at >= since:
        return become_ready(view, node, now)
    if answer(view, node) is Answer.WALLED_OFF and node.probe:
        moved = ", ".join(map(str, node.probe.target.moved_ports))
        summary = f"Ray was moved to port {moved}, which the head cannot reach"
        return fail(node, Failure(Cause.START, f"{summary}; open it, or free the usual one"), now)
    start = only_ray_start(recipe.commands)
    is_late = view.ray_checked_at > since + _REGISTRATION_SECONDS
    should_be_there = is_late and start and not start.in_background
    if now - since < READY_DEADLINE_SECONDS and not (should_be_there and verdict is Health.DEAD):
        return node.because("waiting for the raylet to answer")
    if view.outage:
        symptom = f"Ray's GCS does not answer ({view.outage.reason})"
    else:
        symptom = cause_of_death(view, node) if verdict is Health.DEAD else "the head cannot reach the raylet"
    job = Diagnose(f"the start commands succeeded, but {symptom}", _head_versions(view, node))
    return replace(node, job=job)


def _claim_ports(view: View, node: Node, recipe: StartRecipe, now: float) -> Node:
    if node.trip.inspection is None or now - node.result_at > _INSPECTION_SHELF_LIFE:
        return replace(node if node.trip.ports_busy_since else node.because("checking ports"), job=Inspect())
    busy_since = now if node.trip.ports_busy_since is None else node.trip.ports_busy_since
    rules = port_rules(view.spec, patient=now - busy_since < ports.PATIENCE_SECONDS)
    waiting = node.with_trip(ports_busy_since=busy_since)
    match ports.check_ports(recipe.commands, node.trip.inspection, rules):
        case ports.StopLeftover(unmarked_too):
            return replace(waiting, job=StopRay(unmarked_too), reason="stopping the Ray that was left here")
        case ports.Wait(reason):
            return node if node.reason == reason else waiting.because(reason)
        case ports.Taken(reason):
            return fail(node, Failure(Cause.PORT, reason), now)
        case ports.Clear(moves, notes):
            node = replace(node, notes=notes)
            return _start(view, node, recipe, digest(node.id, now), moves)


def _start(view: View, node: Node, recipe: StartRecipe, token: str, moves: Moves) -> Node:
    moved = replace(recipe, commands=ports.with_moves(recipe.commands, moves))
    if view.ray and not node.is_head and view.ray.needs_token:  # Not every release finds that out by itself.
        moved = replace(moved, environment={**moved.environment, "RAY_AUTH_MODE": "token"})
    versions = _head_versions(view, node)
    job = Start(setup_recipe(view.deployment, node.machine), moved, token, moves, node.notes, versions)
    joining = view.ray.cluster_id if view.ray else None
    starting = replace(node, job=job).with_lease(is_unused=False)
    return starting.with_trip(joining=joining, inspection=None, ports_busy_since=None)


def _head_versions(view: View, node: Node) -> Versions | None:
    return view.ray.versions if view.ray and not node.is_head else None

"""When `up` may return, and with what verdict."""

from orchestrator.model.control import Rollout
from orchestrator.model.failures import Cause
from orchestrator.model.machines import Refusal
from orchestrator.model.nodes import PIPELINE, Node, State
from orchestrator.model.view import View
from orchestrator.policy.backoff import AWAITED_RETRIES
from orchestrator.policy.node.health import Health, health, live_raylet, will_start_again

_DRAIN_SECONDS = 30.0  # An empty node goes sooner.


def rollout(view: View) -> Rollout:
    head = view.head
    if head.trouble.failure and head.state in (State.FAILED, State.READY) and not will_start_again(head):
        return "failed"
    if not _is_current(view, view.head) or _awaits_first_listing(view):
        return "working"
    if any(node.cluster_id and _is_undecided(view, node) for node in view.workers):
        return "working"
    short = shortfall(view)
    if not short:
        return "short" if any(_runs_unprepared(view, node) for node in view.workers) else "ready"
    awaited = (each for each in view.intents.values() if each.errors <= AWAITED_RETRIES or each.is_awaited)
    launching = any(intent.request.node_type in short for intent in awaited)
    settling = any(node.machine.node_type in short and _is_undecided(view, node) for node in view.workers)
    settling = settling or any(_makes_room_soon(view, node) for node in view.workers)
    return "working" if launching or settling else "short"


def shortfall(view: View) -> dict[str, int]:
    missing = {name: node_type.min_workers for name, node_type in view.spec.node_types.items()}
    for node in view.machines:
        if node.machine.node_type in missing and all(_is_current(view, n) for n in view.nodes_with(node)):
            missing[node.machine.node_type] -= 1
    return {name: count for name, count in missing.items() if count > 0}


def _awaits_first_listing(view: View) -> bool:
    error = view.listing_error
    may_pass = (error is None or error.refusal is Refusal.RETRY) and view.failed_listings <= AWAITED_RETRIES
    return view.listed_at is None and (may_pass or bool(error and error.is_awaited))


def _is_current(view: View, node: Node) -> bool:
    """Ready, and known to be set up as the deployment says."""
    return node.state is State.READY and node.record is not None and health(view, node) is not Health.UNKNOWN


def _runs_unprepared(view: View, node: Node) -> bool:
    """Its Ray runs on, with other files or another setup than the user's."""
    runs = node.state is State.READY or (node.state is not State.RELEASING and live_raylet(view, node))
    return bool(runs) and node.record is None and node.trouble.cause is Cause.SETUP


def _is_undecided(view: View, node: Node) -> bool:
    if node.trouble.failure or node.machine.node_type not in view.spec.node_types:
        return False
    return node.state in PIPELINE or (node.state is State.READY and not _is_current(view, node))


def _makes_room_soon(view: View, node: Node) -> bool:
    if node.state is State.DRAINING:
        return view.ray_checked_at - node.since < _DRAIN_SECONDS
    return node.state is State.RELEASING and not node.trouble.refusal

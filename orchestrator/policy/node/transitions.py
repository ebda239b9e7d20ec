"""The moves that several parts of a node's life have in common."""

from typing import Any

from orchestrator.model.copies import changed
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.nodes import LEAVING, Joined, Lease, Node, State, Trip, Trouble
from orchestrator.model.text import duration
from orchestrator.model.view import View
from orchestrator.policy import backoff

HEALTHY = "alive in Ray and answering"
# The head's other failures are the file's or the user's to mend, and wait for an `up`.
_RETRIED_ON_THE_HEAD = (Cause.INTERNAL, Cause.UNREACHABLE, Cause.START)
_NEW_TRIP, _NO_TROUBLE = Trip(), Trouble()


def _anew(node: Node, state: State, reason: str, now: float) -> Node:
    return node.moved(state, reason, now, job=None, activity=None, trip=_NEW_TRIP)


def become_ready(view: View, node: Node, now: float) -> Node:
    ready = _anew(node, State.READY, HEALTHY, now).with_trouble(failure=None, attempts=0)
    raylet, joined = view.ray.node_on(node.host) if view.ray else None, node.joined
    if raylet and not (joined and joined.ray_id == raylet.id):
        joined = Joined(raylet.id, now, ready.spent)
    ready = ready.but(cluster_id=view.ray.cluster_id if view.ray else None, joined=joined)
    return ready.with_lease(is_unused=False)


def start_over(node: Node, reason: str, now: float, delay: float = 0.0) -> Node:
    """The one way into the pipeline, for repair too: the node's record decides what is skipped."""
    booting = _anew(node, State.BOOTING, reason, now).with_trouble(retry_at=now + delay)
    return booting.but(record=None, adopted=False, reached=False)


def fail(node: Node, failure: Failure, now: float) -> Node:
    attempts = node.trouble.attempts + 1
    waits_for_up = node.is_head and failure.cause not in _RETRIED_ON_THE_HEAD
    delay = None if waits_for_up else backoff.retry_delay(failure.cause, attempts)
    retry_at = backoff.NEVER if delay is None else now + delay
    failed = _anew(node, State.FAILED, str(failure), now).but(record=None, adopted=False)
    return failed.with_trouble(failure=failure, failed_at=now, attempts=attempts, retry_at=retry_at)


def drain(node: Node, reason: str, now: float, **terms: Any) -> Node:
    """Its whole machine gets no new work, and goes once it is empty and quiet."""
    terms = {"reason": reason, "is_draining": True, "only_if_idle": False, **terms}
    return follow(node.but(job=None), changed(node.lease, terms), now)


def release(node: Node, reason: str, now: float, **terms: Any) -> Node:
    """Its whole machine goes at once."""
    return follow(node, changed(node.lease, {"reason": reason, "is_draining": False, **terms}), now)


def follow(node: Node, lease: Lease, now: float) -> Node:
    """Brings a node in step with its machine, which another node or an earlier coordinator may have moved."""
    node = node.but(lease=lease)
    if not lease.reason:
        return node.moved(State.READY, HEALTHY, now, job=None) if node.state is State.DRAINING else node
    state = State.DRAINING if lease.is_draining else State.RELEASING
    if node.state in LEAVING - {State.DRAINING} or node.state is state:
        return node.because(lease.reason)
    moved = _anew(node, state, lease.reason, now)
    return moved if lease.is_draining else moved.but(trouble=_NO_TROUBLE)


def what_next(node: Node, now: float) -> str:
    if node.state is not State.FAILED:
        return ""
    if node.job:
        return "being tried again"
    if node.trouble.retry_at == backoff.NEVER:
        return "not tried again until the next `rayfleet up`"
    return f"next try in {duration(node.trouble.retry_at - now)}"

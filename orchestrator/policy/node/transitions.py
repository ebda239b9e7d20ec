"""The moves that several parts of a node's life have in common."""

from orchestrator.model.failures import Cause, Failure
from orchestrator.model.nodes import Node, State
from orchestrator.model.text import duration
from orchestrator.model.view import View
from orchestrator.policy import backoff

HEALTHY = "alive in Ray and answering"

# What one trip through the pipeline learnt, and the next one must find out again.
_TRIP = {
    "job": None,
    "inspection": None,
    "ports_busy_since": None,
    "joining": None,
    "started_at": None,
    "activity": None,
    "home": None,
}


def become_ready(view: View, node: Node, now: float) -> Node:
    cluster_id = view.ray.cluster_id if view.ray else None
    return node.moved(State.READY, HEALTHY, now, **_TRIP, failure=None, attempts=0, cluster_id=cluster_id)


def start_over(node: Node, reason: str, now: float, delay: float = 0.0) -> Node:
    """The one way into the pipeline, for repair too: the node's record decides what is skipped."""
    return node.moved(
        State.BOOTING, reason, now, **_TRIP, record=None, adopted=False, reached=False, retry_at=now + delay
    )


def fail(node: Node, failure: Failure, now: float) -> Node:
    attempts = node.attempts + 1
    waits_for_up = node.is_head and failure.cause not in (Cause.INTERNAL, Cause.UNREACHABLE)
    delay = None if waits_for_up else backoff.retry_delay(failure.cause, attempts)
    return node.moved(
        State.FAILED,
        str(failure),
        now,
        **_TRIP,
        record=None,
        adopted=False,
        failure=failure,
        failed_at=now,
        attempts=attempts,
        retry_at=backoff.NEVER if delay is None else now + delay,
    )


def release(node: Node, reason: str, now: float, vacated: bool = False) -> Node:
    return node.moved(State.RELEASING, reason, now, job=None, retry_at=0.0, vacated=vacated)


def what_next(node: Node, now: float) -> str:
    if node.state is not State.FAILED:
        return ""
    if node.job:
        return "being tried again"
    if node.retry_at == backoff.NEVER:
        return "not tried again until the next `rayfleet up`"
    return f"next try in {duration(node.retry_at - now)}"

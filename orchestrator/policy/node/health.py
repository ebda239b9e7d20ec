"""Verdicts on raylets, and on our own view of them."""

import enum

from orchestrator.model.failures import Cause
from orchestrator.model.nodes import Node, State
from orchestrator.model.ray_state import Answer, ProbeTarget, RayNode
from orchestrator.model.view import View
from orchestrator.policy.backoff import NEVER

GCS_PATIENCE_SECONDS = 30.0
_PORTS_THAT_PEERS_USE = ("--object-manager-port", "--node-manager-port")


class Health(enum.Enum):
    HEALTHY = "healthy"  # Alive in the GCS, and answering us.
    UNSURE = "unsure"  # Alive in the GCS, but not answering yet. A busy node looks like this.
    DEAD = "dead"
    UNKNOWN = "unknown"  # There is no GCS to ask.


def live_raylet(view: View, node: Node) -> RayNode | None:
    raylet = view.ray.node_on(node.host) if view.ray else None
    return raylet if raylet and raylet.alive else None


def was_started_by_ray(view: View, node: Node) -> bool:
    """Ray's launcher starts a raylet only after setup, but may tag the node as unfinished again later."""
    machine, raylet = node.machine, live_raylet(view, node)
    is_its_raylet = view.deployment.takes_over and raylet is not None and raylet.instance_id == node.id
    return machine.is_vouched or (is_its_raylet and not machine.token)


def answer(view: View, node: Node) -> Answer | None:
    """An answer from before a port was moved says nothing of whether that port can be reached."""
    return _answer_of(live_raylet(view, node), node)


def _answer_of(raylet: RayNode | None, node: Node) -> Answer | None:
    probe = node.probe
    if raylet is None or probe is None or probe.target.ray_id != raylet.id:
        return None
    return probe.answer if _moved_ports(node) in ((), probe.target.moved_ports) else None


def health(view: View, node: Node) -> Health:
    if view.ray is None:
        return Health.UNKNOWN
    raylet = live_raylet(view, node)
    heard = _answer_of(raylet, node)
    # A repair would end the twin's work too. Once the GCS has caught up, the twin is the one that is asked.
    if raylet is None or (heard is Answer.REFUSED and not view.ray.has_live_twin(raylet)):
        return Health.DEAD
    return Health.HEALTHY if heard is Answer.SERVING else Health.UNSURE


def is_untroubled(view: View, node: Node) -> bool:
    """Healthy, or on its first way up with no failure so far."""
    if node.cluster_id is None:
        return node.trouble.failure is None and bool(node.host.ip)
    return health(view, node) is Health.HEALTHY


def cause_of_death(view: View, node: Node) -> str:
    raylet = view.ray.node_on(node.host) if view.ray else None
    if raylet is None:
        return "Ray lists no raylet on this node"
    if raylet.alive:
        return "the raylet refuses connections"
    return "Ray lists the raylet as dead" + (f" ({raylet.death})" if raylet.death else "")


def gcs_is_lost(view: View, now: float) -> bool:
    return view.outage is not None and (view.outage.is_down or now - view.outage_since > GCS_PATIENCE_SECONDS)


def head_is_up(view: View) -> bool:
    """Whether worker nodes can join: the GCS answers, and no restart of it is on its way."""
    head = view.head
    if view.ray is None or head.job is not None or will_start_again(head):
        return False
    has_been_checked = bool(head.record or head.trouble.failure)
    return head.state is State.FAILED or (head.state is State.READY and has_been_checked)


def will_start_again(head: Node) -> bool:
    """Its start has failed, and it has attempts left."""
    return head.trouble.cause is Cause.START and head.trouble.retry_at != NEVER


def doubt(view: View) -> str | None:
    """Why nothing may be launched or released for now. Our own view is the likeliest thing to be wrong."""
    if view.is_closing:
        return "the cluster is being taken down"
    if view.listed_at is None:
        return f"the provider has not listed its machines yet{_detail(view.listing_error)}"
    if view.ray is None:
        return f"Ray's GCS does not answer{_detail(view.outage.reason if view.outage else None)}"
    return view.silence


def is_shut_out(view: View, node: Node) -> bool:
    """We cannot log in, and found that out while our own view could be trusted."""
    cannot_log_in = node.trouble.cause in (Cause.UNREACHABLE, Cause.ACCESS)
    return cannot_log_in and (view.spec.traits.fixed_hosts or node.trouble.failed_at > view.doubted_at)


def _detail(cause: Exception | str | None) -> str:
    return f": {cause}" if cause else ""


def is_out_of_touch(view: View, node: Node) -> bool:
    if node.state is State.READY:
        is_silent = node.probe is not None and node.probe.answer is Answer.SILENT
        return is_silent and answer(view, node) is Answer.SILENT
    return not node.reached and live_raylet(view, node) is None


def probe_targets(view: View) -> tuple[ProbeTarget, ...]:
    return tuple(filter(None, (probe_target(view, node) for node in view.nodes.values())))


def probe_target(view: View, node: Node) -> ProbeTarget | None:
    raylet = live_raylet(view, node)
    return ProbeTarget(node.id, raylet.id, raylet.ip, raylet.port, _moved_ports(node)) if raylet else None


def _moved_ports(node: Node) -> tuple[int, ...]:
    start = node.record.start if node.record and node.state is State.STARTING else None
    return tuple(port for flag, port in start.moves.items() if flag in _PORTS_THAT_PEERS_USE) if start else ()

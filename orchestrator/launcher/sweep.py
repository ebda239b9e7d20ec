"""Ends all of a cluster's processes on one machine, from the launching machine."""

from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.session import Session
from orchestrator.jobs.steps import NodeLog
from orchestrator.jobs.vacate import vacate
from orchestrator.launcher.errors import failure_text
from orchestrator.launcher.head import Head, connect
from orchestrator.launcher.trust import Trust
from orchestrator.launcher.watching import Audience
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import Machine
from orchestrator.remote.calls import CallFailed

PATIENCE = 5.0


def sweep_worker(spec: ClusterSpec, head_ip: str, audience: Audience, machine: Machine) -> str | None:
    """Gives what went wrong, if anything did."""
    session = connect(spec, machine, PATIENCE if spec.has_fixed_hosts else 0)
    try:
        return _sweep(session, head_ip, audience)
    finally:
        session.line.hang_up()


def sweep_head(head: Head, audience: Audience) -> str | None:
    problem = _sweep(head.session, head.machine.ip, audience, 'rm -rf "$cluster_dir/head"; ')
    if problem is None:
        Trust(head.spec.name).forget(head.machine)
    return problem


def _sweep(session: Session, head_ip: str, audience: Audience, also: str = "") -> str | None:
    """The record goes too: after `down`, an `up` is expected to run all setup again."""
    try:
        if failure := vacate(session, head_ip, NodeLog(None)):
            audience.warn(f"{session.machine.id}: {failure_text(failure)}")
        session.call("eval", f"{also}forget_node")
    except (NodeError, CallFailed) as error:
        return problem_text(error)
    return None


def problem_text(error: NodeError | CallFailed) -> str:
    return error.failure.summary if isinstance(error, NodeError) else str(error)

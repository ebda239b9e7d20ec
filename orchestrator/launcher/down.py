"""`down`: stop the coordinator first, so that nothing comes back, and then sweep every machine."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.session import Session
from orchestrator.jobs.steps import NodeLog
from orchestrator.jobs.vacate import vacate
from orchestrator.launcher.errors import LaunchError, failure_text
from orchestrator.launcher.head import Head, connect
from orchestrator.launcher.trust import Trust
from orchestrator.launcher.watching import Audience
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import Machine
from orchestrator.model.text import counted
from orchestrator.providers.registry import create_provider
from orchestrator.remote.calls import CallFailed

_PATIENCE = 5.0
_AT_ONCE = 64


def down(spec: ClusterSpec, audience: Audience) -> None:
    provider = create_provider(spec)
    head = Head.find(spec, _PATIENCE)
    problems: dict[str, str] = {}
    workers: dict[str, Machine] = {}
    untouched: set[str] = set()
    if head:
        try:
            workers, untouched = _close_head(head)
            audience.say("stopped the coordinator")
        except (NodeError, CallFailed) as error:
            problems[head.machine.id] = _text(error)
    workers |= {machine.id: machine for machine in provider.list_workers()}
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        results = dict(
            zip(
                workers,
                threads.map(
                    partial(_sweep_worker, spec, head.machine.ip if head else "", audience), workers.values()
                ),
                strict=True,
            )
        )
    for node_id, problem in results.items():
        if problem and node_id in untouched:
            audience.warn(f"{node_id} was not checked ({problem}), but this cluster never reached it either")
        elif problem:
            problems[node_id] = problem
    if head and head.machine.id not in problems and (problem := _sweep_head(head, audience)):
        problems[head.machine.id] = problem
    if problems:
        lines = "".join(f"\n  {node_id}: {problem}" for node_id, problem in problems.items())
        raise LaunchError(
            f"Ray may still run on {counted(len(problems), 'machine')}; run `down` again:{lines}"
        )
    provider.release([*workers.values(), *([head.machine] if head else [])])
    swept = sum(problem is None for problem in results.values()) + (head is not None)
    audience.say(
        f"{spec.name} is down: nothing of it runs on {counted(swept, 'machine')}" if swept else "nothing runs"
    )


def _close_head(head: Head) -> tuple[dict[str, Machine], set[str]]:
    """Gives the hosts that the head knows of, even if the file does not, and those it never reached."""
    status, earlier = head.ask("status"), head.deployment()
    head.retire_coordinator()
    known = create_provider(earlier.spec).list_workers() if earlier else []
    nodes = status["nodes"] if status else []
    untouched = {node["id"] for node in nodes if not node["ever_reached"]}
    return {machine.id: machine for machine in known}, untouched


def _sweep_worker(spec: ClusterSpec, head_ip: str, audience: Audience, machine: Machine) -> str | None:
    session = connect(spec, machine, _PATIENCE if spec.provider.type != "sandbox" else 0)
    try:
        return _sweep(session, head_ip, audience)
    finally:
        session.line.hang_up()


def _sweep_head(head: Head, audience: Audience) -> str | None:
    with contextlib.closing(head):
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
        return _text(error)
    return None


def _text(error: NodeError | CallFailed) -> str:
    return error.failure.summary if isinstance(error, NodeError) else str(error)

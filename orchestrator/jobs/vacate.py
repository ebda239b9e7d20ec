"""Ends what we started on a machine."""

import contextlib

from orchestrator.jobs.steps import NodeLog, StepRunner, exports
from orchestrator.model.containers import runs_on_host
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.recipes import steps
from orchestrator.remote.calls import NoContainer
from orchestrator.remote.session import Session

_RELEASE_COMMAND_MINUTES = 5.0  # The machine costs money until they are done.


def vacate(session: Session, head_ip: str, log: NodeLog, made_by_ray: bool = False) -> Failure | None:
    """A release command that fails is reported, and does not keep the machine."""
    failure = None
    if (container := session.spec.head_commands.container) and made_by_ray:
        session.call("adopt_container", container.engine, container.name)
    with contextlib.suppress(NoContainer):
        failure = None if session.machine.is_head else _run_release_commands(session, head_ip, log)
    if session.spec.provider.type == "sandbox":
        session.call("stop_marked")  # The machine is the user's own, so only the marker says what is ours.
    else:
        session.call("vacate", *(["unmarked"] if made_by_ray else []))
    return failure


def _run_release_commands(session: Session, head_ip: str, log: NodeLog) -> Failure | None:
    """Once for each time that Ray was started there: the keys go with the start."""
    settings = session.spec.settings
    for _, digest in session.inside.call("started_record") if settings.release_commands else ():
        minutes = settings.command_timeout_minutes or _RELEASE_COMMAND_MINUTES
        environment = exports({"RAY_HEAD_IP": head_ip})
        try:
            for step in steps("run-release", "release", settings.release_commands):
                where = session if runs_on_host(session.inside.container, step.command) else session.inside
                StepRunner(where, log, digest, "release", environment, minutes).run(step, Cause.SETUP)
        except NodeError as error:
            if error.failure.cause is not Cause.SETUP:
                raise
            return error.failure
    return None

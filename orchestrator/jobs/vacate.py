"""Ends what we started on a machine."""

import contextlib
from collections.abc import Callable, Sequence

from orchestrator.jobs.steps import NodeLog, StepRunner, exports
from orchestrator.model.audience import Audience
from orchestrator.model.containers import runs_on_host
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.machines import Host, Machine
from orchestrator.model.recipes import steps
from orchestrator.remote.calls import NoContainer
from orchestrator.remote.session import Session, on_each

PATIENCE = 10.0
Reach = Callable[[Host], Session]


def vacate_for_good(
    machines: Sequence[Machine], reach: Reach, head_ip: str, audience: Audience, made_by_ray: bool = False
) -> dict[str, str]:
    """Gives what went wrong, by machine. The records go too, so that the next `up` runs all setup again."""

    def empty(session: Session) -> None:
        if failure := vacate(session, head_ip, NodeLog(None), made_by_ray):
            audience.warn(f"{session.host.id}: {failure.text}")
        if ["team-keys"] in session.call("forget_node") and not session.host.is_head:
            shared.append(session.host)

    shared: list[Host] = []
    failed = on_each([host for machine in machines for host in machine.hosts], reach, empty)
    # Last, as we may be logging in with one of them, to hosts that share the file. The head's go later.
    on_each(shared, reach, lambda session: session.call("keep_team_keys"))
    return {host.machine.id: str(error) for host, error in failed}


def vacate(session: Session, head_ip: str, log: NodeLog, made_by_ray: bool = False) -> Failure | None:
    """A release command that fails is reported, and does not keep the machine."""
    failure = None
    if (container := session.spec.head_commands.container) and made_by_ray:
        session.call("adopt_container", container.engine, container.name)
    with contextlib.suppress(NoContainer):
        failure = None if session.host.is_head else _run_release_commands(session, head_ip, log)
    if session.spec.traits.shares_our_machine:
        session.call("stop_marked")  # The machine is the user's own, so only the marker says what is ours.
    else:
        session.call("vacate", *(["unmarked"] if made_by_ray else []))
    return failure


def _run_release_commands(session: Session, head_ip: str, log: NodeLog) -> Failure | None:
    """Once for each time that Ray was started there: the keys go with the start."""
    settings = session.spec.settings
    for _, digest in session.inside.call("started_record") if settings.release_commands else ():
        minutes = settings.release_command_minutes
        environment = exports({"RAY_HEAD_IP": head_ip})
        try:
            for step in steps("run-release", "release", settings.release_commands):
                where = session if runs_on_host(session.inside.container, step.command) else session.inside
                runner = StepRunner(where, log, digest, "release", environment, minutes=minutes)
                runner.run([step], Cause.SETUP)
        except NodeError as error:
            if error.failure.cause is not Cause.SETUP:
                raise
            return error.failure
    return None

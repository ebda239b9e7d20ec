"""Runs the start commands, on a node whose own record shows that it is prepared."""

import itertools
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from orchestrator.config.ray_start import only_ray_start
from orchestrator.jobs.bootstrap_files import place_for_start
from orchestrator.jobs.diagnose import check_versions, explain, known_versions
from orchestrator.jobs.mounts import NodeFiles
from orchestrator.jobs.steps import Check, NodeLog, StepRunner, exports
from orchestrator.model.containers import runs_on_host
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.inspection import StartRecord
from orchestrator.model.jobs import Start
from orchestrator.model.recipes import Step, steps
from orchestrator.model.text import counted
from orchestrator.remote.session import Session

_FIRST_WITH_TOKEN = (2, 61)  # By default.


class _Refused(NodeError):
    """Before the start has begun, so the record keeps the last one."""


def start(host: Session, job: Start, files: HeadFiles, log: NodeLog, node_files: NodeFiles) -> StartRecord:
    session = host.inside
    record = StartRecord(job.recipe.digest, job.token, "running", job.moves, job.notes)
    checks = [*_guards(host, job, node_files), Check.call(session, "begin_start", job.token, record.json())]
    record = replace(record, state="done")
    try:
        _run(host, job, files, log, checks, shlex.join(["note_start", record.json()]))
    except NodeError as error:
        if isinstance(error, _Refused) or error.failure.cause in (Cause.UNREACHABLE, Cause.ACCESS):
            raise  # In the latter cases the start may be going on, and the next attempt picks it up.
        session.call("note_failed_start", job.token, replace(record, state="failed").json())
        if error.failure.cause is not Cause.START:
            raise
        raise NodeError(explain(host, error.failure, job.head_versions)) from error
    return record


def _guards(host: Session, job: Start, node_files: NodeFiles) -> Iterator[Check]:
    def check_files() -> None:
        try:
            node_files.check(job.setup)
        except NodeError as error:
            raise _Refused(error.failure, error.node) from error

    def refuse() -> None:
        raise _Refused(Failure(Cause.SETUP, "its record no longer shows its setup as done"))

    if host.inside.container:  # Its files are the host's, and the other calls are made inside.
        check_files()
    elif untouched := node_files.test_before_start(job.setup):
        yield Check(untouched, check_files)
    words = shlex.join(["is_prepared", job.setup.digest, *job.setup.keys])
    yield Check(f"require $RAY_PROGRAMS && {words}", refuse)


def _run(host: Session, job: Start, files: HeadFiles, log: NodeLog, checks: list[Check], after: str) -> None:
    session, is_head = host.inside, host.host.is_head
    environment = exports(job.recipe.environment, files.program.parent if is_head else None)
    inside, outside = (
        StepRunner(each, log, job.setup.digest, job.token, environment, "starting")
        for each in (session, host)
    )

    def run(planned: tuple[Step, ...], cause: Cause, before: list[Check], after: str = "") -> None:
        if session.container is None:
            inside.run(planned, cause, before, after)
            return
        inside.run((), cause, before)
        for on_host, some in itertools.groupby(planned, lambda s: runs_on_host(session.container, s.command)):
            (outside if on_host else inside).run(list(some), cause)
        inside.run((), cause, after=after)

    for note in job.notes:
        log.heading(note)
    if (token := files.auth_token()) and _uses_token(session, job):
        checks.append(Check.call(session, "keep_token", token))
    if is_head and not session.spec.traits.shares_our_machine:
        inside.run((), Cause.SETUP, checks)
        place_for_start(session, job.recipe.commands)
        checks = []
    ready = steps(f"run-{job.token}-ready", "ready", session.spec.settings.ready_commands)
    if ready or session.container:
        run(ready, Cause.SETUP, checks)
        _check_gpus(host, session)
        checks = []
    checks += _version_checks(session, job)
    run(steps(f"run-{job.token}", "start", job.recipe.commands), Cause.START, checks, after)


def _version_checks(session: Session, job: Start) -> Iterator[Check]:
    """None where the start commands pick their own environment: Ray's complaint is read afterwards."""
    head, start = job.head_versions, only_ray_start(job.recipe.commands)
    if head and start and start.uses_login_ray:
        python = ".".join((head.python or "").split(".")[:2])
        yield Check(shlex.join(["has_versions", head.ray, python]), partial(check_versions, session, head))


def _uses_token(session: Session, job: Start) -> bool:
    """In Ray 2.60 the mere file turns authentication on for some commands, and not for others."""
    if job.recipe.environment.get("RAY_AUTH_MODE") == "token" or session.spec.traits.shares_our_machine:
        return True
    if not session.host.is_head:
        return job.head_versions is None  # Else the GCS has been seen to need none.
    own = known_versions(session, job.recipe.commands)
    return own is None or not own.is_before(_FIRST_WITH_TOKEN)


def _check_gpus(host: Session, inside: Session) -> None:
    """Ray believes the file, and would place GPU work in a container that cannot run it."""
    node_types, name = host.spec.node_types, host.host.machine.node_type
    if inside.container is None or not node_types[name].all_resources.get("GPU"):
        return
    outer, inner = (int(each.call("count_gpus")[0][1]) for each in (host, inside))
    if outer and not inner:
        summary = f"the host has {counted(outer, 'GPU')}, but the container sees none"
        advice = "Check the NVIDIA container toolkit and `docker.run_options`, or give this type `GPU: 0`."
        raise NodeError(Failure(Cause.SETUP, summary, output=advice))

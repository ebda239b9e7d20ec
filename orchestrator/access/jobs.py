"""`job`: Ray's own jobs, with the way to the head and the token taken care of."""

import contextlib
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from orchestrator.access.records import Records
from orchestrator.access.stopping import require_deployed_archive, warn_of_losses
from orchestrator.access.sync import sync
from orchestrator.config.ray_start import only_ray_start
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.deploy import ask_surely
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head
from orchestrator.launcher.who import who_am_i
from orchestrator.model import work
from orchestrator.model.audience import Audience
from orchestrator.model.control import AskStopAfterJob
from orchestrator.model.deployment import WORKDIR_PATH
from orchestrator.model.failures import Cause, NodeError
from orchestrator.model.masking import MaskedStream
from orchestrator.model.text import names, plain_text, slug
from orchestrator.model.work import RayJob
from orchestrator.remote.jobs_api import JobsApi, JobsRefused, dashboard_port
from orchestrator.remote.shell import ConnectionLost

Result = TypeVar("Result")

_RECONNECT_SECONDS = 120.0
_START_SECONDS = 10.0  # The dashboard may answer a moment after Ray does.
_LONGEST_PAUSE = 15.0
_STOP_SECONDS = 60.0
_GRACE_SECONDS = {True: 30.0, False: 3.0}  # By whether the launcher follows the job.
_TELLING_SECRET = 8  # A shorter one may be in a command by chance.


def require_dashboard(spec: ClusterSpec) -> None:
    start = only_ray_start(spec.head_commands.start)
    if start and start.turns_dashboard_off:
        remedy = "set `provider.dashboard: true`" if spec.traits.shares_our_machine else "remove it"
        raise LaunchError(f"the head has --include-dashboard=false; {remedy}, and run `up`")


def as_shell_text(words: Sequence[str]) -> str:
    """One word is shell text already. Several are a program and its arguments."""
    return words[0] if len(words) == 1 else shlex.join(words)


class Jobs:
    def __init__(self, head: Head, audience: Audience) -> None:
        self._head, self._audience, self._spec = head, audience, head.deployed().spec
        status = head.ask("status", names="jobs")
        if status and status.ray is None:
            raise LaunchError(
                f"Ray does not run on the head of {self._spec.name}; `rayfleet status` says why"
            )
        address = status.ray.dashboard if status and status.ray else ""
        if not address:
            require_dashboard(self._spec)
        self._secrets = head.hide_secrets()
        self._api = JobsApi(head.session, dashboard_port(self._spec, address), head.token())
        self._has_answered, self._is_closing = False, bool(status and status.is_closing)

    def submit(
        self, command: str, job_id: str | None = None, stops: bool = False, is_followed: bool = True
    ) -> str:
        head, audience = self._head, self._audience
        self._check(command, job_id)
        head.use("job-submit")
        job_id, existing = job_id or f"job-{secrets.token_hex(4)}", self.all()
        if any(job.id == job_id for job in existing):
            raise UsageError(f"there is a job {job_id} already")
        running = [job for job in existing if not job.has_ended]
        if stops:
            require_deployed_archive(head.spec, self._spec)
            warn_of_losses(
                self._spec, audience, is_followed, [job for job in running if not job.stops_cluster]
            )
        if head.spec.settings.workdir:
            if running:
                audience.warn(
                    f"{WORKDIR_PATH} is shared with what runs there: {names([j.id for j in running])}"
                )
            sync(head, audience)
        folder = WORKDIR_PATH if head.spec.settings.workdir or self._spec.settings.workdir else "~"
        metadata = {work.WHO: who_am_i(), work.COMMAND: command} | ({work.STOPS: "yes"} if stops else {})
        if stops:  # First, so that no job runs whose end nobody waits for.
            ask_surely(
                head, AskStopAfterJob(op="stop-after-job", job=job_id, grace=_GRACE_SECONDS[is_followed])
            )
        self._patiently(
            lambda: self._submit_once(job_id, f"cd {folder} && exec bash -c {shlex.quote(command)}", metadata)
        )
        return job_id

    def _check(self, command: str, job_id: str | None) -> None:
        if self._is_closing:
            raise LaunchError(f"{self._spec.name} is being taken down; `rayfleet up` takes it back")
        if not command.strip():
            raise UsageError("the command is empty")
        if job_id is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", job_id, re.ASCII):
            raise UsageError("a job's id has up to 100 letters, digits, `_`, `.` and `-`")
        for name, value in self._secrets.items():
            if len(value) >= _TELLING_SECRET and value in command:
                raise UsageError(
                    f"the command holds the value of the secret {name}; the job has it as ${name}"
                )

    def _submit_once(self, job_id: str, entrypoint: str, metadata: dict[str, str]) -> None:
        try:
            self._api.submit(job_id, entrypoint, metadata)
        except JobsRefused:
            if (
                self._api.job(job_id) is None
            ):  # Otherwise it was only the reply to an earlier try that was lost.
                raise

    def all(self) -> list[RayJob]:
        return self._patiently(self._api.jobs)

    def called(self, job_id: str) -> RayJob:
        job = self._patiently(lambda: self._api.job(job_id))
        if job is None:
            raise no_such_job(job_id, self.all())
        if not job.is_submitted:
            raise UsageError(f"job {job_id} is a driver that somebody ran, so Ray cannot show or stop it")
        return job

    def log(self, job_id: str) -> str:
        return plain_text(self._patiently(lambda: self._api.log(self.called(job_id).id)))

    def follow(self, job_id: str, show: Callable[[str], object]) -> RayJob:
        """Until it has ended. After a broken connection, the output goes on where it was."""
        self.called(job_id)
        output, pause = _Output(show), 1.0
        while True:
            with contextlib.suppress(ConnectionLost, NodeError):
                output.take(self._api.tail(job_id))
            if (job := self._patiently(lambda: self._api.job(job_id))) is None:
                raise LaunchError(f"Ray no longer knows job {job_id}; it may have been restarted")
            if job.has_ended:
                break
            time.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
        try:
            output.take([self._patiently(lambda: self._api.log(job_id))])
        except JobsRefused as error:
            self._audience.warn(f"the job's output may lack its end: {error}")
        output.close()
        return job

    def stop(self, job_id: str) -> RayJob:
        """Returns once it has ended."""
        self.called(job_id)
        self._patiently(lambda: self._api.stop(job_id))
        deadline = time.monotonic() + _STOP_SECONDS
        while not (job := self.called(job_id)).has_ended:
            if time.monotonic() > deadline:
                raise LaunchError(f"job {job_id} was told to stop, and is still {job.status.lower()}")
            time.sleep(0.3)
        return job

    def awaited_by_stop(self) -> list[str]:
        """Those with --stop that still run. The last of them ends the cluster."""
        return [job.id for job in self.all() if job.stops_cluster and not job.has_ended]

    def _patiently(self, call: Callable[[], Result]) -> Result:
        failing_since = time.monotonic()
        while True:
            try:
                result, self._has_answered = call(), True
                return result
            except (ConnectionLost, NodeError) as error:
                patience = _RECONNECT_SECONDS if self._has_answered else _START_SECONDS
                if isinstance(error, NodeError) and error.failure.cause is not Cause.UNREACHABLE:
                    raise
                if time.monotonic() - failing_since > patience:
                    hint = '. It needs the dashboard, and so `pip install "ray[default]"`' * (
                        not self._has_answered
                    )
                    raise LaunchError(
                        f"Ray's Jobs API on the head cannot be reached: {error}{hint}"
                    ) from error
            with contextlib.suppress(NodeError):  # It hangs up a connection that is broken.
                self._head.session.call("where")
            time.sleep(1)


class _Output:
    """Shows each part of a log once, in whole lines."""

    def __init__(self, show: Callable[[str], object]) -> None:
        self._show, self._stream, self._seen, self._rest = show, MaskedStream(), 0, b""

    def take(self, from_the_start: Iterable[str]) -> None:
        at = 0
        for text in from_the_start:
            if (at := at + len(text)) > self._seen:
                data, self._seen = self._stream.feed(text[self._seen - at :].encode(errors="replace")), at
                lines, newline, self._rest = (self._rest + data).rpartition(b"\n")
                self._show(plain_text((lines + newline).decode(errors="replace")))

    def close(self) -> None:
        self._show(plain_text((self._rest + self._stream.flush()).decode(errors="replace")))


def no_such_job(job_id: str, jobs: Sequence[RayJob]) -> UsageError:
    known = names([job.id for job in reversed(jobs)]) or "none"
    return UsageError(f"there is no job {job_id!r}; the latest are: {known}")


def listed(records: Records, audience: Audience) -> list[RayJob]:
    return Jobs(records.head, audience).all() if records.head else records.kept().jobs()


def kept_log(records: Records, job_id: str) -> tuple[RayJob, str]:
    jobs = records.kept().jobs()
    if (job := next((each for each in jobs if each.id == job_id), None)) is None:
        raise no_such_job(job_id, jobs)
    return job, plain_text(records.kept().get(f"jobs/{slug(job_id)}.log").decode(errors="replace"))

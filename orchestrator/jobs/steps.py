"""Runs the user's commands as detached steps, and follows them across dropped connections."""

import contextlib
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from orchestrator.config.defaults import INSTALL_RAY
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.jobs import Output, Phase
from orchestrator.model.masking import MaskedStream, masked_bytes, without_cut_secret
from orchestrator.model.recipes import Step
from orchestrator.model.text import duration, one_line, plain_text
from orchestrator.remote.calls import SILENCE_SECONDS, Caller, CallFailed, Reply, decode
from orchestrator.remote.container_home import with_container_home
from orchestrator.remote.library import shell_text
from orchestrator.remote.session import Session

_RUNS_WITHOUT_STATUS = 3
_SILENCE_WARNING_SECONDS = 300
_HEARTBEAT_PATIENCE = 20.0
_TAIL_LINES = 15
_TAIL_BYTES = 4000
_LARGEST_LOG = 20 * 2**20
_STOP_COMMANDS = ("ray stop", "ray stop --force")
_RAY_DEFAULTS = {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}


def exports(variables: Mapping[str, str], extra_path: Path | None = None) -> str:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in {**_RAY_DEFAULTS, **variables}.items()]
    if extra_path:
        lines.append(f'export PATH="$PATH":{shlex.quote(str(extra_path))}')
    return "\n".join(lines) + "\n"


class NodeLog:
    """A node's output, kept on the head so that it outlives the node."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def write(self, data: bytes) -> None:
        if self._path is None or not data:
            return
        with contextlib.suppress(OSError):  # A full disk on the head must not fail a node's setup.
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(masked_bytes(data))
                if file.tell() > _LARGEST_LOG:
                    self._path.replace(self._path.with_suffix(".log.1"))

    def heading(self, text: str) -> None:
        self.write(f"--- {time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n".encode(errors="replace"))


@dataclass(frozen=True)
class Check:
    """Shell text that goes before the steps, in their call. If it fails, `otherwise` settles the matter."""

    text: str
    otherwise: Callable[[], object]

    @classmethod
    def call(cls, session: Session, *words: str) -> "Check":
        """One that fails is made again by itself, for its own error."""
        return cls(shlex.join(words), partial(session.call, *words))


@dataclass
class _Run:
    """A step, as far as it has been followed."""

    step: Step
    command: str
    is_announced: bool = False
    deaths: int = 0
    offset: int = 0
    stream: MaskedStream = field(default_factory=MaskedStream)
    output: bytes = b""
    status: int | None = None
    full_disk: str = ""


@dataclass(frozen=True)
class StepRunner:
    session: Session
    log: NodeLog
    digest: str
    attempt: str
    environment: str
    state: Literal["setting-up", "starting"] | None = None  # The node's, while a step runs.
    minutes: float | None = None  # In place of `command_timeout_minutes`.

    def run(
        self, steps: Sequence[Step], cause: Cause, before: Sequence[Check] = (), after: str = ""
    ) -> list[Reply]:
        """In one call, if all goes well. Gives the replies of `after`, which runs once all have succeeded."""
        commands = with_container_home(self.session, [step.command for step in steps])
        runs, checks = list(map(_Run, steps, commands)), list(before)
        while runs or checks or after:
            follow = partial(self._follow, runs, checks, after, cause)
            replies = self.session.retrying(follow, follows_step=lambda: runs and not checks)
            if checks:
                checks.pop(0).otherwise()
            elif not runs:
                return replies
            elif runs[0].status is not None or runs[0].full_disk:
                raise NodeError(self._failure(runs[0], cause))
            else:
                self._note_death(runs[0], cause)
        return []

    def _note_death(self, run: _Run, cause: Cause) -> None:
        self.log.heading("it ended without an exit status")
        run.deaths, run.offset = run.deaths + 1, 0
        if run.deaths == _RUNS_WITHOUT_STATUS:
            summary = f"{run.step.title} was killed {_RUNS_WITHOUT_STATUS} times without an exit status"
            raise NodeError(Failure(cause, summary, run.step.command))

    def _failure(self, run: _Run, cause: Cause) -> Failure:
        summary = f"{run.step.title} failed"
        if run.status is not None:
            self.log.heading(f"exit status {run.status}")
            summary = f"{run.step.title} exited with status {run.status}"
        if run.full_disk:
            self.log.heading(run.full_disk)
            summary += f", and {run.full_disk}"
        return Failure(cause, summary, run.step.command, run.status, tail(run.output))

    def _script(self, runs: list[_Run], checks: list[Check], after: str) -> str:
        lines = [f"{{ {check.text}; }} || exit 0; reply passed" for check in checks]
        if runs:
            first = runs[0]
            only_stops = self.state == "starting" and first.command.strip() in _STOP_COMMANDS
            words = [self.digest, self.attempt, str(first.offset), first.step.key * only_stops]
            words.append(self.environment)
            for run in runs:
                # Not part of the command, where a change would set every running node up again.
                prelude = shell_text("pip.sh") * (run.step.command == INSTALL_RAY)
                words += run.step.key, prelude, run.command
            lines.append(shlex.join(["run_steps", *words]))
        return "\n".join([*lines, after])

    def _follow(
        self, runs: list[_Run], checks: list[Check], after: str, cause: Cause, caller: Caller
    ) -> list[Reply]:
        """Takes what has passed or succeeded out of the two lists."""
        script, others = self._script(runs, checks, after), []

        def silence() -> float:
            return _HEARTBEAT_PATIENCE if runs and not checks else SILENCE_SECONDS

        try:
            with contextlib.closing(caller.follow_script(script, silence=silence)) as replies:
                for reply in replies:
                    if checks:
                        del checks[: reply == ["passed"]]
                    elif runs:
                        self._take(reply, runs[0], cause)
                        del runs[: runs[0].status == 0]
                    else:
                        others.append(reply)
        except CallFailed:
            if not (runs and runs[0].full_disk):
                raise
        return others

    def _take(self, reply: Reply, run: _Run, cause: Cause) -> None:
        self._announce(run)
        match reply:
            case ["output", size, age, silence, encoded]:
                data = _masked(run, decode(encoded), int(size))
                run.output = (run.output + data)[-_TAIL_BYTES:]
                self._show(data, run.output, int(silence))
                self._enforce_timeout(run, cause, int(age))
            case ["skipped"]:
                self.log.heading("skipped, as no Ray process runs here")
            case ["full", folder, why]:
                run.full_disk = f"{folder} cannot be written: {why}"
            case ["exit", status, output, cut]:
                self.log.write(run.stream.flush())
                run.status, run.output = int(status), self._last_output(decode(output), decode(cut))

    def _announce(self, run: _Run) -> None:
        if not run.is_announced:
            run.is_announced, step = True, run.step
            self.log.heading(f"{step.title}: {step.command.strip()}")
            if self.state:
                self.session.context.report(Phase(self.state, f"{step.title}: {one_line(step.command)}"))

    def _last_output(self, output: bytes, cut: bytes) -> bytes:
        """The node empties a step's output when it grows large, perhaps before we have seen its end."""
        if cut and len(output) < _TAIL_BYTES:
            self.log.heading("its output was too long to keep, and ended:")
            self.log.write(output := without_cut_secret(cut) + output)
        return without_cut_secret(output) if len(output) >= _TAIL_BYTES else output

    def _show(self, data: bytes, recent: bytes, silence: int) -> None:
        self.log.write(data)
        last_line = one_line(tail(recent).rpartition("\n")[2], 200)
        if data:
            self.session.context.report(Output(last_line))
        elif silence >= _SILENCE_WARNING_SECONDS:
            self.session.context.report(Output(f"silent for {duration(silence)}, after: {last_line}"))

    def _enforce_timeout(self, run: _Run, cause: Cause, age: int) -> None:
        minutes, step = self.minutes or self.session.spec.settings.command_timeout_minutes, run.step
        if minutes is not None and age > minutes * 60:
            self.session.call("stop_step")
            summary = f"{step.title} was stopped after {minutes:g} min (`rayfleet.command_timeout_minutes`)"
            raise NodeError(Failure(cause, summary, step.command, output=tail(run.output)))


def _masked(run: _Run, data: bytes, size: int) -> bytes:
    """Of much output at once, the node sends only the end."""
    if size - len(data) != run.offset:
        run.stream, data = MaskedStream(), without_cut_secret(data)
    run.offset = size
    return run.stream.feed(data)


def tail(output: bytes, lines: int = _TAIL_LINES) -> str:
    return "\n".join(plain_text(output.decode(errors="replace")).rstrip().splitlines()[-lines:])

"""Runs one of the user's commands as a detached step, and follows it across dropped connections."""

import contextlib
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.jobs import Output
from orchestrator.model.masking import MaskedStream, masked_bytes, without_cut_secret
from orchestrator.model.recipes import Step
from orchestrator.model.text import duration, one_line, plain_text
from orchestrator.remote.calls import Caller, CallFailed, decode
from orchestrator.remote.container_home import with_container_home
from orchestrator.remote.session import Session

_RUNS_WITHOUT_STATUS = 3
_SILENCE_WARNING_SECONDS = 300
_HEARTBEAT_PATIENCE = 20.0
_TAIL_LINES = 15
_TAIL_BYTES = 4000
_LARGEST_LOG = 20 * 2**20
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


@dataclass
class _End:
    status: int | None = None
    output: bytes = b""
    full_disk: str = ""


@dataclass
class StepRunner:
    session: Session
    log: NodeLog
    digest: str
    attempt: str
    environment: str
    minutes: float | None = None  # In place of `command_timeout_minutes`.

    def run(self, step: Step, cause: Cause) -> None:
        self._offset, self._stream = 0, MaskedStream()
        self.log.heading(f"{step.title}: {step.command.strip()}")
        command = with_container_home(self.session, step.command)
        for _ in range(_RUNS_WITHOUT_STATUS):
            end = self.session.retrying(partial(self._follow, step, command, cause), follows_step=True)
            if end.status == 0:
                return
            if end.status is not None or end.full_disk:
                raise NodeError(self._failure(step, cause, end))
            self.log.heading("it ended without an exit status")
        summary = f"{step.title} was killed {_RUNS_WITHOUT_STATUS} times without an exit status"
        raise NodeError(Failure(cause, summary, step.command))

    def _failure(self, step: Step, cause: Cause, end: _End) -> Failure:
        summary = f"{step.title} failed"
        if end.status is not None:
            self.log.heading(f"exit status {end.status}")
            summary = f"{step.title} exited with status {end.status}"
        if end.full_disk:
            self.log.heading(end.full_disk)
            summary += f", and {end.full_disk}"
        return Failure(cause, summary, step.command, end.status, tail(end.output))

    def _follow(self, step: Step, command: str, cause: Cause, caller: Caller) -> _End:
        words = (self.digest, step.key, self.attempt, str(self._offset), self.environment, command)
        end = _End()
        try:
            with contextlib.closing(caller.follow("step", *words, silence=_HEARTBEAT_PATIENCE)) as replies:
                for kind, *fields in replies:
                    if kind == "output":
                        size, age, silence = map(int, fields[:3])
                        data = self._masked(decode(fields[3]), size)
                        end.output = (end.output + data)[-_TAIL_BYTES:]
                        self._show(data, end.output, silence)
                        self._enforce_timeout(step, cause, age, end.output)
                    elif kind == "full":
                        end.full_disk = f"{fields[0]} cannot be written: {fields[1]}"
                    elif kind == "exit":
                        self.log.write(self._stream.flush())
                        end.status, end.output = int(fields[0]), self._last_output(*map(decode, fields[1:]))
        except CallFailed:
            if not end.full_disk:
                raise
        return end

    def _masked(self, data: bytes, size: int) -> bytes:
        """Of much output at once, the node sends only the end."""
        if size - len(data) != self._offset:
            self._stream, data = MaskedStream(), without_cut_secret(data)
        self._offset = size
        return self._stream.feed(data)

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

    def _enforce_timeout(self, step: Step, cause: Cause, age: int, recent: bytes) -> None:
        minutes = self.minutes or self.session.spec.settings.command_timeout_minutes
        if minutes is not None and age > minutes * 60:
            self.session.call("stop_step")
            summary = f"{step.title} was stopped after {minutes:g} min (`rayfleet.command_timeout_minutes`)"
            raise NodeError(Failure(cause, summary, step.command, output=tail(recent)))


def tail(output: bytes, lines: int = _TAIL_LINES) -> str:
    return "\n".join(plain_text(output.decode(errors="replace")).rstrip().splitlines()[-lines:])

"""Keeps one program running: restarts it when it dies or stops sending heartbeats."""

import contextlib
import logging
import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence

from procs.child import describe_exit

GIVE_UP = 78  # The program's way to say that starting it again cannot help (EX_CONFIG).
_PIPE_VARIABLE = "PROCS_HEARTBEAT_FD"
_BEAT_SECONDS = 0.5
_STABLE_SECONDS = 10.0
_LONGEST_BACKOFF_SECONDS = 4.0

log = logging.getLogger(__name__)


class Pulse:
    """The supervised program's end of the heartbeat pipe."""

    def __init__(self) -> None:
        number = os.environ.pop(_PIPE_VARIABLE, None)
        self._pipe = int(number) if number else None
        self._beat_at = -_BEAT_SECONDS
        if self._pipe is not None:
            os.set_inheritable(self._pipe, False)
            os.set_blocking(self._pipe, False)

    def beat(self) -> bool:
        """False once the supervisor is gone. It may be called often, as it wakes that only now and then."""
        try:
            if self._pipe is not None and time.monotonic() - self._beat_at >= _BEAT_SECONDS:
                with contextlib.suppress(BlockingIOError):
                    os.write(self._pipe, b".")
                self._beat_at = time.monotonic()
        except BrokenPipeError:
            return False
        return True


class Supervisor:
    def __init__(self, command: Sequence[str], silence: float = 60.0) -> None:
        self._command, self._silence = command, silence
        self._stopping = False
        self._process: subprocess.Popen[bytes] | None = None

    def run(self) -> int:
        """Returns on SIGTERM or SIGINT, or when the program exits with 0 or GIVE_UP."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        backoff = 0.1
        while not self._stopping:
            started_at = time.monotonic()
            status = self._run_once()
            if status in (0, GIVE_UP):
                return status
            if not self._stopping:
                if time.monotonic() - started_at > _STABLE_SECONDS:
                    backoff = 0.1
                log.warning("the supervised process %s; restarting it", describe_exit(status))
                time.sleep(backoff)
                backoff = min(backoff * 2, _LONGEST_BACKOFF_SECONDS)
        return 0

    def _stop(self, *_: object) -> None:
        self._stopping = True
        if self._process:
            self._process.terminate()  # Its end cuts short the wait for a heartbeat.

    def _run_once(self) -> int:
        reading, writing = os.pipe()
        environment = {**os.environ, _PIPE_VARIABLE: str(writing)}
        with open(reading, "rb", buffering=0) as beats:
            try:
                process = self._process = subprocess.Popen(self._command, env=environment, pass_fds=[writing])
            finally:
                os.close(writing)
            heard_at = time.monotonic()
            while process.poll() is None and not self._stopping:
                if select.select([beats], [], [], min(self._silence / 5, 2))[0]:
                    if not beats.read(4096):
                        break
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > self._silence:
                    log.warning("the supervised process was silent for %g s", self._silence)
                    process.kill()
            if self._stopping:
                process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()
            return process.wait()

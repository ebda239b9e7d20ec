"""The pool's handle on one worker process and its private pair of queues."""

import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable

from procs.messages import Jobs, Order, Report, Reports, Share, only_read, only_write
from procs.worker import serve

_SPAWN = multiprocessing.get_context("spawn")
# After a killed owner, Python's tracker removes the queues' semaphores and calls them leaked. It reads these.
sys.warnoptions.append("ignore:resource_tracker:UserWarning")


def describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


class Child:
    """Each queue has a thread of its own, so a full pipe or half a message blocks nobody else.

    `deliver` gets every complete report, and then None once the process can send no more.
    """

    def __init__(
        self,
        factory: str,
        arguments: tuple[object, ...],
        heartbeat_every: float,
        deliver: Callable[["Child", Report | None], None],
    ) -> None:
        jobs: Jobs = _SPAWN.SimpleQueue()
        reports: Reports = _SPAWN.SimpleQueue()
        self._process = _SPAWN.Process(
            target=serve, args=(factory, arguments, jobs, reports, heartbeat_every), daemon=True
        )
        self._process.start()
        only_write(jobs)
        only_read(reports)
        self.pid = self._process.pid or 0
        self.started_at = time.monotonic()
        self.heard_at: float | None = None
        self.killed_because: str | None = None
        self.shares: dict[str, Share] = {}  # Those that it has.
        self._outbox: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        threading.Thread(target=self._write, args=(jobs,), daemon=True).start()
        threading.Thread(target=self._read, args=(reports, deliver), daemon=True).start()

    def send(self, message: Order) -> None:
        self._outbox.put(message)

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def kill(self, because: str | None = None) -> None:
        self.killed_because = self.killed_because or because
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()  # It may not have made its group yet.

    def reap(self) -> str:
        """End the process and its children, and say how it ended."""
        self._process.join(0.2)  # Its pipe closes a moment before its exit status is there.
        self.kill()
        self._process.join(5)
        self._outbox.put(None)
        return self.killed_because or describe_exit(self._process.exitcode)

    def _write(self, jobs: Jobs) -> None:
        with contextlib.closing(jobs), contextlib.suppress(BrokenPipeError):
            while (message := self._outbox.get()) is not None:
                jobs.put(message)

    def _read(self, reports: Reports, deliver: Callable[["Child", Report | None], None]) -> None:
        with contextlib.closing(reports), contextlib.suppress(EOFError, OSError):
            while True:
                message = reports.get()
                self.heard_at = time.monotonic()
                if isinstance(message, Report):
                    deliver(self, message)
        deliver(self, None)

"""The inside of a worker process: a thread per job, since jobs mostly wait."""

import faulthandler
import itertools
import os
import pickle
import pkgutil
import signal
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from procs.memory import give_back_memory, set_imports_aside, tune_memory
from procs.messages import SHARES, Cancel, Jobs, Order, Report, Reports, Run, Share, only_read, only_write

_JOBS_BETWEEN_COLLECTIONS = 100  # Python counts objects, so a few large cycles would wait for hours.


class Cancelled(BaseException):
    """Unwinds a job that nobody waits for. Not an Exception, so that no handler swallows it."""


class JobContext:
    """A job's line to its owner: progress goes out, cancellation comes in."""

    def __init__(self, report: Callable[[object], None] = lambda _: None) -> None:
        self.report = report
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def sleep(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise Cancelled

    def raise_if_cancelled(self) -> None:
        self.sleep(0)


Handler = Callable[[Any, JobContext], object]


def serve(
    factory: str, arguments: tuple[object, ...], jobs: Jobs, reports: Reports, heartbeat_every: float
) -> NoReturn:
    os.setpgid(0, 0)
    faulthandler.enable()
    tune_memory()
    only_read(jobs)
    only_write(reports)
    worker = _Worker(reports)
    threading.Thread(target=worker.beat, args=(heartbeat_every,), daemon=True).start()
    handler: Handler = pkgutil.resolve_name(factory)(*arguments)
    set_imports_aside()
    while True:
        try:
            message = jobs.get()
        except (EOFError, OSError):
            _exit_with_children()
        worker.accept(message, handler)


class _Worker:
    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self._running: dict[int, JobContext] = {}
        self._shares: dict[str, Share] = {}
        self._finished = itertools.count(1)

    def beat(self, every: float) -> None:
        while True:
            self._send(None)
            time.sleep(every)

    def accept(self, message: Order, handler: Handler) -> None:
        if isinstance(message, Share):
            self._shares = self._shares | {message.key: message}
            return
        attempt = message.attempt
        if isinstance(message, Cancel):
            if context := self._running.get(attempt):
                context.cancel()
            return
        context = JobContext(lambda value: self._send(Report(attempt, "progress", pickle.dumps(value))))
        self._running[attempt] = context
        threading.Thread(
            target=self._run, args=(message, self._shares, handler, context), daemon=True
        ).start()

    def _run(self, message: Run, shares: dict[str, Share], handler: Handler, context: JobContext) -> None:
        SHARES.set(shares)
        try:
            value = handler(pickle.loads(message.job), context)
            report = Report(message.attempt, "done", pickle.dumps(value))
        except BaseException:  # noqa: BLE001 - the traceback is the job's result
            report = Report(message.attempt, "raised", pickle.dumps(traceback.format_exc()))
        del self._running[message.attempt]
        self._send(report)
        if next(self._finished) % _JOBS_BETWEEN_COLLECTIONS == 0:
            give_back_memory()

    def _send(self, message: Report | None) -> None:
        try:
            self._reports.put(message)
        except OSError:
            _exit_with_children()


def _exit_with_children() -> NoReturn:
    """The owner is gone. Whatever this process does now, its successor cannot know of."""
    os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)

"""Hands out jobs, and routes each result back to whoever asked."""

import itertools
import logging
from collections.abc import Callable
from typing import Protocol

from orchestrator.model.failures import Cause, Failure
from orchestrator.model.jobs import Job, OnNode, ProviderJob, ProviderReply
from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.model.report import Notice
from procs.messages import Done, Failed, Progress

log = logging.getLogger(__name__)

_CALL_SECONDS = 300.0

Listener = Callable[[object, float], None]


class Executor(Protocol):
    def submit(self, job_id: str, job: Job, key: str | None, timeout: float | None) -> None: ...
    def cancel(self, job_id: str, /) -> None: ...
    def forget(self, key: str, /) -> None: ...
    def announce(self, notice: Notice, /) -> None: ...


class Dispatcher:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.forget, self.announce = executor.forget, executor.announce
        self._ids = map(str, itertools.count(1))
        self._listeners: dict[str, tuple[Listener, Listener | None]] = {}

    def send(
        self, job: Job, timeout: float | None, on_result: Listener, on_progress: Listener | None = None
    ) -> str:
        job_id = next(self._ids)
        self._listeners[job_id] = on_result, on_progress
        self._executor.submit(job_id, job, job.host.id if isinstance(job, OnNode) else None, timeout)
        return job_id

    def ask(self, job: ProviderJob, on_reply: Callable[[ProviderReply, float], None]) -> None:
        def on_result(result: object, now: float) -> None:
            if isinstance(result, Failure):
                result = ProviderReply(error=ProviderError(Refusal.RETRY, result.summary))
            assert isinstance(result, ProviderReply)
            on_reply(result, now)

        self.send(job, _CALL_SECONDS, on_result)

    def cancel(self, job_id: str) -> None:
        if self._listeners.pop(job_id, None):
            self._executor.cancel(job_id)

    def deliver(self, event: Progress | Done | Failed, now: float) -> None:
        if event.job_id not in self._listeners:
            return  # It was cancelled while its report was on the way.
        on_result, on_progress = self._listeners[event.job_id]
        if isinstance(event, Progress):
            if on_progress:
                on_progress(event.value, now)
            return
        del self._listeners[event.job_id]
        if isinstance(event, Failed):  # It raised, ran out of time or kept losing its process.
            log.error("a job failed: %s", event.detail)
            last_line = event.detail.strip().splitlines()[-1]
            on_result(Failure(Cause.INTERNAL, f"rayfleet's job failed: {last_line}"), now)
        else:
            on_result(event.value, now)

"""A worker process's cloud clients between calls. Each takes megabytes, so spare ones go after a while."""

import threading
from dataclasses import dataclass

from orchestrator.providers.contract import Client

_MOST = 3
_SPARE_SECONDS = 20.0


@dataclass(frozen=True)
class _Idle:
    deployment_id: str
    client: Client
    since: float


class IdleClients:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Idle] = []

    def take(self, deployment_id: str) -> Client | None:
        """The one that was used last, so that the others can grow old."""
        with self._lock:
            self._idle = [each for each in self._idle if each.deployment_id == deployment_id]
            return self._idle.pop().client if self._idle else None

    def put(self, deployment_id: str, client: Client, now: float) -> None:
        with self._lock:
            self._idle = [*self._idle, _Idle(deployment_id, client, now)][-_MOST:]

    def drop_spares(self, now: float) -> bool:
        """Whether there were any. The last client stays, for the next listing."""
        with self._lock:
            before = self._idle
            self._idle = [each for each in before[:-1] if now - each.since < _SPARE_SECONDS] + before[-1:]
            return len(self._idle) < len(before)

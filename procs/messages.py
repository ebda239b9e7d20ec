"""What crosses a worker process's queues, and what the pool tells its owner."""

import pickle
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.queues import SimpleQueue
from typing import Literal


@dataclass(frozen=True)
class Run:
    attempt: int
    job: bytes  # Pickled apart, so that a job which cannot be loaded fails alone.


@dataclass(frozen=True, eq=False)
class Share:
    """For the jobs that follow it."""

    key: str
    pickled: bytes

    @cached_property
    def value(self) -> object:
        return pickle.loads(self.pickled)


SHARES: ContextVar[Mapping[str, Share]] = ContextVar("shares")  # Those of the job that is being loaded.


@dataclass(frozen=True)
class Shared:
    """Stands in a job for what was shared under this key when the job was submitted."""

    key: str

    def __reduce__(self) -> tuple[object, ...]:
        return _shared_value, (self.key,)


def _shared_value(key: str) -> object:
    return SHARES.get()[key].value


@dataclass(frozen=True)
class Cancel:
    attempt: int


@dataclass(frozen=True)
class Report:
    attempt: int
    kind: Literal["progress", "done", "raised"]
    value: bytes


Order = Run | Cancel | Share
Jobs = SimpleQueue[Order]
Reports = SimpleQueue[Report | None]  # None is a heartbeat.


@dataclass(frozen=True)
class Progress:
    job_id: str
    value: object


@dataclass(frozen=True)
class Done:
    job_id: str
    value: object


@dataclass(frozen=True)
class Failed:
    job_id: str
    cause: Literal["raised", "deadline", "lost"]
    detail: str


@dataclass(frozen=True)
class ProcessLost:
    pid: int
    detail: str
    jobs: int


Event = Progress | Done | Failed | ProcessLost


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    jobs: int
    restarts: int


def only_read(queue: Jobs | Reports) -> None:
    """Every holder has both ends of the pipe, which would hide a peer's death. No public call closes one."""
    queue._writer.close()  # type: ignore[union-attr]


def only_write(queue: Jobs | Reports) -> None:
    queue._reader.close()  # type: ignore[union-attr]

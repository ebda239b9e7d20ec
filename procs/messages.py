"""What crosses a worker process's queues, and what the pool tells its owner."""

from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue
from typing import Literal


@dataclass(frozen=True)
class Run:
    attempt: int
    job: bytes  # Pickled apart, so that a job which cannot be loaded fails alone.


@dataclass(frozen=True)
class Cancel:
    attempt: int


@dataclass(frozen=True)
class Report:
    attempt: int
    kind: Literal["progress", "done", "raised"]
    value: bytes


Jobs = SimpleQueue[Run | Cancel]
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

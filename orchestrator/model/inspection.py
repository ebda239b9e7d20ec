"""What can be seen on a node: its own record, its sockets and its Ray processes."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

Moves = Mapping[str, int]  # A `ray start` flag, and the port that stands in for its literal value.
Owner = Literal["node", "unmarked", "other"]  # Who started a Ray process: this node, nobody we know, another.


@dataclass(frozen=True)
class StartRecord:
    digest: str
    token: str
    state: Literal["running", "done", "failed"]
    moves: Moves
    notes: tuple[str, ...] = ()

    def json(self) -> str:
        return json.dumps(asdict(self))


@dataclass(frozen=True)
class Record:
    prepared: bool
    start: StartRecord | None = None  # Only one made since this boot and this setup.
    seen: "Inspection | None" = field(default=None, compare=False)  # As its last step ended.


@dataclass(frozen=True)
class Socket:
    port: int
    listening: bool
    user: str
    pid: int | None = None  # Only root can see whose sockets other users' are.
    command: str = ""
    pid_is_guess: bool = False


@dataclass(frozen=True)
class Inspection:
    sockets: tuple[Socket, ...]
    ray_processes: Mapping[int, Owner]
    cpus: int


@dataclass(frozen=True)
class Versions:
    ray: str
    python: str | None = None

    def is_before(self, release: tuple[int, int]) -> bool:
        match = re.match(r"(\d+)\.(\d+)", self.ray)
        return match is not None and (int(match[1]), int(match[2])) < release


@dataclass(frozen=True)
class ProcessUse:
    pid: int
    command: str
    cpu_seconds: float  # Since it began, with that of its finished children.
    uses_gpu: bool = False


@dataclass(frozen=True)
class Sample:
    uptime: float
    processes: Mapping[str, ProcessUse]  # By PID and start time, as PIDs are used again.
    gpu_percent: int = 0
    has_raylet: bool = False


@dataclass(frozen=True)
class Use:
    """All on a node that may keep a cluster up."""

    sample: Sample
    people: tuple[str, ...] = ()  # Their logins, and what runs in their terminals.
    last_visit: str = ""  # It changes with each.


@dataclass(frozen=True)
class Activity:
    """What the last two samples of a node showed."""

    at: float
    sample: Sample | None
    holder: str | None = None
    held_since: float | None = None
    is_quiet: bool = False
    is_blind: bool = False  # The node is out of reach.
    was_busy: bool = False  # When it could last be measured.

"""A node's trouble, as a value."""

import enum
from dataclasses import dataclass

from orchestrator.model.masking import masked
from orchestrator.model.text import one_line


class Cause(enum.Enum):
    UNREACHABLE = "unreachable"
    ACCESS = "access"
    SETUP = "setup"
    PORT = "port"
    VERSION = "version"
    START = "start"
    RAY = "ray"
    INTERNAL = "internal"


@dataclass(frozen=True)
class Failure:
    cause: Cause
    summary: str  # Never names the node, so that identical failures can be shown once.
    command: str | None = None
    exit_status: int | None = None
    output: str = ""

    def __post_init__(self) -> None:
        for name in ("summary", "command", "output"):
            if text := getattr(self, name):
                object.__setattr__(self, name, masked(text))

    @property
    def text(self) -> str:
        """With the whole command, and its output."""
        lines = [self.summary, *(f"  $ {line}" for line in (self.command or "").strip().splitlines())]
        return "\n".join(lines + [f"  | {line}" for line in self.output.splitlines()])

    def __str__(self) -> str:
        return f"{self.summary}: {one_line(self.command)}" if self.command else self.summary


class HostError(Exception):
    """Something could not be done on a host. The message says why, and does not name the host."""


class NodeError(HostError):
    """Carries a Failure to the top of a job, where it becomes the result."""

    def __init__(self, failure: Failure, node: str | None = None) -> None:
        super().__init__(failure.summary)
        self.failure, self.node = failure, node

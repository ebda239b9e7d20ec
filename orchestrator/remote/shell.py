"""The little that is needed of a way to run commands on a machine."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.model.failures import HostError
from orchestrator.remote.library import Loaded

Sink = Callable[[bytes], object]


class ConnectionLost(HostError):
    """The machine cannot be reached just now. Trying again may work."""


class Silent(ConnectionLost):
    """Either the line is dead, or what runs at its end hangs."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"the node was silent for {seconds:.0f} s")
        self.seconds = seconds


class AccessDenied(HostError):
    def __init__(self, message: str, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass  # A new cloud machine answers before its key is installed.


class Stream(Protocol):
    """A command's input, and its output and errors together. Sockets and SSH channels both fit."""

    def send(self, data: bytes, /) -> int: ...
    def sendall(self, data: bytes, /) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def shutdown(self, how: int, /) -> None: ...
    def close(self) -> None: ...


class Process(Protocol):
    """A command's three streams, apart. An SSH channel fits."""

    def recv(self, size: int, /) -> bytes: ...
    def recv_stderr(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def shutdown_write(self) -> None: ...
    def recv_exit_status(self) -> int: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class SharedStream:
    """To a shell that takes one call after another, and keeps the functions that it is sent."""

    stream: Stream
    token: str
    loaded: Loaded = field(default_factory=Loaded)


class Shell(Protocol):
    is_local: bool
    host_key: str | None
    idle_streams: list[SharedStream]  # Between two calls. They end with the connection.

    def open(self, command: str) -> Stream: ...

    def interact(self, command: str) -> int:
        """Run on this process's terminal, and return the exit status."""

    def start(self, command: str) -> Process: ...

    def dial(self, host: str, port: int) -> Stream:
        """A TCP connection that the machine makes. Raises ConnectionLost."""

    def close(self) -> None: ...


def encoded(script: str) -> str:
    """A command that runs it, and passes through any login shell unharmed."""
    text = base64.b64encode(script.encode(errors="surrogateescape")).decode()
    return f"""bash --norc -c 'eval "$(echo {text} | base64 -d)"'"""

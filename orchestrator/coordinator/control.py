"""The control socket. Its threads only carry requests to the loop, and replies back."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.coordinator.relay import short_path
from orchestrator.model.control import Changes, Request, Status, Synced
from orchestrator.model.work import Named

_LONGEST_REQUEST = 2**25
_REQUEST: TypeAdapter[Request] = TypeAdapter(Request)


@dataclass(frozen=True)
class Call:
    request: Request
    named: Named | None = None
    reply: "Future[Status | Changes | Synced]" = field(default_factory=Future)


Post = Callable[[Request], Call]


def listen(path: Path, post: Post) -> None:
    """The caller holds the coordinator's lock, so a socket that is there is a dead one's."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with short_path(path) as name:
        listener.bind(name)
    path.chmod(0o600)
    listener.listen()
    threading.Thread(target=_accept, args=(listener, post), daemon=True).start()


def _accept(listener: socket.socket, post: Post) -> None:
    while True:
        with contextlib.suppress(OSError):
            threading.Thread(target=_talk, args=(listener.accept()[0], post), daemon=True).start()


def _talk(connection: socket.socket, post: Post) -> None:
    with contextlib.suppress(OSError), connection, connection.makefile("rb") as lines:
        while line := lines.readline(_LONGEST_REQUEST):
            try:
                call = post(_REQUEST.validate_python(json.loads(line)))
                reply = {"ok": True, **call.reply.result().model_dump(mode="json")}
            except Exception as error:  # noqa: BLE001 - the client is told
                reply = {"ok": False, "error": f"{type(error).__name__}: {error}"}
            connection.sendall(json.dumps(reply).encode() + b"\n")

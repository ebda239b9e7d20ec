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
from orchestrator.model.control import Changes, NodeRow, Request, Status, Synced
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
    writer = ReplyWriter()
    with contextlib.suppress(OSError), connection, connection.makefile("rb") as lines:
        while line := lines.readline(_LONGEST_REQUEST):
            try:
                reply = writer.text(post(_REQUEST.validate_python(json.loads(line))).reply.result())
            except Exception as error:  # noqa: BLE001 - the client is told
                reply = json.dumps({"ok": False, "error": f"{type(error).__name__}: {error}"})
            connection.sendall(reply.encode() + b"\n")


class ReplyWriter:
    """An `up` asks again and again, and most nodes' rows are then those of the last reply."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[NodeRow, str]] = {}

    def text(self, reply: Status | Changes | Synced) -> str:
        text = json.dumps({"ok": True, **reply.model_dump(mode="json", exclude={"nodes"})})
        if not isinstance(reply, Status):
            return text
        rows = [self._written(row) for row in reply.nodes]
        self._rows = {each[0].id: each for each in rows}
        return f'{text[:-1]}, "nodes": [{", ".join(written for _, written in rows)}]}}'

    def _written(self, row: NodeRow) -> tuple[NodeRow, str]:
        earlier = self._rows.get(row.id)
        return earlier if earlier and earlier[0] is row else (row, json.dumps(row.model_dump(mode="json")))

"""Gathers calls that need no reply, so that they cost one round trip together."""

import base64
import contextlib
import shlex
from collections.abc import Iterator

from orchestrator.remote.session import Session

_PUT = 'printf %s "$1" | base64 -d | put "${@:2}"'


class HeldCalls:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._held: list[str] | None = None

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """They keep their order and end at the first failure. None is made if the block raises."""
        self._held = []
        try:
            yield
            self.flush()
        finally:
            self._held = None

    def run(self, text: str, *arguments: object) -> None:
        if self._held is None:
            self._session.script(text, *arguments)
        else:
            self._held.append(f"(part() {{\n{text}\n}}; part {shlex.join(map(str, arguments))})")

    def write(self, path: object, content: bytes, mode: str = "600") -> None:
        if self._held is None:
            self._session.put(path, content, mode)
        else:
            self.run(_PUT, base64.b64encode(content).decode(), path, mode, len(content))

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, []
            self._session.script(" &&\n".join(held))

"""Requests and replies on one stream, with data in both directions."""

import contextlib
import gzip
import os
import secrets
import time
from collections.abc import Iterable, Iterator

from orchestrator.content.meter import Meter
from orchestrator.model.text import plain_text
from orchestrator.remote.calls import (
    SIGN_OF_LIFE,
    SILENCE_SECONDS,
    Caller,
    CallFailed,
    Reply,
    decode,
    raise_if_refused,
)
from orchestrator.remote.library import Loaded
from orchestrator.remote.shell import ConnectionLost, Silent

_SEND_BYTES = 1 << 16
_SCRIPT_LINE_BYTES = 1 << 16


class Duplex:
    """It gives up only when the other end neither takes data nor shows a sign of life."""

    def __init__(self, caller: Caller, call: str, meter: Meter | None = None) -> None:
        self._stream, self._caller, self.meter = caller.open(call), caller, meter or Meter()
        self._buffer, self._searched = bytearray(), 0
        self._heard_at, self._has_ended = time.monotonic(), False
        self._stream.settimeout(0.5)

    def close(self) -> None:
        self._stream.close()

    def send(self, data: bytes) -> None:
        """Raises what the other end has to say, if it has ended."""
        sent, self._heard_at = 0, time.monotonic()
        while sent < len(data):
            self._on_wait()
            try:
                taken = 0 if self._has_ended else self._stream.send(data[sent : sent + _SEND_BYTES])
            except TimeoutError:
                self._listen()
                continue
            except (OSError, EOFError):
                taken = 0
            while not taken:
                list(self.replies())
            sent, self._heard_at = sent + taken, time.monotonic()

    def replies(self) -> Iterator[Reply]:
        """Those of one request."""
        printed, self._heard_at = "", time.monotonic()
        while (line := self._line()) is not None:
            reply = line.split("\t")[1:]
            if not line.startswith("@rf\t"):
                printed = f"{printed}\n{line}"[-2000:] if line else printed
            elif reply[0] == "begin":
                printed = ""  # What came before is the start-up files' chatter.
            elif reply == ["end", "0"]:
                return
            elif reply[0] == "end":
                raise CallFailed(plain_text(printed).strip() or "a step of the transfer was killed")
            elif reply[0] != "alive":
                raise_if_refused(reply)
                yield reply
        raise ConnectionLost(
            f"the connection was lost in mid-transfer. {plain_text(printed).strip()}".strip(". ")
        )

    def raw(self, size: int) -> bytes:
        """What follows a reply that announces it."""
        while len(self._buffer) < size:
            if self._has_ended:
                raise ConnectionLost("the connection was lost in mid-transfer")
            self._listen()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _on_wait(self) -> None:
        self._caller.on_wait()
        self.meter.add()

    def _line(self) -> str | None:
        while (end := self._buffer.find(b"\n", self._searched)) < 0:
            if self._has_ended:
                return None
            self._searched = len(self._buffer)
            self._listen()
        self._searched = 0
        return self.raw(end + 1)[:-1].replace(SIGN_OF_LIFE, b"").decode(errors="replace")

    def _listen(self) -> None:
        self._on_wait()
        try:
            data = self._stream.recv(1 << 20)
        except TimeoutError:
            if time.monotonic() - self._heard_at > SILENCE_SECONDS:
                raise Silent(SILENCE_SECONDS) from None
            return
        except OSError:
            data = b""
        self._buffer += data
        self._heard_at, self._has_ended = time.monotonic(), not data


class Exchange(Duplex):
    """With `serve_requests` of folders.sh, which ends at the first request that fails."""

    def __init__(self, caller: Caller, meter: Meter | None = None, is_quiet: bool = False) -> None:
        self._token, self._unanswered = secrets.token_hex(8), 0
        self._loaded = Loaded()
        super().__init__(caller, f"serve_requests {self._token} {'quietly' * is_quiet}", meter)

    @classmethod
    def on(
        cls, caller: Caller, meter: Meter | None = None, is_quiet: bool = False
    ) -> "contextlib.closing[Exchange]":
        return contextlib.closing(cls(caller, meter, is_quiet))

    def tell(self, request: str, *data: bytes) -> None:
        """Without waiting: a failure shows at a later request."""
        text = self._loaded.message(request, self._token)
        self._unanswered += 1
        for part in (text, *data) if sum(map(len, data)) > _SEND_BYTES else (b"".join((text, *data)),):
            self.send(part)

    def follow(self, request: str, *data: bytes) -> Iterator[Reply]:
        self.tell(request, *data)
        while self._unanswered:
            self._unanswered -= 1
            yield from self.replies()

    def ask(self, request: str, *data: bytes) -> list[Reply]:
        return list(self.follow(request, *data))

    def about(self, names: Iterable[str], request: str) -> list[Reply]:
        """The request gets the names as its input."""
        data = zipped_list(names)
        return self.ask(f"unzipped {len(data)} | {request}", data)

    def run(self, lines: Iterable[str], functions: str = "") -> Iterator[Reply]:
        """A long script, which begins only once all of it is there. It ends at the first line that fails."""
        data = gzip.compress(os.fsencode("".join(f"{line} || return\n" for line in lines)), 1)
        return self.follow(f": {functions}; run_script {len(data)}", data)


def zipped_list(names: Iterable[str]) -> bytes:
    return gzip.compress(b"".join(sorted(os.fsencode(name) + b"\0" for name in names)), 1)


def data_in(replies: Iterable[Reply], kind: str) -> bytes:
    return b"".join(decode(reply[1]) for reply in replies if reply[0] == kind)


def list_in(replies: Iterable[Reply], kind: str) -> list[str]:
    return os.fsdecode(data_in(replies, kind)).split("\0")[:-1]


def in_lines(command: str, words: Iterable[str], ending: str = "") -> Iterator[str]:
    """As xargs would, with words that are quoted already."""
    line: list[str] = []
    size = 0
    for word in words:
        line.append(word)
        if (size := size + len(word)) > _SCRIPT_LINE_BYTES:
            yield f"{command} {' '.join(line)}{ending}"
            line, size = [], 0
    if line:
        yield f"{command} {' '.join(line)}{ending}"

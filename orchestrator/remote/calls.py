"""Calls the functions of our shell library through a shell, and reads their replies."""

import base64
import contextlib
import io
import re
import secrets
import shlex
import socket
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import IO

from orchestrator.config.spec import ClusterSpec, Container
from orchestrator.model.failures import Cause, Failure, HostError, NodeError
from orchestrator.model.machines import Host
from orchestrator.model.text import digest, plain_text, slug
from orchestrator.remote.library import READ, Loaded
from orchestrator.remote.shell import ConnectionLost, SharedStream, Shell, Silent, Stream

Reply = list[str]
Data = IO[bytes] | None  # For a function's standard input.
SILENCE_SECONDS = 60.0
SIGN_OF_LIFE = b"\6"  # Another process on the node sends it, so it may land inside a reply.

# The script comes on standard input. That suits any login shell, and keeps users' commands out of
# command lines, where `ray stop` and other users would find them.
_READ_SCRIPT = f'{READ} && eval "$script"'
_ONE_CALL = f"bash --norc -c '{_READ_SCRIPT}' rayfleet-call"
# A new SSH session costs more than most calls do, so those on a host share one.
_MANY_CALLS = f"""bash --norc -c 'set -- TOKEN; while {READ}; do eval "$script"; done' rayfleet-call"""
# As sh, zsh, fish and csh say it.
_NO_BASH = re.compile(r"(\bbash: (command )?not found\.?|(not found|Unknown command): bash)$", re.I | re.M)


class CallFailed(HostError):
    """The function ran, and failed. The message is what it printed."""


class NoContainer(CallFailed):
    """The call was for the node's container, which does not run."""


def decode(field: str) -> bytes:
    return base64.b64decode(field)


def raise_if_refused(reply: Reply) -> None:
    if reply[0] == "no-container":
        raise NoContainer("its container is gone")
    if reply[0] == "no-programs":
        raise NodeError(Failure(Cause.SETUP, lacking(reply[1] or "the host", reply[2:])))


def lacking(who: str, programs: Sequence[str]) -> str:
    named = ", ".join(f"`{program}`" for program in programs)
    hint = " (it comes with util-linux)" if set(programs) <= {"flock", "setsid"} else ""
    return f"{who} lacks {named}, which rayfleet needs{hint}"


def preamble(spec: ClusterSpec, host: Host, is_read_only: bool) -> str:
    """What every call begins with."""
    # A sandbox's worker nodes keep all in their own homes, which go with them.
    folder = spec.settings.state_dir if host.is_head or not spec.traits.shares_our_machine else None
    node = slug(spec.name), slug(host.id), digest(spec.name, host.id), "head" * host.is_head
    return shlex.join(["find_folders" if is_read_only else "init", *node, folder or ""])


class Caller:
    """With a `container`, the calls are made inside it."""

    def __init__(
        self, shell: Shell, init: str, on_wait: Callable[[], None], container: Container | None
    ) -> None:
        self.shell, self._init, self.on_wait, self.container = shell, init, on_wait, container

    def follow(
        self, *words: str, data: Data = None, silence: float = SILENCE_SECONDS
    ) -> Generator[Reply, None, None]:
        return self.follow_script(shlex.join(words), data, lambda: silence)

    def follow_script(
        self, script: str, data: Data = None, silence: Callable[[], float] = lambda: SILENCE_SECONDS
    ) -> Generator[Reply, None, None]:
        """It runs in a subshell, which it may `exit`."""
        if data:
            call = f"head -c {data.seek(0, io.SEEK_END)} | ({script}\n); reply end $?"
        else:
            call = f"({script}\n) </dev/null; reply end $?"
        shared = None if self.container else self._shared_stream()
        stream = shared.stream if shared else self.open(call)
        with contextlib.ExitStack() as stack:
            stack.callback(stream.close)
            if shared:
                _given(stream, shared.loaded.message(self._after_init(call), shared.token))
            self._send(stream, data)
            if not shared:
                with contextlib.suppress(OSError, EOFError):  # An engine's client waits for that.
                    stream.shutdown(socket.SHUT_WR)
            status, printed = yield from _replies(_lines(stream, silence, self.on_wait))
            if shared and status == "0" and not self.shell.is_local:
                stack.pop_all()
                self.shell.idle_streams.append(shared)
        if status != "0":
            raise CallFailed(printed or f"{script.split()[0]} exited with status {status}")

    def converse(self, *words: str) -> "Conversation":
        """Hand the stream over to a program that talks in lines."""
        return Conversation(self.open(f"exec {shlex.join(words)}"))

    def hold(self, *words: str) -> "Conversation":
        """For a function that ends, or says one line of JSON and stays until the stream is closed."""
        held = Conversation(self.open(shlex.join(words)))
        held.ask("", SILENCE_SECONDS)
        return held

    def open(self, call: str) -> Stream:
        """A stream of its own, whose input is the call's."""
        message = Loaded().message(self._after_init(call))
        if self.container:
            enter = shlex.join(["enter_container", self.container.engine, self.container.name, _READ_SCRIPT])
            message = Loaded().message(self._after_init(f"{enter} || reply end 1")) + message
        return _given(self.shell.open(_ONE_CALL), message)

    def _shared_stream(self) -> SharedStream:
        try:
            return self.shell.idle_streams.pop()
        except IndexError:
            token = f"{secrets.token_hex(8)}-"
            return SharedStream(self.shell.open(_MANY_CALLS.replace("TOKEN", token)), token)

    def _after_init(self, call: str) -> str:
        return f"reply begin; {self._init} || {{ reply end 1; exit; }}\n{call}"

    def _send(self, stream: Stream, data: Data) -> None:
        if data:
            data.seek(0)
        while data and (chunk := data.read(1 << 18)):
            self.on_wait()
            try:
                stream.sendall(chunk)
            except TimeoutError as error:
                raise ConnectionLost("the node stopped taking data") from error
            except (OSError, EOFError):
                return


def _given(stream: Stream, message: bytes) -> Stream:
    stream.settimeout(SILENCE_SECONDS)
    with contextlib.suppress(OSError, EOFError):  # Reading then tells what happened.
        stream.sendall(message)
    return stream


def _replies(lines: Iterator[str]) -> Generator[Reply, None, tuple[str, str]]:
    """Returns the call's exit status, and the end of what else it printed."""
    printed = ""
    for line in lines:
        if not line.startswith("@rf\t"):
            printed = f"{printed}\n{line}"[-2000:] if line else printed
        elif (reply := line.split("\t")[1:])[0] == "begin":
            printed = ""  # What came before is the start-up files' chatter.
        elif reply[0] == "end":
            return reply[1], plain_text(printed).strip()
        elif reply[0] != "alive":
            raise_if_refused(reply)
            yield reply
    if _NO_BASH.search(printed):
        raise_if_refused(["no-programs", "", "bash"])
    raise ConnectionLost(f"the connection closed early. {plain_text(printed).strip()}".strip(". "))


def _lines(stream: Stream, silence: Callable[[], float], on_wait: Callable[[], None]) -> Iterator[str]:
    stream.settimeout(0.5)
    pending = bytearray()
    heard_at = time.monotonic()
    while True:
        on_wait()
        try:
            chunk = stream.recv(1 << 18)
        except TimeoutError:
            if time.monotonic() - heard_at > silence():
                raise Silent(silence()) from None
            continue
        except OSError:
            return
        if not chunk:
            return
        pending += chunk.replace(SIGN_OF_LIFE, b"")
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)
        heard_at = time.monotonic()


class Conversation:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def ask(self, request: str, silence: float) -> str | None:
        """The next line of JSON, or None if the program has ended."""
        with contextlib.suppress(OSError, EOFError):
            self._stream.sendall(f"{request}\n".encode())
        lines = _lines(self._stream, lambda: silence, lambda: None)
        return next((line for line in lines if line.startswith('{"ok"')), None)

    def close(self) -> None:
        self._stream.close()

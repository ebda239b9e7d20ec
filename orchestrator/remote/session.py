"""A job's hold on one node: it waits for the node, and reconnects when the line drops."""

import contextlib
import io
import random
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import IO, TypeVar

from orchestrator.config.spec import ClusterSpec, Container
from orchestrator.model.failures import Cause, Failure, HostError, NodeError
from orchestrator.model.jobs import Output, Reached
from orchestrator.model.machines import Host
from orchestrator.remote.calls import SILENCE_SECONDS, Caller, CallFailed, Data, Reply, decode, preamble
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import AccessDenied, ConnectionLost, Shell, Silent
from orchestrator.remote.waiting import result_of
from procs.worker import JobContext

Item = TypeVar("Item")
Result = TypeVar("Result")

_AT_ONCE = 64
_MOST_DROPS = 20
_SILENT_TRIES_SECONDS = 600.0  # In all.


@dataclass
class Line:
    """The connection to a node, which outlives a job so that the next one needs no handshake."""

    connect: Callable[[tuple[str, ...]], Shell]
    shell: Shell | None = None

    def hang_up(self) -> None:
        shell, self.shell = self.shell, None
        if shell:
            shell.close()


@dataclass(eq=False)
class Session:
    spec: ClusterSpec
    host: Host
    line: Line
    host_keys: tuple[str, ...] = ()
    context: JobContext = field(default_factory=JobContext)
    patience: float | None = None  # With None, as long as a machine takes to boot.
    container: Container | None = None  # Set where calls are made inside it.
    is_announced: bool = False
    is_read_only: bool = False  # Calls do not make our folder.

    @classmethod
    def here(cls, spec: ClusterSpec, host: Host) -> "Session":
        return cls(spec, host, Line(lambda _: LocalShell()), patience=0)

    @property
    def inside(self) -> "Session":
        """Where Ray runs: in the container, or on the host if the cluster has none."""
        container = self.spec.head_commands.container  # Its name and engine are those of every node.
        if container is None:
            return self
        self.shell()
        return replace(self, container=container)

    def call(self, *words: str, data: Data = None, silence: float = SILENCE_SECONDS) -> list[Reply]:
        return self.retrying(lambda caller: list(caller.follow(*words, data=data, silence=silence)))

    def run(self, script: str) -> list[Reply]:
        """Several calls in one, as shell text whose words are quoted."""
        return self.retrying(lambda caller: list(caller.follow_script(script)))

    def script(self, text: str, *arguments: object, silence: float = SILENCE_SECONDS) -> list[Reply]:
        """Run shell text of ours that may use the library, with `arguments` as $1 and on."""
        words = shlex.join(map(str, arguments))
        return self.call("eval", f"main() {{\n{text}\n}}; main {words}", silence=silence)

    def put(self, path: object, content: bytes | IO[bytes], mode: str = "600") -> None:
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        self.call("put", str(path), mode, str(file.seek(0, io.SEEK_END)), data=file)

    def get(self, path: object, last_lines: int | None = None) -> bytes | None:
        replies = self.call("get", str(path), *([] if last_lines is None else [str(last_lines)]))
        return decode(replies[0][1]) if replies else None

    def login_output(self, command: str) -> bytes:
        encoded = rf"""printf '\n@rf\toutput\t%s\n' "$({command} | base64 | tr -d '\n')" """
        return b"".join(decode(reply[1]) for reply in self.call("in_login_shell", encoded))

    def close(self) -> None:
        if not self.host.is_head:  # The head's line leads to the others.
            self.line.hang_up()

    def retrying(
        self, work: Callable[[Caller], Result], follows_step: Callable[[], object] = lambda: False
    ) -> Result:
        """`work` is run again from its start after a lost connection, so it must be safe to repeat.

        Only a step may go on for ever: it is the user's, and is followed from where it was.
        """
        drops, silent_for = 0, 0.0
        while True:
            caller, began = self.caller(), time.monotonic()
            try:
                return work(caller)
            except ConnectionLost as error:
                self.line.hang_up()
                lasted = time.monotonic() - began
                drops = 1 if follows_step() and lasted > 300 else drops + 1
                silent_for += error.seconds if isinstance(error, Silent) and not follows_step() else 0
                if silent_for > _SILENT_TRIES_SECONDS:
                    raise CallFailed(f"it hangs: {error}") from error
                if drops > _MOST_DROPS or self.patience == 0:
                    raise NodeError(Failure(Cause.UNREACHABLE, str(error)), self.host.id) from error
                self.context.sleep(0.1 * (drops - 1))

    def caller(self) -> Caller:
        shell, init = self.shell(), preamble(self.spec, self.host, self.is_read_only)
        if sys.platform != "linux" and shell.is_local:  # Our scripts need /proc and bash 4.
            raise HostError("this machine cannot be a node, as it does not run Linux")
        return Caller(shell, init, self.context.raise_if_cancelled, self.container)

    def shell(self) -> Shell:
        patience = self.spec.traits.boot_seconds if self.patience is None else self.patience
        deadline = time.monotonic() + patience
        while self.line.shell is None:
            try:
                self.line.shell = self.line.connect(self.host_keys)
            except (ConnectionLost, AccessDenied) as error:
                self._wait_or_fail(error, deadline)
        shell = self.line.shell
        if shell.host_key:
            self.host_keys = (shell.host_key,)
        if not self.is_announced:
            self.is_announced = True
            self.context.report(Reached(shell.host_key))
        return shell

    def _wait_or_fail(self, error: ConnectionLost | AccessDenied, deadline: float) -> None:
        denied = isinstance(error, AccessDenied)
        final = isinstance(error, AccessDenied) and not (error.may_pass and self.spec.traits.bills)
        if final or time.monotonic() > deadline:
            failure = Failure(Cause.ACCESS if denied else Cause.UNREACHABLE, str(error))
            raise NodeError(failure, self.host.id) from error
        self.context.report(Output(str(error)))
        self.context.sleep(random.uniform(0.3, 0.7))  # Spread out, as sshd drops a crowd of handshakes.


def on_each(
    items: Sequence[Item], reach: Callable[[Item], Session], work: Callable[[Session], object]
) -> list[tuple[Item, HostError]]:
    """Side by side. Gives those where it failed."""

    def one(item: Item) -> tuple[Item, HostError] | None:
        try:
            with contextlib.closing(reach(item)) as session:
                work(session)
        except HostError as error:
            return item, error
        return None

    threads = ThreadPoolExecutor(_AT_ONCE)
    try:
        return list(filter(None, map(result_of, [threads.submit(one, item) for item in items])))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # An interrupt does not wait for users' commands.

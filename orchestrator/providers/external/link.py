"""The child that holds the user's class: one for each cluster in a process, with one call at a time."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent import futures
from functools import cache, partial
from importlib import resources
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.failures import HostError
from orchestrator.model.machines import Machine, ProviderError, Refusal
from orchestrator.model.text import duration, one_line, plain_text, slug
from orchestrator.providers.contract import fatal
from orchestrator.remote.calls import Conversation
from orchestrator.remote.session import Session
from orchestrator.remote.waiting import result_of

PATIENCE_SECONDS = 240.0  # Within a job's own deadline. The call goes on, and later ones wait their turn.
LIMIT_SECONDS = 1800  # After that the child ends itself.
_FAILURES_BEFORE_RESTART = 3  # A new child reads the login's settings again.
_INSTALL = "install Ray and that module {}"


class NoMachine(ProviderError):
    """The class has raised Ray's NodeLaunchException."""


class Link:
    def __init__(self, start: Callable[[], Conversation], where: str) -> None:
        self._start, self._where = start, where
        self._child: Conversation | None = None
        self._turn, self._doing, self._failures = threading.Lock(), "", 0

    def call(self, request: dict[str, Any]) -> Any:
        if not self._turn.acquire(timeout=PATIENCE_SECONDS):
            raise self._busy()
        self._doing, reply = request["call"], futures.Future[Any]()
        threading.Thread(target=self._exchange, args=(request, reply), daemon=True).start()
        if not futures.wait([reply], PATIENCE_SECONDS).done:
            raise self._busy()
        return result_of(reply)

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def _busy(self) -> ProviderError:
        cause = f"its `{self._doing}` has not returned after {duration(PATIENCE_SECONDS)}"
        return ProviderError(Refusal.RETRY, f"the provider's class is busy: {cause}", is_awaited=True)

    def _exchange(self, request: dict[str, Any], reply: "futures.Future[Any]") -> None:
        try:
            reply.set_result(self._result(request))
        except BaseException as error:  # noqa: BLE001 - the caller gets it
            reply.set_exception(error)
        finally:
            self._turn.release()

    def _result(self, request: dict[str, Any]) -> Any:
        if (answer := self._ask(request)).get("kind") == "Stale":
            self.close()
            answer = self._ask(request)
        self._failures = 0 if answer["ok"] else self._failures + (answer["kind"] == "Raised")
        if answer["ok"]:
            return answer["result"]
        if answer["kind"] == "Refused" or self._failures >= _FAILURES_BEFORE_RESTART:
            self._failures = 0
            self.close()
        if answer["kind"] == "Refused":
            raise fatal(answer["error"], _INSTALL.format(self._where))
        cause = f"{request['class']}: {one_line(plain_text(answer['error']), 500)}"
        if answer["kind"] == "NoMachine":
            raise NoMachine(
                Refusal.QUOTA if re.search("quota|limit", cause, re.I) else Refusal.ELSEWHERE, cause
            )
        printed = " ".join(plain_text(answer["printed"]).split())
        raise ProviderError(Refusal.RETRY, cause + f" (it printed: {printed})" * bool(printed))

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        is_new = self._child is None
        try:
            self._child = self._child or self._start()
            line = self._child.ask(json.dumps(request), 2 * LIMIT_SECONDS)
        except (HostError, OSError) as error:
            self.close()
            raise fatal(f"the provider's class cannot be run: {error}") from error
        if line is not None:
            return dict(json.loads(line))
        self.close()
        if is_new and request["call"] in ("inspect", "nodes"):
            raise fatal(f"no Python has run {request['class']} to its end", _INSTALL.format(self._where))
        raise ProviderError(
            Refusal.RETRY, f"the process of {request['class']} ended in its `{request['call']}`"
        )


_links: dict[object, Link] = {}
_lock = threading.Lock()


def link_for(spec: ClusterSpec, head: Machine | None) -> Link:
    """`head` is given on the head. A second instance of some classes would undo what the first has stored."""
    arguments = ["-c", _program(), f"~/.rayfleet/providers/{slug(spec.name)}/call.lock", str(LIMIT_SECONDS)]
    container = spec.head_commands.container
    key = spec.name, (spec.provider.model_extra or {})["module"], head and (container and container.name,)
    with _lock:
        if key not in _links and head:
            _links[key] = Link(partial(_start_on_head, spec, head, arguments), "in the head's setup")
        elif key not in _links:
            _links[key] = Link(partial(_start_here, arguments), "in the Python of this machine's `ray`")
        return _links[key]


@cache
def _program() -> str:
    return resources.files(__package__).joinpath("child.py").read_text()


def _start_on_head(spec: ClusterSpec, head: Machine, arguments: list[str]) -> Conversation:
    """As Ray's autoscaler would run: in the login shell, and in the container if there is one."""
    call = shlex.join(["in_rays_python", "", f"{shlex.join(arguments)} <&7"])
    return Conversation(Session.here(spec, head.host).inside.caller().open(f"{call} 7<&0"))


def _start_here(arguments: list[str]) -> Conversation:
    ours, theirs = socket.socketpair()
    with theirs:  # In a session of its own, so that Ctrl-C leaves no call half done.
        command, given = [_rays_python(), *arguments], theirs.fileno()
        child = subprocess.Popen(command, stdin=given, stdout=given, stderr=given, start_new_session=True)
    threading.Thread(target=child.wait, daemon=True).start()
    return Conversation(ours)


def _rays_python() -> str:
    """The one that `ray up` would use, or else ours."""
    if ray := shutil.which("ray"):
        with open(ray, errors="replace") as script:
            if match := re.fullmatch(r"#!(/\S*python[\d.]*)\s*", script.readline(1000)):
                return match[1]
    return sys.executable

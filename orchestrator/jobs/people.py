"""Looks for people on a node: their logins, and what they have left running in a terminal."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.jobs.inspect import measure
from orchestrator.model.inspection import Use
from orchestrator.model.text import one_line, shown_command
from orchestrator.remote.calls import NoContainer, Reply
from orchestrator.remote.session import Session

_SSH_SESSION = re.compile(r"sshd(?:-session)?: ([^\s@\[/]+)(@\S+)?")
_OUR_CALL = re.compile(r" rayfleet-call$| internal relay ")
_OUR_USE = re.compile(r" rayfleet-use ([\w-]+)$")
_SHELLS = frozenset({"bash", "sh", "dash", "ash", "zsh", "fish", "ksh", "csh", "tcsh"})
_INITS = frozenset(
    {"docker-init", "podman-init", "catatonit", "tini", "dumb-init"}
)  # A container has a terminal.
_PSEUDO_TERMINALS = range(136, 144)  # By major number. On a console, a getty or a display server waits.
_OTHER_WAYS_IN = frozenset({"login", "dropbear", "mosh-server", "tailscaled", "teleport", "ssm-session-wor"})
_FIRST_CALL_SECONDS = 10.0  # A connection of ours has made a call by then, and a tunnel never does.


@dataclass(frozen=True)
class Process:
    pid: str
    parent: str
    terminal: int  # Its major number, or 0.
    age: float
    name: str
    command: str


def find_use(session: Session) -> Use:
    """On a machine that was bought for the cluster anybody counts, and on a shared one only its user."""
    traits = session.spec.traits
    whose = "marked" if traits.shares_our_machine else "all" if traits.can_power_off else "own"
    replies = session.call("list_people", whose)
    people = list(people_among(_processes(replies)))
    if session.inside is not session and whose != "all":
        with contextlib.suppress(NoContainer):
            people += people_among(_processes(session.inside.call("list_people", "own")))
    visits = " ".join(reply[1] for reply in replies if reply[0] == "visit")
    return Use(measure(session), tuple(dict.fromkeys(people)), visits)


def people_among(processes: list[Process]) -> Iterator[str]:
    children: dict[str, list[Process]] = {}
    for each in processes:
        children.setdefault(each.parent, []).append(each)
    for each in processes:
        own = children.get(each.pid, [])
        if use := _OUR_USE.search(each.command):
            yield f"`rayfleet {use[1]}` is running"
        elif login := _SSH_SESSION.fullmatch(each.command):
            is_tunnel = not (own or login[2]) and each.age > _FIRST_CALL_SECONDS
            ours = (_OUR_CALL.search(child.command) or _OUR_USE.search(child.command) for child in own)
            if is_tunnel or not all(ours):
                yield f"{login[1]} is logged in"
        elif each.name in _OTHER_WAYS_IN and any(child.terminal for child in own):
            yield f"somebody is logged in through {each.name}"
        elif each.terminal in _PSEUDO_TERMINALS and each.name not in _SHELLS | _INITS:
            yield f"PID {each.pid} ({one_line(shown_command(each.command))}) runs in a terminal"


def _processes(replies: list[Reply]) -> list[Process]:
    uptime, rate = next((float(reply[1]), int(reply[2])) for reply in replies if reply[0] == "clock")
    commands = {reply[1]: reply[2].strip() for reply in replies if reply[0] == "command"}
    rows = (reply[1:] for reply in replies if reply[0] == "process")
    return [
        Process(pid, parent, int(terminal) >> 8 & 0xFFF, uptime - int(began) / rate, name, commands[pid])
        for pid, parent, terminal, began, name in rows
        if pid in commands  # It may have ended meanwhile.
    ]

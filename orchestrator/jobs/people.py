"""Looks for people on a node: their logins, and what they have left running in a terminal."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from orchestrator.jobs.inspect import measure
from orchestrator.model.inspection import ProcessUse, Use
from orchestrator.model.text import one_line, shown_command
from orchestrator.remote.calls import NoContainer, Reply
from orchestrator.remote.session import Session

_SSH_SESSION = re.compile(r"sshd(?:-session)?: ([^\s@\[/]+)(@\S+)?")
_OUR_CALL = re.compile(r" rayfleet-call$| internal relay ")
_OUR_USE = re.compile(r" rayfleet-use ([\w-]+)$")
_SHELLS = frozenset({"bash", "sh", "dash", "ash", "zsh", "fish", "ksh", "csh", "tcsh"})
_CONTAINER_PARENTS = ("containerd-shim", "conmon")
_PSEUDO_TERMINALS = range(136, 144)  # By major number. On a console, a getty or a display server waits.
_OTHER_WAYS_IN = frozenset({"login", "dropbear", "mosh-server", "tailscaled", "teleport", "ssm-session-wor"})
_DEEPEST = 20
_FIRST_CALL_SECONDS = 10.0  # A connection of ours has made a call by then, and a tunnel never does.


@dataclass(frozen=True)
class Process:
    pid: str
    parent: str
    session: str
    terminal: int  # Its major number, or 0.
    began: str
    age: float
    cpu_seconds: float
    name: str
    command: str


def find_use(session: Session) -> Use:
    """On a machine that was bought for the cluster anybody counts, and on a shared one only its user."""
    traits, has_container = session.spec.traits, session.inside is not session
    whose = "marked" if traits.shares_our_machine else "all" if traits.can_power_off else "own"
    replies = session.call("list_people", whose)
    processes, sample = _processes(replies), measure(session)
    people = list(people_among(processes))
    if whose == "all":  # Ray's own container is measured from inside, where its daemons can be told apart.
        others = started_by(processes, ("sudo",) if has_container else ("sudo", *_CONTAINER_PARENTS))
        sample = replace(sample, processes={**others, **sample.processes})
    elif has_container:
        with contextlib.suppress(NoContainer):
            people += people_among(_processes(session.inside.call("list_people", "own")))
    visits = " ".join(reply[1] for reply in replies if reply[0] == "visit")
    return Use(sample, tuple(dict.fromkeys(people)), visits)


def people_among(processes: Mapping[str, Process]) -> Iterator[str]:
    children: dict[str, list[Process]] = {}
    for each in processes.values():
        children.setdefault(each.parent, []).append(each)
    for each in processes.values():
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
        elif (
            each.terminal in _PSEUDO_TERMINALS
            and each.name not in _SHELLS
            and not _is_a_containers(each, processes)
        ):
            yield f"PID {each.pid} ({one_line(shown_command(each.command))}) runs in a terminal"


def started_by(processes: Mapping[str, Process], names: tuple[str, ...]) -> dict[str, ProcessUse]:
    """The user's work that runs as somebody else."""

    def is_started(each: Process) -> bool:
        for _ in range(_DEEPEST):
            if each.parent not in processes or (each := processes[each.parent]).name.startswith(names):
                break
        return each.name.startswith(names)

    started = (each for each in processes.values() if is_started(each))
    return {
        f"{p.pid}@{p.began}": ProcessUse(int(p.pid), shown_command(p.command), p.cpu_seconds) for p in started
    }


def _is_a_containers(process: Process, processes: Mapping[str, Process]) -> bool:
    """A container that is run with -t has a terminal that nobody is at."""
    leader = processes.get(process.session, process)
    parent = processes.get(leader.parent)
    return leader.parent == "0" or (parent is not None and parent.name.startswith(_CONTAINER_PARENTS))


def _processes(replies: list[Reply]) -> dict[str, Process]:
    uptime, rate = next((float(reply[1]), int(reply[2])) for reply in replies if reply[0] == "clock")
    commands = {reply[1]: reply[2].strip() for reply in replies if reply[0] == "command"}
    found = {}
    for _, pid, parent, session, device, began, ticks, name in (r for r in replies if r[0] == "process"):
        if pid in commands:  # It may have ended meanwhile.
            times = began, uptime - int(began) / rate, int(ticks) / rate
            found[pid] = Process(pid, parent, session, int(device) >> 8 & 0xFFF, *times, name, commands[pid])
    return found

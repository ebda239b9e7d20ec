"""Looks at a node's processes: their sockets for the port check, and their load for the quiet check."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from typing import cast

import psutil

from orchestrator.model.inspection import Inspection, Owner, ProcessUse, Sample, Socket
from orchestrator.model.text import shown_command
from orchestrator.remote.calls import NoContainer, Reply
from orchestrator.remote.session import Session

Processes = dict[int, tuple[str, str]]  # The user and the command line, by PID.

INSPECT = "list_ray; list_sockets"
_LISTEN = "0A"


def inspect(session: Session) -> Inspection:
    """Containers share the host's network, but each side sees only its own processes."""
    host = _inspect(session)
    if session.inside is session:
        return host
    try:
        inner = _inspect(session.inside)
    except NoContainer:
        return replace(host, ray_processes={})
    own = {each.port: each for each in inner.sockets if each.pid and not each.pid_is_guess}
    return replace(inner, sockets=(*(each for each in host.sockets if each.port not in own), *own.values()))


def _inspect(session: Session) -> Inspection:
    if session.shell().is_local and not session.container:
        return replace(inspection_in(session.call("list_ray")), sockets=sockets_here())
    return inspection_in(session.run(INSPECT))


def inspection_in(replies: list[Reply]) -> Inspection:
    return Inspection(
        sockets=parse_sockets(replies),
        ray_processes={int(reply[1]): cast(Owner, reply[2]) for reply in replies if reply[0] == "ray"},
        cpus=next(int(reply[1]) for reply in replies if reply[0] == "cpus"),
    )


def sockets_here() -> tuple[Socket, ...]:
    processes = {
        each.pid: (each.info["username"] or "", " ".join(each.info["cmdline"] or ()))
        for each in psutil.process_iter(["username", "cmdline"])
    }
    me = processes[os.getpid()][0]
    strangers = {pid: process for pid, process in processes.items() if process[0] != me}
    return tuple(
        _socket(each.laddr.port, each.status == psutil.CONN_LISTEN, "", each.pid, processes, strangers)
        for each in psutil.net_connections("tcp")
        if each.laddr and (each.pid or each.status in (psutil.CONN_LISTEN, psutil.CONN_ESTABLISHED))
    )


def parse_sockets(replies: list[Reply]) -> tuple[Socket, ...]:
    rows = defaultdict(list)
    for kind, *fields in replies:
        rows[kind].append(fields)
    holders = {row[0]: int(row[1]) for row in sorted(rows["holder"], key=lambda row: -int(row[1]))}
    users = {row[0]: row[1] for row in rows["user"]}
    commands = {row[0]: row[1] for row in rows["command"]}
    processes = {int(pid): (users.get(uid, uid), commands.get(pid, "")) for pid, uid in rows["owner"]}
    sockets = []
    for port, state, uid, inode in rows["socket"]:
        user, pid = users.get(uid, uid), holders.get(inode)
        sockets.append(_socket(int(port, 16), state == _LISTEN, user, pid, processes, processes))
    return tuple(sockets)


def _socket(
    port: int, listening: bool, user: str, pid: int | None, processes: Processes, suspects: Processes
) -> Socket:
    """Whose socket it is stays hidden from other users, but a command line often names its port."""
    guessing = pid is None and listening
    if guessing:
        names_port = re.compile(rf"(?<![\d.]){port}\b").search
        named = (n for n, (owner, command) in suspects.items() if user in ("", owner) and names_port(command))
        pid = max(named, default=None)
    owner, command = processes.get(pid or 0, (user, ""))
    return Socket(port, listening, owner, pid, shown_command(command), guessing)


def measure(session: Session) -> Sample:
    """The CPU and GPU use of the cluster user's processes, apart from Ray's own daemons."""
    host = _sample(session)
    if session.inside is session:
        return host
    try:
        inner = _sample(session.inside)
    except NoContainer:
        return host
    # The host shows the container's processes too, under other PIDs, if they are the same user's.
    seen = {(key.partition("@")[2], use.command) for key, use in inner.processes.items()}
    own = {k: use for k, use in host.processes.items() if (k.partition("@")[2], use.command) not in seen}
    outer = {f"host {key}": use for key, use in own.items()}
    gpu_percent = max(host.gpu_percent, inner.gpu_percent)
    return Sample(host.uptime, {**outer, **inner.processes}, gpu_percent, inner.has_raylet)


def _sample(session: Session) -> Sample:
    replies = session.call("list_usage", "marked" if session.spec.traits.shares_our_machine else "")
    uptime, rate = next((float(reply[1]), int(reply[2])) for reply in replies if reply[0] == "clock")
    on_gpu = {reply[1] for reply in replies if reply[0] == "gpu-process"}
    commands = {reply[1]: shown_command(reply[2]) for reply in replies if reply[0] == "command"}
    processes = {
        f"{pid}@{began}": ProcessUse(int(pid), commands.get(pid, ""), int(ticks) / rate, pid in on_gpu)
        for _, pid, began, ticks in (reply for reply in replies if reply[0] == "usage")
    }
    gpu_percent = max((int(reply[1]) for reply in replies if reply[0] == "gpu"), default=0)
    return Sample(uptime, processes, gpu_percent, ["raylet"] in replies)

"""Decides what to do about the ports that a start will bind."""

from dataclasses import dataclass

from orchestrator.config.bindings import (
    GCS_FLAG,
    MAX_WORKER_FLAG,
    MIN_WORKER_FLAG,
    Bindings,
    FixedPort,
    bindings,
)
from orchestrator.config.ray_start import only_ray_start, rewrite
from orchestrator.model.inspection import Inspection, Moves, Socket
from orchestrator.model.text import one_line

PATIENCE_SECONDS = 30.0
_SPARE_WORKER_PORTS = 4  # Beyond one a CPU: drivers, actors and I/O workers take ports too.
_SAFE_PORTS = range(1024, 32768)  # Above these, any outgoing connection may take a port.


@dataclass(frozen=True)
class Clear:
    moves: Moves
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class StopLeftover:
    unmarked_too: bool


@dataclass(frozen=True)
class Wait:
    reason: str


@dataclass(frozen=True)
class Taken:
    reason: str


Verdict = Clear | StopLeftover | Wait | Taken
Clash = tuple[FixedPort, Socket]


@dataclass(frozen=True)
class Rules:
    may_move: bool
    owns_machine: bool  # Whether a Ray of this user that we did not start counts as a leftover.
    patient: bool = True


def check_ports(commands: tuple[str, ...], seen: Inspection, rules: Rules) -> Verdict:
    bound = bindings(commands)
    holders = {each.port: each for each in sorted(seen.sockets, key=lambda each: each.listening)}
    clashes = [(port, holders[port.number]) for port in bound.fixed if port.number in holders]
    crowd = _crowd_in_worker_range(bound, holders, seen.cpus)
    in_the_way = [holder for _, holder in clashes] + crowd
    if leftover := _leftover(in_the_way, seen, rules):
        return leftover if rules.patient else Taken("a Ray that was left here keeps coming back")
    passing = next((holder for _, holder in clashes if not holder.listening), None)
    if passing and rules.patient:
        return Wait(f"waiting for a connection to let go of port {passing.port}")
    return _move_aside(bound, clashes, crowd, set(holders), rules) if in_the_way else Clear({}, ())


def taken_gcs_port(commands: tuple[str, ...], seen: Inspection, rules: Rules) -> str | None:
    """The one clash that nothing can resolve, so it is worth knowing before setup."""
    for port in bindings(commands).fixed:
        for holder in seen.sockets if port.flag == GCS_FLAG else ():
            if holder.listening and holder.port == port.number and not _is_leftover(holder, seen, rules):
                return f"{_clash(port, holder)}; {_remedy(port, rules)}"
    return None


def with_moves(commands: tuple[str, ...], moves: Moves) -> tuple[str, ...]:
    """The one edit that is ever made to a user's command."""
    start = only_ray_start(commands)
    if start is None or not moves:
        return commands
    values = ((start.flags[flag].value, port) for flag, port in moves.items())
    edits = [(word.start, word.end, str(port)) for word, port in values if word]
    edited = rewrite(commands[start.index], edits)
    return (*commands[: start.index], edited, *commands[start.index + 1 :])


def _is_leftover(holder: Socket, seen: Inspection, rules: Rules) -> bool:
    owner = None if holder.pid is None or holder.pid_is_guess else seen.ray_processes.get(holder.pid)
    return owner == "node" or (owner == "unmarked" and rules.owns_machine)


def _leftover(in_the_way: list[Socket], seen: Inspection, rules: Rules) -> StopLeftover | None:
    owners = {seen.ray_processes[h.pid] for h in in_the_way if h.pid and _is_leftover(h, seen, rules)}
    if owners or "node" in seen.ray_processes.values():
        return StopLeftover(unmarked_too="unmarked" in owners)
    return None


def _crowd_in_worker_range(bound: Bindings, holders: dict[int, Socket], cpus: int) -> list[Socket]:
    """Ray skips a taken worker port, so they matter only when too few are left."""
    inside = [holder for port, holder in sorted(holders.items()) if port in bound.worker_ports]
    needed = min(len(bound.worker_ports), cpus + _SPARE_WORKER_PORTS)
    return inside if len(bound.worker_ports) - len(inside) < needed else []


def _move_aside(
    bound: Bindings, clashes: list[Clash], crowd: list[Socket], used: set[int], rules: Rules
) -> Clear | Taken:
    used |= {port.number for port in bound.fixed} | set(bound.worker_ports)
    moves: dict[str, int] = {}
    notes, refusals = [], []
    for port, holder in clashes:
        movable = rules.may_move and port.is_literal and port.flag != GCS_FLAG
        if movable and (free := _free_run(port.number, 1, used)):
            moves[port.flag] = free
            notes.append(f"{_clash(port, holder)}; using {free} instead")
        else:
            refusals.append(f"{_clash(port, holder)}; {_remedy(port, rules)}")
    if crowd:
        size, first = len(bound.worker_ports), crowd[0]
        clash = f"{len(crowd)} of the {size} worker ports are taken, {first.port} by {holder_name(first)}"
        movable = rules.may_move and bound.worker_range_is_literal
        if movable and (free := _free_run(crowd[-1].port, size, used)):
            moves |= {MIN_WORKER_FLAG: free, MAX_WORKER_FLAG: free + size - 1}
            notes.append(f"{clash}; using {free}-{free + size - 1} instead")
        else:
            refusals.append(f"{clash}; free them, or set {MIN_WORKER_FLAG} and {MAX_WORKER_FLAG}")
    return Taken("; ".join(refusals)) if refusals else Clear(moves, tuple(notes))


def _free_run(after: int, length: int, used: set[int]) -> int | None:
    """Takes the first of `length` free ports in a row: near the old one, as firewalls open ranges."""
    for ports in (range(max(after + 1, _SAFE_PORTS.start), _SAFE_PORTS.stop), _SAFE_PORTS):
        run = 0
        for port in ports:
            run = 0 if port in used else run + 1
            if run == length:
                used.update(range(port - length + 1, port + 1))
                return port - length + 1
    return None


def _clash(port: FixedPort, holder: Socket) -> str:
    return f"port {port.number} ({port.role}) is held by {holder_name(holder)}"


def holder_name(holder: Socket) -> str:
    stranger = f"a process of user {holder.user}" if holder.user else "a process of another user"
    if holder.pid is None:
        return stranger
    process = f"PID {holder.pid} ({one_line(holder.command, 120)})"
    return f"{stranger}, probably {process}" if holder.pid_is_guess else process


def _remedy(port: FixedPort, rules: Rules) -> str:
    if port.flag == GCS_FLAG:
        return "free it, or choose another with --port on the head and --address on the worker nodes"
    if port.is_literal and not rules.may_move:
        return f"free it, or change {port.flag}"
    return f"free it, or add {port.flag}=PORT to `ray start`"

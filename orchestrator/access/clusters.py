"""`ls`: the clusters that this machine knows, each as its provider and its head see it now."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import yaml

from orchestrator.config.diagnostics import ConfigError
from orchestrator.config.reader import Given
from orchestrator.launcher.cost_words import ending_note
from orchestrator.launcher.errors import EXPECTED, message_of
from orchestrator.launcher.head import Head
from orchestrator.launcher.known import Known, all_known, note_end, remember, shortest_name
from orchestrator.launcher.loading import other_account, read_given
from orchestrator.model.control import Status
from orchestrator.model.failures import Cause, NodeError
from orchestrator.model.machines import Machine, oldest_head
from orchestrator.model.text import counted
from orchestrator.providers.registry import connect, plugin_called

ANSWER_SECONDS = 20.0
_FORGET_SECONDS = 14 * 86400
_AT_ONCE = 16
_STATES = {"ready": "running", "working": "starting", "short": "degraded", "failed": "failed"}


@dataclass(frozen=True)
class Row:
    name: str
    full_name: str  # What to call it by, where another has its name.
    provider: str
    place: str
    account: str
    owner: str
    file: str
    state: str = "unreachable"
    reason: str = ""
    machines: int | None = None  # That run.
    launched_at: float | None = None
    hourly_cost: float | None = None
    total_cost: float | None = None


def discover(provider: str, places: Sequence[str], warn: Callable[[str], None]) -> None:
    """Those that are found are known here from then on."""
    for found in plugin_called(provider).discover(places, warn):
        given = Given(yaml.safe_dump(dict(found.config)).encode(), "", (), "", None)
        head = oldest_head(found.machines) or max(found.machines, key=lambda machine: machine.is_head)
        try:
            remember(read_given(given).spec, given, "discovered", head)
        except ConfigError:
            warn(f"{head.id} is tagged with a name that no cluster file can have")


def list_clusters(seconds: float = ANSWER_SECONDS) -> list[Row]:
    """Side by side. Each gets `seconds`, and then stands with what is known of it so far."""
    everything, turns = all_known(), threading.Semaphore(_AT_ONCE)
    looks = [_Look(known, shortest_name(known, everything), seconds) for known in everything]

    def take_turn(look: _Look) -> None:
        with turns:
            (thread := threading.Thread(target=look.run, daemon=True)).start()
            thread.join(seconds)

    threads = [threading.Thread(target=take_turn, args=(look,), daemon=True) for look in looks]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    return [look.row for look in looks if not look.is_forgotten]


class _Look:
    def __init__(self, known: Known, full_name: str, seconds: float) -> None:
        self._known, self.is_forgotten = known, False
        about = known.provider, known.place, known.account, known.owner, known.file
        self.row = Row(known.name, full_name, *about, reason=f"no answer in {seconds:.0f} s")

    def run(self) -> None:
        try:
            self._look()
        except ConfigError as error:
            self._note(state="unreachable", reason=str(error).partition("\n")[0])
        except EXPECTED as error:
            is_locked_out = isinstance(error, NodeError) and error.failure.cause is Cause.ACCESS
            state = "running" if is_locked_out and self.row.machines else "unreachable"
            self._note(state=state, reason=message_of(error))
        known, is_down = self._known, self.row.state == "down"
        if is_down and known.ended_at and time.time() - known.ended_at > _FORGET_SECONDS:
            known.forget()
            self.is_forgotten = True
        elif is_down:
            note_end(known)
        elif self.row.machines and known.ended_at:
            known.model_copy(update={"ended_at": None}).save()

    def _note(self, **facts: object) -> None:
        self.row = replace(self.row, **facts)  # type: ignore[arg-type]

    def _look(self) -> None:
        spec = read_given(self._known.given).spec
        if trouble := other_account(self._known, spec):
            self._note(reason=f"it is {trouble}")
            return
        client = connect(spec)
        machines = client.machines()
        machine, running = oldest_head(machines), sum(each.phase == "up" for each in machines)
        if machine is None:
            self._note_headless(machines, running)
            return
        if spec.traits.bills:
            self._note(
                machines=running, launched_at=machine.started_at, owner=machine.owner or self.row.owner
            )
        with contextlib.closing(Head.at(client.for_head(machine), machine)) as head:
            head.session.is_read_only = True
            if status := head.ask("status"):
                self._note_status(status, spec.traits.bills)
            elif head.is_run_by_ray():
                self._note(state="running", reason="`ray up` made it, and `rayfleet up` takes it over")
            elif spec.traits.bills or head.deployment():
                self._note(
                    state="unmanaged", reason="no coordinator answers; `up` starts one, and `down` ends it"
                )
            else:
                self._note(state="down", reason="", machines=0, hourly_cost=0.0)

    def _note_headless(self, machines: list[Machine], running: int) -> None:
        stopped = sum(each.phase in ("stopping", "stopped") for each in machines)
        if running:
            reason = f"it has no head, and {counted(running, 'machine')} bill until `down`"
            self._note(state="unmanaged", reason=reason, machines=running)
            return
        disks = f"the disks of {counted(stopped, 'machine')} bill until `down --terminate`" * bool(stopped)
        reason = "; ".join(filter(None, (ending_note(machines), disks)))
        self._note(state="stopped" if stopped else "down", reason=reason, machines=0, hourly_cost=0.0)

    def _note_status(self, status: Status, bills: bool) -> None:
        head, cost = next(node for node in status.nodes if node.head), status.cost
        state = "closing" if status.is_closing else _STATES[status.rollout]
        lacking = ", ".join(f"{count} of type {name}" for name, count in status.missing.items())
        reason = {"failed": head.reason, "degraded": f"it lacks {lacking}" * bool(lacking)}.get(state, "")
        self._note(state=state, reason=reason, owner=status.owner or self.row.owner)
        if not bills:
            count = sum(node.machine is not None and not node.host_number for node in status.nodes)
            self._note(machines=count, launched_at=head.launched_at)
        if cost.applies:
            self._note(hourly_cost=cost.hourly, total_cost=cost.total)

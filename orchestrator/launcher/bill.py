"""What a command knows to be costing money, for its last lines if it ends early."""

import contextlib
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.cost_words import ending_note
from orchestrator.model.machines import Disk, Machine, Outcome, Phase, ProviderError
from orchestrator.model.text import counted, names
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect

_LAST_LOOK_SECONDS = 8.0

current: ContextVar["Bill | None"] = ContextVar("bill", default=None)
target = ContextVar("target", default="FILE")  # The cluster, as the user calls it on a command line.


@dataclass
class Bill:
    client: Client
    listed: list[Machine] | None = None
    launched: list[Machine] = field(default_factory=list)  # And not listed yet.
    is_unsettled: bool = False  # A launch may have made a machine that we do not know.
    awaits_workers: bool = False  # The same, of an eager launch.
    released: dict[tuple[str, str], Phase] = field(default_factory=dict)  # A listing may not show it yet.

    @classmethod
    def of(cls, spec: ClusterSpec) -> "Bill":
        current.set(bill := cls(connect(spec)))
        return bill

    @property
    def running(self) -> str:
        return names([machine.id for machine in self.listed or () if machine.phase == "up"])

    def machines(self) -> list[Machine]:
        return self.note(self.client.machines())

    def note(self, listed: list[Machine]) -> list[Machine]:
        self.listed, seen = listed, {machine.use for machine in listed}
        self.launched = [machine for machine in self.launched if machine.use not in seen]
        return listed

    def release(self, machines: list[Machine], disk: Disk) -> dict[str, Outcome]:
        outcomes, listed = self.client.release(machines, disk), {each.use for each in self.listed or ()}
        for machine in (each for each in machines if each.use in listed and not outcomes[each.id].error):
            self.released[machine.use] = "stopping" if outcomes[machine.id].is_kept else "ending"
        return outcomes

    def text(self, target: str) -> str | None:
        """From a fresh listing if that comes soon, and else from the last one."""
        if self.listed is None or not self.client.spec.traits.bills:
            return None
        look = threading.Thread(target=self._look, daemon=True)
        look.start()
        look.join(_LAST_LOOK_SECONDS)
        latest = {machine.id: machine for machine in self.listed + self.launched}.values()
        machines = [replace(each, phase=self.released.get(each.use, each.phase)) for each in latest]
        lines = []
        if stopped := [m.id for m in machines if m.phase in ("stopping", "stopped")]:
            lines.append(f"the disks of {names(stopped)} bill until `rayfleet down --terminate {target}`")
        if running := [f"{m.id} (the head)" if m.is_head else m.id for m in machines if m.phase == "up"]:
            who = f"{counted(len(running), 'machine')} still running: {names(running)}"
            lines.append(f"{who}. That costs money until `rayfleet down {target}`")
        if self.is_unsettled or self.awaits_workers:
            lines.append(f"a launch was under way, so more may run. `rayfleet down {target}` removes all")
        return "\n".join(lines) or None

    def _look(self) -> None:
        with contextlib.suppress(ProviderError):
            self.machines()


def not_running(name: str, remedy: str = "`rayfleet up` starts it", otherwise: str = "") -> str:
    bill = current.get()
    note = (ending_note(bill.listed or ()) if bill else "") or otherwise
    return f"{name} is not running{f': {note}' * bool(note)}; {remedy}"


def still_billing() -> str | None:
    return bill.text(target.get()) if (bill := current.get()) else None

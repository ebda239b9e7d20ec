"""Counts what the machines cost as they run, and keeps that in the journal."""

from collections import defaultdict
from dataclasses import asdict

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.ledger import Ledger, Phase
from orchestrator.model.machines import Machine
from orchestrator.policy.spending import phases

_COUNT_SECONDS = 1.0
# After a crash, the time since the ledger was stored is counted again, as the machines then are.
# So it is stored whenever one comes, goes or changes its phase, but less often in a large cluster.
_STORE_SECONDS = 60.0
_MACHINES_A_SECOND = 100
_NEW_SECONDS = 3600.0


class Accounts(Duty):
    def __init__(self, shared: Shared, now: float) -> None:
        super().__init__(shared)
        self._stored = Remembered[dict[str, object]](self._journal, "ledger")
        fields = self._stored.get("ledger")
        self.ledger = Ledger(**fields) if fields else Ledger("", now)  # type: ignore[arg-type]
        self._stored_at, self._stored_doing = 0.0, list[tuple[str, Phase]]()
        self._unpriced = self.ledger.unpriced()

    def count(self, now: float, is_asked: bool = False) -> None:
        """Not before the first listing, as a machine that is left out of one count is taken to be gone."""
        view, ledger = self._view, self.ledger
        if ledger.head != _use(view.deployment.head):
            ledger = self.ledger = self._new_ledger(now)
        if view.listed_at is None or (now - ledger.counted_until < _COUNT_SECONDS and not is_asked):
            return
        known, machines = set(ledger.machines), list(phases(view))
        alike: dict[tuple[Phase, str, float, float | None], int] = defaultdict(int)
        for machine, phase in machines:
            start = self._counted_from(machine, _use(machine) in known, now)
            alike[phase, view.prices.key_of(machine), start, view.prices.of_machine(machine)] += 1
        rates = {view.prices.keys[name]: view.prices.of_type(name) for name in view.prices.keys}
        for (phase, key, start, hourly), count in alike.items():
            ledger.add(phase, key, start, now, count, hourly and hourly * count)
            rates[key] = hourly
            self._unpriced.update([key] * (hourly is None))
        for key in list(self._unpriced):
            hourly = rates.get(key)
            hourly = view.prices.stated_for(key.rpartition("/")[0]) if hourly is None else hourly
            if hourly is not None:
                ledger.price(key, hourly)
                self._unpriced.remove(key)
        ledger.counted_until, ledger.machines = now, [_use(machine) for machine, _ in machines]
        doing, age = [(_use(machine), phase) for machine, phase in machines], now - self._stored_at
        if age >= _STORE_SECONDS or (doing != self._stored_doing and age >= len(doing) / _MACHINES_A_SECOND):
            self._stored.put("ledger", asdict(ledger))
            self._stored_at, self._stored_doing = now, doing

    def _counted_from(self, machine: Machine, is_known: bool, now: float) -> float:
        ledger = self.ledger
        if machine.is_head:  # It may have been stopped for a while, and its coordinator with it.
            started_at = (self._view.listed_head or machine).started_at
            return min(max(ledger.counted_until, ledger.began, started_at), now)
        if is_known:
            return min(ledger.counted_until, now)
        earliest = max(ledger.counted_until - self._view.spec.traits.longest_lag, ledger.began)
        return min(max(machine.started_at, earliest), now) if machine.started_at else now

    def _new_ledger(self, now: float) -> Ledger:
        """Where Ray has run before it, nothing tells what worker nodes have come and gone."""
        head = self._view.deployment.head
        is_new = (
            head.started_at and head.token and self._view.ray is None and now - head.started_at < _NEW_SECONDS
        )
        return Ledger(_use(head), min(head.started_at, now) if is_new else now)


def _use(machine: Machine) -> str:
    return " ".join(machine.use)

"""Counts what the machines cost as they run, and keeps that in the journal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.ledger import Ledger, Phase
from orchestrator.model.machines import Machine
from orchestrator.policy.census import price_class
from orchestrator.policy.spending import phase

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
        self._stored_at, self._stored_doing = 0.0, dict[str, tuple[str, Phase]]()
        self._changes = self._view.follow()
        self._doing: dict[str, tuple[str, Phase]] = {}  # By machine: its use and its phase.
        self._alike: dict[
            tuple[Phase, object], dict[str, Machine]
        ] = {}  # Worker machines, by phase and price.
        self._group_of: dict[str, tuple[Phase, object]] = {}
        self._unpriced = self.ledger.unpriced()

    def count(self, now: float, is_asked: bool = False) -> None:
        """Not before the first listing, as a machine that is left out of one count is taken to be gone."""
        view, ledger = self._view, self.ledger
        if ledger.head != _use(view.deployment.head):
            ledger = self.ledger = self._new_ledger(now)
            self._changes.ids.update(view.nodes)
        if view.listed_at is None or (now - ledger.counted_until < _COUNT_SECONDS and not is_asked):
            return
        changed = self._changes.take()
        alike: Counter[tuple[Phase, str, float, float | None]] = Counter()
        for machine, doing, start, count in self._runs(changed, now):
            alike[doing, view.prices.key_of(machine), start, view.prices.of_machine(machine)] += count
        rates = {view.prices.keys[name]: view.prices.of_type(name) for name in view.prices.keys}
        for (doing, key, start, hourly), count in (+alike).items():
            ledger.add(doing, key, start, now, count, hourly and hourly * count)
            rates[key] = hourly
            self._unpriced.update([key] * (hourly is None))
        for key in list(self._unpriced):
            hourly = rates.get(key)
            hourly = view.prices.stated_for(key.rpartition("/")[0]) if hourly is None else hourly
            if hourly is not None:
                ledger.price(key, hourly)
                self._unpriced.remove(key)
        ledger.counted_until, age = now, now - self._stored_at
        if changed:
            ledger.machines = [use for use, _ in self._doing.values()]
        is_due = age >= len(self._doing) / _MACHINES_A_SECOND and self._doing != self._stored_doing
        if is_due or age >= _STORE_SECONDS:
            self._stored.put("ledger", asdict(replace(ledger, machines=[])) | {"machines": ledger.machines})
            self._stored_at, self._stored_doing = now, dict(self._doing)

    def _runs(self, changed: set[str], now: float) -> Iterator[tuple[Machine, Phase, float, int]]:
        """Machines, with their phase, since when they are counted, and how many each stands for."""
        view, known = self._view, set(self.ledger.machines if changed else ())
        for machine_id in sorted(
            {view.nodes[each].machine.id if each in view.nodes else each for each in changed}
        ):
            if (machine := self._regroup(machine_id)) and _use(machine) not in known:
                doing = self._doing[machine_id][1]
                yield machine, doing, self._counted_from(machine, False, now), 1
                yield machine, doing, self._counted_from(machine, True, now), -1  # Its group counts it too.
        for (doing, _), machines in self._alike.items():
            machine = next(iter(machines.values()))
            yield machine, doing, self._counted_from(machine, True, now), len(machines)
        head = view.head  # It works while any node does.
        doing = "working" if any(each == "working" for each, _ in self._alike) else phase(view, head)
        self._doing[head.id] = _use(head.machine), doing
        yield head.machine, doing, self._counted_from(head.machine, True, now), 1

    def _regroup(self, machine_id: str) -> Machine | None:
        self._doing.pop(machine_id, None)
        if group := self._group_of.pop(machine_id, None):
            del self._alike[group][machine_id]
            if not self._alike[group]:
                del self._alike[group]
        node = self._view.nodes.get(machine_id)
        if node is None or node.is_head or node.machine.making:
            return None
        self._group_of[machine_id] = group = phase(self._view, node), price_class(node.machine)
        self._alike.setdefault(group, {})[machine_id] = node.machine
        self._doing[machine_id] = _use(node.machine), group[0]
        return node.machine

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

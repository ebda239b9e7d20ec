"""Fitting requests into one node's room."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from orchestrator.model.demand import ACCELERATORS, Labels, Need, Purpose, Request, Resources, Selector

SLACK = 1e-6  # Ray counts in ten-thousandths, and sums of fractions are not exact.
_ON_EVERY_NODE = "node:__internal_implicit_resource_"  # Serve's cap on replicas: each node has 1 of each.


@dataclass(slots=True)
class Room:
    """What is left of one node."""

    left: dict[str, float]
    labels: Labels
    marks: frozenset[str] = frozenset()
    # By accelerator: what is left on each device that is partly taken. Ray puts a fraction on one device.
    shared: Mapping[str, tuple[float, ...]] | None = None

    @property
    def hosts(self) -> int:
        return 1

    def copy(self) -> "Room":
        return Room(dict(self.left), self.labels, self.marks, self.shared)

    def capacity(self, need: Need, most: int) -> int:
        for name, amount in need.resources:
            left = self.left.get(name)
            if left is None:
                left = 1.0 if name.startswith(_ON_EVERY_NODE) else 0.0
            left += SLACK
            if left < amount:
                return 0
            if left < amount * most:
                most = int(left / amount)
        for name, amount in need.accelerators:
            free, parts = self._devices(name)
            on_free = free * int((1 + SLACK) / amount) if amount < 1 else int(free / amount)
            most = min(most, on_free + sum(int((part + SLACK) / amount) for part in parts))
        if need.selector and not all(term.holds(self.labels) for term in need.selector):
            return 0
        return most if need.apart is None else min(most, int(need.apart not in self.marks))

    def take(self, need: Need, most: int) -> int:
        count = self.capacity(need, most)
        if count:
            for name, amount in need.accelerators:
                if amount < 1:
                    self._share(name, amount, count)
            for name, amount in need.resources:
                self.left[name] = self.left.get(name, 1.0) - amount * count
            if need.apart:
                self.marks |= {need.apart}
        return count

    def _devices(self, name: str) -> tuple[int, tuple[float, ...]]:
        """How many are free, and what is left of the others. Ray tells only the sum, so this is at best."""
        left = self.left[name]
        if self.shared and name in self.shared:
            return round(left - sum(self.shared[name])), self.shared[name]
        part = left - int(left + SLACK)
        return int(left + SLACK), (part,) if part > SLACK else ()

    def _share(self, name: str, amount: float, count: int) -> None:
        """As Ray does: the fullest device that has the room."""
        free, parts = self._devices(name)
        after = []
        for part in (*sorted(parts), *[1.0] * free):
            taken = min(int((part + SLACK) / amount), count)
            count -= taken
            if SLACK < part - taken * amount < 1:
                after.append(part - taken * amount)
        self.shared = {**(self.shared or {}), name: tuple(after)}


def accelerators_in(resources: Resources) -> float:
    return sum(resources[name] for name in ACCELERATORS.intersection(resources))


def could_be_anywhere(name: str) -> bool:
    return name.startswith(_ON_EVERY_NODE)


def least_of(needs: Iterable[Need]) -> Need:
    """A room that cannot take this can take none of them."""
    amounts = [dict(need.resources) for need in needs]
    shared = set(amounts[0]).intersection(*amounts) - ACCELERATORS if amounts else ()
    return Need(tuple((name, min(each[name] for each in amounts)) for name in sorted(shared)))


def on_one_node(bundles: Iterable[Request]) -> Need:
    total: dict[str, float] = {}
    terms: Selector = ()
    fractions: dict[str, list[float]] = {}
    for bundle in bundles:
        terms += tuple(term for term in bundle.selectors[0] if term not in terms)
        for name, amount in bundle.resources:
            if name in ACCELERATORS and amount < 1:
                fractions.setdefault(name, []).append(amount)
            else:
                total[name] = total.get(name, 0) + amount
    for name, amounts in fractions.items():
        room = Room({name: len(amounts)}, {})
        for amount in sorted(amounts, reverse=True):
            room.take(Need(((name, amount),)), 1)
        devices = len(amounts) - room._devices(name)[0]
        total[name] = total.get(name, 0) + (devices if devices > 1 or name in total else sum(amounts))
    return Need(tuple(sorted(total.items())), terms, purpose=Purpose.GROUP)


def hardest_first(counts: Mapping[Need, int]) -> dict[Need, int]:
    def difficulty(need: Need) -> tuple[object, ...]:
        amounts = sorted((amount for _, amount in need.resources), reverse=True)
        return -need.purpose, bool(need.selector), bool(need.accelerators), len(amounts), amounts

    return {need: counts[need] for need in sorted(counts, key=difficulty, reverse=True)}

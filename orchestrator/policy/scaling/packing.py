"""Fitting requests into room."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from orchestrator.model.demand import Labels, Request, Resources, Selector

_SLACK = 1e-6  # Ray counts in ten-thousandths, and sums of fractions are not exact.
_ON_EVERY_NODE = "node:__internal_implicit_resource_"  # Serve's cap on replicas: each node has 1 of each.
_NOT_A_MEASURE_OF_SIZE = ("memory", "object_store_memory", "accelerator_type:", "node:")
_ACCELERATORS = frozenset({"GPU", "TPU", "neuron_cores", "HPU", "NPU"})


@dataclass(frozen=True)
class Need:
    """A request with one of its selectors chosen."""

    resources: tuple[tuple[str, float], ...]
    selector: Selector = ()
    apart: str | None = None  # No two needs with this mark share a node.

    @classmethod
    def of(cls, request: Request, choice: int = 0, apart: str | None = None) -> "Need":
        return cls(request.resources, request.selectors[min(choice, len(request.selectors) - 1)], apart)

    @property
    def difficulty(self) -> tuple[object, ...]:
        amounts = dict(self.resources)
        largest_first = sorted(amounts.values(), reverse=True)
        return bool(self.selector), has_accelerator(amounts), len(amounts), largest_first


@dataclass
class Room:
    """What is left of one node."""

    left: dict[str, float]
    labels: Labels
    marks: set[str] = field(default_factory=set)

    def copy(self) -> "Room":
        return Room(dict(self.left), self.labels, set(self.marks))

    def capacity(self, need: Need, most: int) -> int:
        for name, amount in need.resources:
            left = self.left.get(name)
            if left is None:
                left = 1.0 if name.startswith(_ON_EVERY_NODE) else 0.0
            left += _SLACK
            if left < amount:
                return 0
            if left < amount * most:
                most = int(left / amount)
        if need.apart in self.marks:
            return 0
        if need.selector and not all(term.holds(self.labels) for term in need.selector):
            return 0
        return min(most, 1) if need.apart else most

    def take(self, need: Need, most: int) -> int:
        count = self.capacity(need, most)
        if count:
            for name, amount in need.resources:
                self.left[name] = self.left.get(name, 1.0) - amount * count
            if need.apart:
                self.marks.add(need.apart)
        return count


def has_accelerator(resources: Resources) -> bool:
    return any(resources[name] > 0 for name in _ACCELERATORS.intersection(resources))


def could_be_anywhere(name: str) -> bool:
    return name.startswith(_ON_EVERY_NODE)


def least_of(needs: Iterable[Need]) -> Need:
    """A room that cannot take this can take none of them."""
    amounts = [dict(need.resources) for need in needs]
    shared = set(amounts[0]).intersection(*amounts) if amounts else ()
    return Need(tuple((name, min(each[name] for each in amounts)) for name in sorted(shared)))


def fill(room: Room, needs: Iterable[tuple[Need, int]], least: Need) -> Iterator[tuple[Need, int]]:
    """Takes what fits, in order."""
    for need, count in needs:
        if taken := room.take(need, count):
            yield need, taken
            if not room.capacity(least, 1):
                return


def trial(
    resources: Resources, labels: Labels, needs: Iterable[tuple[Need, int]], least: Need
) -> tuple[float, int]:
    """Fills a new node with `needs`. Gives the share of it that is used, and how many needs it took."""
    room = Room(dict(resources), labels)
    taken = sum(count for _, count in fill(room, needs, least))
    shares = [
        1 - room.left[name] / total
        for name, total in resources.items()
        if total > 0 and not name.startswith(_NOT_A_MEASURE_OF_SIZE)
    ]
    memory = 1 - room.left["memory"] / resources["memory"] if resources.get("memory") else 0.0
    return round(max(sum(shares) / max(len(shares), 1), memory), 4), taken


def merged(requests: Iterable[Request]) -> Need:
    total: dict[str, float] = {}
    terms: Selector = ()
    for request in requests:
        terms += tuple(term for term in request.selectors[0] if term not in terms)
        for name, amount in request.resources:
            total[name] = total.get(name, 0) + amount
    return Need(tuple(sorted(total.items())), terms)


def hardest_first(counts: Mapping[Need, int]) -> dict[Need, int]:
    return dict(sorted(counts.items(), key=lambda entry: entry[0].difficulty, reverse=True))

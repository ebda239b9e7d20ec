"""The greedy half of the choice of nodes: fills new nodes with needs, the best buy first."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from orchestrator.model.demand import Need, Purpose
from orchestrator.policy.scaling.packing import SLACK, Room

_FEW_NEEDS = 16
_MISSES = 4
_CANDIDATES = 8  # Of more needs, a new node is filled from so many, from the hardest to the easiest.

Load = tuple[tuple[int, int], ...]  # Needs by their place in the problem, with counts, in the order taken.
Rooms = tuple[Room, Room]  # For work, and for the floor, which counts the same node again.


@dataclass(frozen=True)
class Option:
    """A kind of machine that may be bought, or a node that is at hand."""

    free: Room
    size: Room
    rank: int  # Nothing is spent on a higher one that a lower one could spare.
    weight: float  # 0 for one at hand.
    uses: Sequence[tuple[str, float]]  # Of each limit, for one node.
    accelerators: float = 0  # That are bought with it.


class Lot(NamedTuple):
    """Nodes of one option, each with the same load."""

    option: int
    nodes: int
    load: Load
    rooms: Rooms


@dataclass
class Draft:
    lots: list[Lot]
    left: list[int]  # Of each need.
    limits: dict[str, float]  # What is left of each.
    accelerators: float  # How many more may be bought: as many as the work that needs them would buy alone.
    may_add_accelerators: bool = False  # Beyond those, as plain work may have taken room from that work.
    spread: int = 1  # A new node first takes only its share of each need, as one of so many.

    def copy(self) -> "Draft":
        return Draft(list(self.lots), list(self.left), dict(self.limits), self.accelerators)


class Loader:
    def __init__(self, options: Sequence[Option], needs: Sequence[Need], plain: Iterable[Need]) -> None:
        """`plain` are the needs for which no accelerator is bought."""
        self.options, self.needs = options, needs
        self.steps = 0  # Work done, which bounds a search where a clock cannot.
        self._side = [need.purpose is Purpose.FLOOR for need in needs]
        self.is_plain = list(map(frozenset(plain).__contains__, needs))
        # On a node with accelerators, what was bought for and what must not wait come before the rest.
        self._is_first = [
            not p or n.purpose is Purpose.GROUP for n, p in zip(needs, self.is_plain, strict=True)
        ]
        self.fitting = [
            [
                n
                for n, need in enumerate(needs)
                if (each.size if self._side[n] else each.free).capacity(need, 1)
            ]
            for each in options
        ]

    def worth(self) -> list[float]:
        """Of each need: what its share of a new node costs, where that is least."""
        least = [math.inf] * len(self.needs)
        for option, fitting in zip(self.options, self.fitting, strict=True):
            sizes = option.size.left
            for n in fitting if option.weight else ():
                share = 1e-4
                for name, amount in self.needs[n].resources:
                    if amount > share * sizes.get(name, 1):
                        share = amount / sizes.get(name, 1)
                least[n] = min(least[n], option.weight * share)
        dearest = max(option.weight for option in self.options)
        return [min(each, dearest) for each in least]

    def is_hopeless(self, draft: Draft) -> bool:
        """Whether the limits surely allow less of a resource, or fewer nodes apart, than the work needs."""
        wanted: dict[str, float] = defaultdict(float)
        for need, count in zip(self.needs, draft.left, strict=True):
            for name, amount in (*need.resources, *([(need.apart, 1)] if need.apart else ())):
                wanted[name] += amount * count
        usable = [
            (o, self.affordable(draft, n, 10**9)) for n, o in enumerate(self.options) if self.fitting[n]
        ]
        return any(_most_of(name, usable, draft.limits) + SLACK < amount for name, amount in wanted.items())

    def affordable(self, draft: Draft, option: int, most: int) -> int:
        for name, amount in self.options[option].uses:
            if amount * most > (left := draft.limits[name]):
                most = int(left / amount) if left >= amount else 0
        if (amount := self.options[option].accelerators) * most > draft.accelerators and amount:
            return most if draft.may_add_accelerators else max(int(draft.accelerators / amount), 0)
        return most

    def add(self, draft: Draft, lot: Lot) -> None:
        draft.lots.append(lot)
        self._count(draft, lot, lot.nodes)

    def add_as_needed(self, draft: Draft, lot: Lot, most: float = math.inf) -> None:
        if nodes := self.affordable(draft, lot.option, int(min(_repeats(lot.load, draft.left), most))):
            self.add(draft, Lot(lot.option, nodes, lot.load, lot.rooms))

    def remove(self, draft: Draft, index: int, nodes: int) -> None:
        lot = draft.lots[index]
        draft.lots[index : index + 1] = [lot._replace(nodes=lot.nodes - nodes)] * (nodes < lot.nodes)
        self._count(draft, lot, -nodes)

    def _count(self, draft: Draft, lot: Lot, nodes: int) -> None:
        for n, count in lot.load:
            draft.left[n] -= count * nodes
        for name, amount in self.options[lot.option].uses:
            draft.limits[name] -= amount * nodes
        draft.accelerators -= self.options[lot.option].accelerators * nodes

    def holding(self, option: int, load: Load) -> Lot | None:
        """One node with this very load, if it fits."""
        rooms = self._rooms(option)
        self.steps += 2 + len(load)
        fits = all(rooms[self._side[n]].take(self.needs[n], count) == count for n, count in load)
        return Lot(option, 1, load, rooms) if fits else None

    def top_up(self, draft: Draft, worth: Sequence[float]) -> None:
        """Puts what is left into the room that the draft's nodes have to spare."""
        index = 0
        while index < len(draft.lots) and any(draft.left):
            lot = draft.lots[index]
            rooms = lot.rooms[0].copy(), lot.rooms[1].copy()
            if more := self._fill(rooms, _rest(self._candidates(lot.option, draft.left), draft.left), worth):
                nodes = min(lot.nodes, _repeats(more, draft.left))
                self.remove(draft, index, nodes)
                self.add(draft, Lot(lot.option, nodes, lot.load + more, rooms))
            else:
                index += 1

    def buy(self, draft: Draft, worth: Sequence[float], burdens: Mapping[int, tuple[int, float]]) -> None:
        """By option: a rank, and what a node counts as costing. A buy is weighed again when it leads."""
        queue: list[tuple[int, float, float, int, Lot]] = []

        def consider(option: int) -> None:
            if self.affordable(draft, option, 1) and (lot := self.new_lot(draft, option, worth)):
                value, (rank, burden) = sum(worth[n] * count for n, count in lot.load), burdens[option]
                ratio = (
                    float(f"{value / burden:.6g}") if burden else math.inf
                )  # Of equal buys, the larger leaves room under limits.
                heapq.heappush(queue, (rank, -ratio, -value, option, lot))

        for option in burdens:
            consider(option)
        while queue:
            *_, option, lot = heapq.heappop(queue)
            self.add_as_needed(draft, lot)
            consider(option)

    def new_lot(self, draft: Draft, option: int, worth: Sequence[float]) -> Lot | None:
        left, rooms, load = draft.left, self._rooms(option), Load()
        candidates, has_accelerators = self._candidates(option, left), self.options[option].accelerators
        if draft.spread > 1:
            load = self._fill(rooms, {n: math.ceil(left[n] / draft.spread) for n in candidates}, worth)
        if has_accelerators:
            first = islice((n for n in self.fitting[option] if left[n] and self._is_first[n]), _CANDIDATES)
            load += self._fill(rooms, _rest(first, left, load), worth)
            if not draft.may_add_accelerators and all(self.is_plain[n] for n, _ in load):
                return None
        load += self._fill(rooms, _rest(candidates, left, load), worth)
        if len(self.needs) > _FEW_NEEDS:
            load += self._sweep(rooms, option, left, {n for n, _ in load})
        return Lot(option, 1, load, rooms) if load else None

    def trade_down(self, draft: Draft, first: int, allowed: Iterable[int]) -> None:
        """Moves each lot from `first` on to the cheapest option that holds its load."""
        by_cost = sorted(allowed, key=lambda n: (self.options[n].rank, self.options[n].weight))
        for lot in draft.lots[first:]:
            self.remove(draft, first, lot.nodes)
            nodes = lot.nodes
            for option in by_cost[: by_cost.index(lot.option)]:
                if (moved := self.affordable(draft, option, nodes)) and (
                    new := self.holding(option, lot.load)
                ):
                    self.add(draft, new._replace(nodes=moved))
                    nodes -= moved
            if nodes := self.affordable(draft, lot.option, nodes):
                self.add(draft, lot._replace(nodes=nodes))

    def _rooms(self, option: int) -> Rooms:
        return self.options[option].free.copy(), self.options[option].size.copy()

    def _candidates(self, option: int, left: Sequence[int]) -> list[int]:
        waiting = list(filter(left.__getitem__, self.fitting[option]))
        if len(self.needs) <= _FEW_NEEDS or len(waiting) <= _CANDIDATES:
            return waiting
        return [waiting[n * (len(waiting) - 1) // (_CANDIDATES - 1)] for n in range(_CANDIDATES)]

    def _fill(self, rooms: Rooms, wanted: dict[int, int], worth: Sequence[float]) -> Load:
        """Takes the need that is worth most for the room that it uses, by halves, so that needs mix."""
        load = []
        while wanted:
            self.steps += len(wanted) + 2
            best, best_merit = -1, -1.0
            for n, pressure in list(self._pressures(rooms, wanted)):
                if pressure < 0:
                    del wanted[n]
                elif worth[n] > best_merit * pressure:
                    best, best_merit = n, worth[n] / pressure
            if best < 0:
                break
            room, need, count = rooms[self._side[best]], self.needs[best], wanted[best]
            if len(wanted) > 1 and count > 1:
                count = min(count, (room.capacity(need, 2 * count) + 1) // 2)
            if taken := room.take(need, count):
                load.append((best, taken))
            wanted[best] -= taken
            if not (taken == count and taken and wanted[best]):
                del wanted[best]
        return tuple(load)

    def _sweep(self, rooms: Rooms, option: int, left: Sequence[int], had: Collection[int]) -> Load:
        """A large node has room for more kinds of need than its candidates. The easiest come first."""
        load, misses = [], 0
        for n in filter(left.__getitem__, reversed(self.fitting[option])):
            if n not in had:
                self.steps += 1
                if taken := rooms[self._side[n]].take(self.needs[n], left[n]):
                    load.append((n, taken))
                elif (misses := misses + 1) == _MISSES:
                    break
        return tuple(load)

    def _pressures(self, rooms: Rooms, needs: Iterable[int]) -> Iterator[tuple[int, float]]:
        """The sum of each need's shares of what is left, or -1 if it cannot fit."""
        for n in needs:
            have, pressure = rooms[self._side[n]].left, SLACK
            for name, amount in self.needs[n].resources:
                left = have.get(name, 1.0) + SLACK
                if left < amount:
                    pressure = -1
                    break
                pressure += amount / left
            yield n, pressure


def _most_of(resource: str, options: Sequence[tuple[Option, int]], limits: Mapping[str, float]) -> float:
    """With all of each option that can be had, or one limit all spent on what gives most for it."""
    total, under, best = 0.0, defaultdict[str, float](float), defaultdict[str, float](float)
    for option, nodes in options:
        amount = option.free.left.get(resource, option.free.hosts)  # Each host has one of a mark.
        total += amount * nodes
        for limit, use in option.uses:
            under[limit] += amount * nodes
            best[limit] = max(best[limit], amount / use)
    return min([total, *(total - under[each] + rate * limits[each] for each, rate in best.items() if rate)])


def _rest(needs: Iterable[int], left: Sequence[int], taken: Load = ()) -> dict[int, int]:
    rest = {n: left[n] for n in needs}
    for n, count in (each for each in taken if each[0] in rest):
        rest[n] -= count
        if not rest[n]:
            del rest[n]
    return rest


def _repeats(load: Load, left: Sequence[int]) -> int:
    """How many nodes could have this load."""
    counts: dict[int, int] = {}
    for n, count in load:
        counts[n] = counts.get(n, 0) + count
    return min(left[n] // count for n, count in counts.items())

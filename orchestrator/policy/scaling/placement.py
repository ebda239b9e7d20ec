"""Counting needs on the nodes that run or are on their way."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

from orchestrator.model.demand import Need, Purpose
from orchestrator.model.plan import Load
from orchestrator.policy.scaling.bins import Bin
from orchestrator.policy.scaling.packing import Room, least_of


class Placement:
    """It leaves the bins as they are, so that another can be tried."""

    def __init__(self, needs: Mapping[Need, int]) -> None:
        self.left = dict(needs)
        self.where: dict[Need, list[tuple[Bin, int]]] = {}
        self.loads: dict[Bin, list[tuple[Need, int]]] = {}

    def first_fit(self, bins: Sequence[Bin], unplaceable: Collection[Need] = ()) -> "Placement":
        """Ray has had time to place the `unplaceable`, so what a node has left of its GPUs is of no use."""
        for purpose, group in groupby(list(self.left), lambda need: need.purpose):
            self._fit(list(group), bins, purpose is Purpose.FLOOR, unplaceable)
        return self

    def repeat(self, loads: Sequence[Load], bins: Sequence[Bin]) -> "Placement":
        """Counts on each node what an earlier plan did. New nodes are known there only by their type."""
        by_name, named = {each.name: each for each in bins if each.is_named}, {load.node for load in loads}
        spare: dict[tuple[str, int], list[Bin]] = {}
        for each in (each for each in bins if not (each.is_named and each.name in named)):
            spare.setdefault((each.node_type, each.host_number), []).append(each)
        for load in loads:
            kind = load.node_type, load.host_number
            others = [by_name[load.node]] if load.node in by_name else spare.get(kind, [])
            for _ in range(min(load.nodes, len(others))):
                each = others.pop()  # Those on their way, and then the idle.
                rooms = each.free.copy(), each.size.copy()
                for need, count in load.needs:
                    if taken := rooms[need.purpose is Purpose.FLOOR].take(
                        need, min(count, self.left.get(need, 0))
                    ):
                        self.count(each, need, taken)
        return self

    def count(self, where: Bin, need: Need, on_each: int) -> None:
        self.where.setdefault(need, []).append((where, on_each * where.nodes))
        self.loads.setdefault(where, []).append((need, on_each))
        if left := self.left[need] - on_each * where.nodes:
            self.left[need] = left
        else:
            del self.left[need]

    def take_back(self, where: Bin) -> tuple[tuple[Need, int], ...]:
        load = tuple(self.loads.pop(where))
        for need, count in load:
            self.left[need] = self.left.get(need, 0) + count
            self.where[need].remove((where, count))
        return load

    def singly(self, bins: Iterable[Bin]) -> list[Bin]:
        """With a bin for each new node, so that more can be counted on them."""
        found = []
        for each in bins:
            found += (apart := each.apart() if each.nodes > 1 else [each])
            if load := self.loads.pop(each, None):
                self.loads |= {one: list(load) for one in apart}
        return found

    def summary(self) -> tuple[Load, ...]:
        loads = self.loads.items()
        return tuple(Load(b.name, b.node_type, load, b.nodes, b.host_number) for b, load in loads)

    def _fit(
        self, needs: list[Need], bins: Sequence[Bin], is_floor: bool, unplaceable: Collection[Need]
    ) -> None:
        """A node takes the same as the last that was like it, for as long as all of that is left."""
        left, least, others = self.left, least_of(needs), len(self.left) - len(needs)
        resources = sorted({name for need in needs for name, _ in need.resources})
        terms = {term for need in needs for term in need.selector}
        known: dict[object, list[tuple[Need, int]]] = {}
        for each in bins:
            room = self._room(each, is_floor)
            labels = terms and frozenset(term for term in terms if term.holds(room.labels))
            kind = (
                *map(room.left.get, resources),
                labels or None,
                room.marks,
                each.is_stuck,
                room.shared and each,
            )
            load = known.get(kind)
            if load is None or any(left.get(need, 0) < count for need, count in load):
                needs = needs if load is None else [need for need in needs if need in left]
                allowed = (n for n in needs if n not in unplaceable) if each.is_stuck else needs
                load = known[kind] = self._load_for(room, allowed, least) if room.capacity(least, 1) else []
            for need, count in load:
                self.count(each, need, count)
            if len(left) == others:
                return

    def _load_for(self, room: Room, needs: Iterable[Need], least: Need) -> list[tuple[Need, int]]:
        room, load = room.copy(), []
        for need in needs:
            if room.capacity(need, 1) and need in self.left:
                load.append((need, room.take(need, self.left[need])))
                if not room.capacity(least, 1):
                    break
        return load

    def _room(self, where: Bin, is_floor: bool) -> Room:
        room = where.size if is_floor else where.free
        if where in self.loads:
            room = room.copy()
            for need, count in self.loads[where]:
                room.take(need, count * ((need.purpose is Purpose.FLOOR) is is_floor))
        return room

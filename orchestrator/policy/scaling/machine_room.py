"""The room on a new machine of several hosts, which is bought as one and filled host by host."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.model.demand import Need, Purpose
from orchestrator.policy.scaling.packing import Room
from orchestrator.policy.scaling.shapes import Expectation

Load = tuple[tuple[Need, int], ...]


@dataclass(frozen=True, slots=True)
class _Alike:
    """Hosts that have taken the same. A machine may have hundreds."""

    numbers: range
    room: Room  # Of each. It is never changed.
    load: Load = ()

    def after(self, numbers: range, need: Need, count: int) -> "_Alike":
        room = self.room.copy()
        return _Alike(numbers, room, (*self.load, (need, room.take(need, count))))


@dataclass(slots=True)
class MachineRoom(Room):
    """`left` is the sum over its hosts."""

    parts: Sequence[_Alike] = ()
    number_label: str = ""

    @classmethod
    def of(cls, expectation: Expectation) -> "MachineRoom":
        layout, first, other = expectation.layout, expectation.shape, expectation.on_host(1)
        labels = {key: value for key, value in other.labels.items() if key != layout.number_label}
        parts = (
            _Alike(range(1, layout.hosts), Room(dict(other.resources), labels)),
            _Alike(range(1), Room(dict(first.resources), first.labels)),  # Last: some work needs it.
        )
        return cls(expectation.total, first.labels, parts=parts, number_label=layout.number_label)

    @property
    def hosts(self) -> int:
        return sum(len(part.numbers) for part in self.parts)

    def copy(self) -> "MachineRoom":
        return replace(self, left=dict(self.left))

    def capacity(self, need: Need, most: int) -> int:
        return min(sum(part.room.capacity(need, most) * len(part.numbers) for part in self._for(need)), most)

    def take(self, need: Need, most: int) -> int:
        parts, wanted = [], most
        for part in self._for(need):
            free = part.numbers
            while free and wanted and (each := part.room.capacity(need, wanted)):
                filled = min(len(free), wanted // each)
                parts.append(part.after(free[:filled], need, each))
                free, wanted = free[filled:], wanted - filled * each
            parts += [replace(part, numbers=free)] * bool(free)
        self.parts = parts
        for name, amount in need.resources if wanted < most else ():
            self.left[name] = self.left.get(name, self.hosts) - amount * (most - wanted)
        return most - wanted

    def loads_by_host(self, load: Load) -> list[Load]:
        """Work and the floor are each counted on all of the room."""
        rooms, loads = (self.copy(), self.copy()), [Load()] * self.hosts
        for need, count in load:
            rooms[need.purpose is Purpose.FLOOR].take(need, count)
        for part in (part for room in rooms for part in room.parts):
            for number in part.numbers:
                loads[number] += part.load
        return loads

    def _for(self, need: Need) -> Iterator[_Alike]:
        """Hosts are told apart by number only for a need that names another than the first."""
        key = self.number_label
        is_by_number = any(term.key == key and term.values != ("0",) for term in need.selector)
        for part in self.parts:
            if not is_by_number or key in part.room.labels:
                yield part
                continue
            for n in part.numbers:
                room = replace(part.room, labels={**part.room.labels, key: str(n)})
                yield _Alike(range(n, n + 1), room, part.load)

"""Which nodes a pass must look at for one kind of decision.

A node that was left as it is may rest. It is looked at again when it or its raylet changes, when its time
has come, or while the terms that it shares with other nodes differ from those that it was left under.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from orchestrator.model.nodes import Node
from orchestrator.model.view import View

Terms = TypeVar("Terms", bound=Hashable)
Place = tuple[float, int]


class Agenda(Generic[Terms]):
    def __init__(
        self, view: View, terms: Callable[[View], Terms], rank: Callable[[Node], float] = lambda _: 0
    ) -> None:
        """Nodes come by their rank, and then in the order of their arrival."""
        self._view, self._terms, self._rank = view, terms, rank
        self._changes = view.follow()
        self._awake: set[str] = set()
        self._resting: dict[Terms, set[str]] = {}
        self._rests: dict[str, tuple[Terms, float]] = {}
        self._first_end = math.inf

    def rest(self, node_id: str, terms: Terms, until: float) -> None:
        self._end_rest(node_id)
        self._changes.ids.discard(node_id)
        self._awake.discard(node_id)
        self._rests[node_id] = terms, until
        self._resting.setdefault(terms, set()).add(node_id)
        self._first_end = min(self._first_end, until)

    def wake(self, ids: Iterable[str]) -> None:
        for node_id in ids:
            self._end_rest(node_id)
            (self._awake.add if node_id in self._view.nodes else self._awake.discard)(node_id)

    def due(self, now: float) -> Iterator[tuple[Node, Terms]]:
        """One walk. As in a walk through all nodes, a change on the way counts for those that come later."""
        if now >= self._first_end:
            self.wake([node_id for node_id, (_, until) in self._rests.items() if now >= until])
            self._first_end = min((until for _, until in self._rests.values()), default=math.inf)
        nodes, place = self._view.nodes, (-math.inf, 0)
        self.wake(self._changes.take())
        terms, revision = self._terms(self._view), nodes.revision
        queue = self._after(place, self._not_resting(terms))
        while queue:
            (next_place, node_id), is_repeat = queue[0], heapq.heappop(queue)[0] <= place
            if is_repeat or node_id not in nodes:
                continue
            place = next_place
            self.wake([node_id])
            yield nodes[node_id], terms
            if nodes.revision != revision:
                self.wake(changed := self._changes.take())
                before, terms, revision = terms, self._terms(self._view), nodes.revision
                if terms != before:
                    queue = self._after(place, self._not_resting(terms))
                for entry in self._after(place, changed - {node_id}):
                    heapq.heappush(queue, entry)

    def _not_resting(self, terms: Terms) -> set[str]:
        return self._awake.union(*(ids for others, ids in self._resting.items() if others != terms))

    def _after(self, place: Place, ids: set[str]) -> list[tuple[Place, str]]:
        nodes = self._view.nodes
        entries = (((self._rank(nodes[each]), nodes.arrivals[each]), each) for each in ids if each in nodes)
        return sorted(entry for entry in entries if entry[0] > place)

    def _end_rest(self, node_id: str) -> None:
        if rest := self._rests.pop(node_id, None):
            (ids := self._resting[rest[0]]).remove(node_id)
            if not ids:
                del self._resting[rest[0]]

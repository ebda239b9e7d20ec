"""The view's nodes, and which of them have changed."""

import weakref
from collections.abc import Callable, Iterable

from orchestrator.model.nodes import Node


class Changes:
    """The ids of the nodes that have come, gone or changed since one reader last asked. At first, all."""

    def __init__(self, ids: Iterable[str], catch_up: Callable[[], None]) -> None:
        self.ids, self._catch_up = set(ids), catch_up

    def take(self) -> set[str]:
        self._catch_up()
        ids, self.ids = self.ids, set()
        return ids


class NodeTable(dict[str, Node]):
    """By id, in the order of their arrival. It is written only by assignment and `del`."""

    def __init__(self) -> None:
        self.revision = 0
        self.arrivals: dict[str, int] = {}  # The revision at which each came.
        self._readers: list[weakref.ref[Changes]] = []

    def __setitem__(self, node_id: str, node: Node) -> None:
        super().__setitem__(node_id, node)
        self.touch(node_id)
        self.arrivals.setdefault(node_id, self.revision)

    def __delitem__(self, node_id: str) -> None:
        super().__delitem__(node_id)
        del self.arrivals[node_id]
        self.touch(node_id)

    def touch(self, *ids: str) -> None:
        self.revision += 1
        for reader in self._readers:
            if changes := reader():
                changes.ids.update(ids)

    def follow(self, catch_up: Callable[[], None]) -> Changes:
        changes = Changes(self, catch_up)
        self._readers = [*(each for each in self._readers if each()), weakref.ref(changes)]
        return changes

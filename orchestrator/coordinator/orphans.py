"""`orphan_minutes`: times how long Ray has been gone, and tells worker nodes that a coordinator lives."""

from functools import partial

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.coordinator.nodes import Nodes
from orchestrator.model.jobs import GiveWord
from orchestrator.policy.leaving.orphans import orphaned_at

_WORDS = 4  # In the time that a node waits for one.


class Orphans(Duty):
    def __init__(self, shared: Shared, nodes: Nodes) -> None:
        super().__init__(shared)
        self._nodes = nodes
        self._outage = Remembered[tuple[float | None, bool]](self._journal, "outage")
        self._gone_since, self._view.is_orphaned = self._outage.get("ray", (None, False))
        self._told_at: dict[str, float] = {}
        self._telling: set[str] = set()
        self._changes, self._earliest = self._view.follow(), 0.0  # No node was told before then.

    def start_counting_again(self, now: float) -> None:
        """For an `up`, which is about to start Ray."""
        if self._gone_since is not None:
            self._store(now, self._view.is_orphaned)

    def count_down(self, now: float) -> None:
        view = self._view
        since = None if view.ray else self._gone_since or now
        due = None if since is None else orphaned_at(view, since)
        is_orphaned = due is not None and (view.is_orphaned or now >= due)
        view.orphaned_at = min(due, now) if due and is_orphaned else due
        if is_orphaned and not view.is_orphaned:
            self._journal.record(now, "Ray has been gone for `orphan_minutes`; releasing quiet worker nodes")
        if (since, is_orphaned) != (self._gone_since, view.is_orphaned):
            self._store(since, is_orphaned)

    def send_due_words(self, now: float) -> None:
        view, minutes = self._view, self._view.spec.settings.orphan_minutes
        changed = self._changes.take()
        if minutes is None or not view.spec.traits.can_power_off:
            self._told_at.clear()
            return
        for node_id in changed:
            if node_id not in view.nodes:
                self._told_at.pop(node_id, None)
            elif not view.nodes[node_id].is_head:
                self._told_at.setdefault(node_id, now)
        if now - self._earliest <= (pause := minutes * 60 / _WORDS):
            return
        for node in view.workers:
            if now - self._told_at[node.id] > pause and node.host.ip and node.id not in self._telling:
                self._telling.add(node.id)
                self._told_at[node.id] = now
                self._dispatcher.send(view.order(node, GiveWord()), 60, partial(self._on_result, node.id))
        self._earliest = min(self._told_at.values(), default=now)

    def _on_result(self, node_id: str, result: object, now: float) -> None:
        self._telling.remove(node_id)
        self._nodes.note_progress(node_id, result, now)

    def _store(self, since: float | None, is_orphaned: bool) -> None:
        self._gone_since, self._view.is_orphaned = since, is_orphaned
        self._outage.put("ray", None if since is None else (since, is_orphaned))

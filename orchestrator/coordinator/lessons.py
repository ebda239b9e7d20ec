"""What the coordinator learns as it goes: the shapes of nodes, and which types and hosts let it down."""

from collections import defaultdict
from dataclasses import replace

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.demand import Shape
from orchestrator.model.nodes import Node, State
from orchestrator.model.recipes import has_other_hardware, start_digest
from orchestrator.model.report import Notice
from orchestrator.model.text import duration
from orchestrator.model.view import Bar
from orchestrator.policy import backoff
from orchestrator.policy.node.health import live_raylet
from orchestrator.policy.scaling.shapes import Shapes

_SOLD_OUT_SECONDS = 300.0
_POOL_SECONDS = 30.0  # Asking a pool costs nothing, and another cluster may give a host back at any time.


class Lessons(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        view, journal = self._view, self._journal
        view.shapes = self._shapes = Remembered(journal, "shape", Shape)
        view.bars = self._bars = Remembered(journal, "bar", Bar)
        view.failed_hosts = self._failed_hosts = Remembered[float](journal, "failed-host")
        # When, by node type and then by place.
        self._sold_out: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._waited_in_vain: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def sold_out(self, node_type: str, place: str, now: float) -> None:
        self._sold_out[node_type][place] = now

    def to_avoid(self, node_type: str, now: float) -> tuple[str, ...]:
        lately = (place for place, at in self._sold_out[node_type].items() if now - at < _SOLD_OUT_SECONDS)
        hosts = self._failed_hosts if self._view.spec.traits.lends_hosts else ()
        return tuple(filter(None, (*lately, *self._waited_in_vain[node_type], *hosts)))

    def _note_vain_wait(self, node: Node, now: float) -> None:
        """A wait may take hours, so a zone is avoided until every other has had its turn."""
        zones, zone = self._waited_in_vain[node.machine.node_type], node.machine.zone
        if zones.get(zone, now) < node.lease.created_at:  # It was asked all the same.
            zones.clear()
        zones[zone] = now

    def refused(self, node_type: str, reason: str, now: float, at_least: float = 0) -> None:
        bar = backoff.bar_after_refusal(self._view.bars.get(node_type), reason, now)
        until = min(bar.until, now + _POOL_SECONDS) if self._view.spec.traits.lends_hosts else bar.until
        self._bar(node_type, replace(bar, until=max(until, now + at_least)), now)

    def forgive(self, only_refusals: bool = False) -> None:
        for node_type in [k for k, bar in self._view.bars.items() if not (only_refusals and bar.is_setup)]:
            self._bars.put(node_type, None)

    def note_move(self, old: Node | None, node: Node, now: float) -> None:
        view, node_type = self._view, node.machine.node_type
        if node.is_head or old is None:
            return
        if node.state is State.READY and (old.state is not State.READY or node.record is not old.record):
            self._learn_shape(node)
            self._failed_hosts.put(node.id, None)
            bar = view.bars.get(node_type)
            if bar and old.cluster_id is None and (bar.is_setup or node.lease.created_at > bar.since):
                self._bars.put(node_type, None)
        elif node.lease.is_replaced and not old.lease.is_replaced and not node.host.number:
            why = old.reason if old.trouble.failure else node.reason
            traits, has_failed_before = view.spec.traits, node.id in view.failed_hosts
            if traits.fixed_hosts or traits.lends_hosts:
                self._failed_hosts.put(node.id, now)
            if traits.fixed_hosts or (traits.lends_hosts and not has_failed_before):
                return  # One host's trouble says nothing of the next.
            if traits.lends_hosts:  # The pool had no other.
                self.refused(node_type, f"{node.id}: {why}", now)
            elif old.machine.making:  # The cloud has none to give. That is no fault of the file's.
                self._note_vain_wait(node, now)
                self.refused(node_type, why, now)
            elif node.cluster_id is None:
                self._bar(node_type, backoff.bar_after_failed_node(view.bars.get(node_type), why, now), now)

    def _learn_shape(self, node: Node) -> None:
        view, machine = self._view, node.machine
        raylet, start = live_raylet(view, node), node.record.start if node.record else None
        is_typical = machine.node_type in view.spec.node_types and not has_other_hardware(view.spec, machine)
        if raylet and start and is_typical and start.digest == start_digest(view.deployment, node.host):
            for key, shape in Shapes(self._view).lessons(node, raylet).items():
                self._shapes.put(key, shape)

    def _bar(self, node_type: str, bar: Bar, now: float) -> None:
        self._bars.put(node_type, bar)
        text = f"{node_type} is not launched for {duration(bar.until - now)}: {bar.reason}"
        self._journal.record(now, text)
        self._dispatcher.announce(Notice(text, is_warning=True))

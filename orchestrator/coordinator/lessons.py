"""What the coordinator learns as it goes: the shapes of nodes, and which types and hosts let it down."""

from dataclasses import asdict, replace

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.model.demand import Shape
from orchestrator.model.nodes import Node, State
from orchestrator.model.recipes import has_other_hardware, start_digest
from orchestrator.model.report import Notice
from orchestrator.model.text import duration
from orchestrator.model.view import Bar
from orchestrator.policy import backoff
from orchestrator.policy.node.health import live_raylet
from orchestrator.policy.scaling.shapes import Shapes


class Lessons(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        view, journal = self._view, self._journal
        view.shapes.update({key: Shape(**fields) for key, fields in journal.lessons("shape").items()})
        view.bars.update({name: Bar(**fields) for name, fields in journal.lessons("bar").items()})
        view.failed_hosts.update(journal.lessons("failed-host"))

    def refused(self, node_type: str, reason: str, now: float, at_least: float = 0) -> None:
        bar = backoff.bar_after_refusal(self._view.bars.get(node_type), reason, now)
        self._bar(node_type, replace(bar, until=max(bar.until, now + at_least)), now)

    def forgive(self, only_refusals: bool = False) -> None:
        for node_type in [k for k, bar in self._view.bars.items() if not (only_refusals and bar.is_setup)]:
            self._lift(node_type)

    def note_move(self, old: Node | None, node: Node, now: float) -> None:
        view, node_type = self._view, node.machine.node_type
        if node.is_head or old is None:
            return
        if node.state is State.READY and (old.state is not State.READY or node.record is not old.record):
            self._learn_shape(node)
            self._remember_host(node.id, None)
            bar = view.bars.get(node_type)
            if bar and old.cluster_id is None and (bar.is_setup or node.lease.created_at > bar.since):
                self._lift(node_type)
        elif node.lease.is_replaced and not old.lease.is_replaced and not node.host.number:
            if view.spec.traits.fixed_hosts:
                self._remember_host(node.id, now)  # One host's trouble says nothing of the next.
            elif node.cluster_id is None:
                why = old.reason if old.trouble.failure else node.reason
                self._bar(node_type, backoff.bar_after_failed_node(view.bars.get(node_type), why, now), now)

    def _learn_shape(self, node: Node) -> None:
        view, machine = self._view, node.machine
        raylet, start = live_raylet(view, node), node.record.start if node.record else None
        is_typical = machine.node_type in view.spec.node_types and not has_other_hardware(view.spec, machine)
        if raylet and start and is_typical and start.digest == start_digest(view.deployment, node.host):
            for key, shape in Shapes(self._view).lessons(node, raylet).items():
                self._view.shapes[key] = shape
                self._journal.learn("shape", key, asdict(shape))

    def _remember_host(self, host: str, failed_at: float | None) -> None:
        if failed_at is not None:
            self._view.failed_hosts[host] = failed_at
        elif self._view.failed_hosts.pop(host, None) is None:
            return
        self._journal.learn("failed-host", host, failed_at)

    def _bar(self, node_type: str, bar: Bar, now: float) -> None:
        self._view.bars[node_type] = bar
        self._journal.learn("bar", node_type, asdict(bar))
        text = f"{node_type} is not launched for {duration(bar.until - now)}: {bar.reason}"
        self._journal.record(now, text)
        self._dispatcher.announce(Notice(text, is_warning=True))

    def _lift(self, node_type: str) -> None:
        del self._view.bars[node_type]
        self._journal.learn("bar", node_type, None)

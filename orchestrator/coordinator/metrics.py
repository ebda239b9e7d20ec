"""Prometheus metrics, under the names of Ray's autoscaler where it has one, for Ray's dashboards."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import product

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from orchestrator.model.control import Event, Status
from orchestrator.model.cost_rows import Spent
from orchestrator.model.ledger import PHASES
from orchestrator.model.nodes import PIPELINE

_UPDATING = {state.value for state in PIPELINE}
_COUNTED_STATES = {"gone": "stopped_nodes", "ready": "successful_updates", "failed": "failed_updates"}
_COUNTERS = {
    "started_nodes": "Worker nodes that this coordinator has taken in",
    "stopped_nodes": "Worker nodes released",
    "successful_updates": "Times that a worker node became ready",
    "failed_updates": "Times that a worker node failed",
}


class Metrics(Collector):
    """`status` is asked on each scrape, so nothing is kept up between scrapes but the counters."""

    def __init__(self, head: str, status: Callable[[], Status]) -> None:
        self._head, self._status = head, status
        self._counts = Counter(dict.fromkeys(_COUNTERS, 0))
        self._states: dict[str, str] = {}

    def serve(self, host: str, port: int) -> None:
        registry = CollectorRegistry()
        registry.register(self)
        start_http_server(port, host, registry)

    def count(self, event: Event) -> None:
        is_news = event.node != self._head and event.state != self._states.get(event.node or "")
        if not (is_news and event.node and event.state):
            return
        self._counts["started_nodes"] += event.node not in self._states
        self._states[event.node] = event.state
        if event.state in _COUNTED_STATES:
            self._counts[_COUNTED_STATES[event.state]] += 1
        if event.state == "gone":
            del self._states[event.node]

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        session = status.ray.session if status.ray else ""
        for name, text, label, values in _gauges(status):
            family = GaugeMetricFamily(name, text, labels=["SessionName", *filter(None, [label])])
            for key, value in values.items():
                family.add_metric([session, *([key] if label else [])], value)
            yield family
        for name, text in _COUNTERS.items():
            counter = CounterMetricFamily(f"autoscaler_{name}", text, labels=["SessionName"])
            counter.add_metric([session], self._counts[name])
            yield counter
        labels = ["SessionName", "NodeType", "phase"]
        dollars = CounterMetricFamily("rayfleet_cost_dollars", "What machines have cost", labels=labels)
        seconds = CounterMetricFamily("rayfleet_machine_seconds", "How long machines have run", labels=labels)
        for (name, each), phase in product(status.cost.node_types.items(), PHASES):
            spent: Spent = getattr(each, phase)
            seconds.add_metric([session, name, phase], spent.machine_hours * 3600)
            if spent.total is not None:
                dollars.add_metric([session, name, phase], spent.total)
        yield from (dollars, seconds)


def _gauges(status: Status) -> Iterator[tuple[str, str, str, Mapping[str, float]]]:
    """Each with its name, its help, its own label if it has one, and its values by that."""

    def by_type(*states: str) -> tuple[str, dict[str, int]]:
        counts = Counter(node.type for node in status.nodes if node.state in states)
        return "NodeType", {name: counts[name] for name in (*status.node_types, *counts)}

    workers = [node for node in status.nodes if not node.head]
    updating = [node for node in workers if node.state in _UPDATING]
    repairing, existing = sum(bool(n.restarts) for n in updating), sum(bool(n.ip) for n in workers)
    waiting = Counter[str]()
    for each in status.demand:
        waiting[each.waits_for] += each.count
    yield "autoscaler_active_nodes", "Nodes that are ready", *by_type("ready")
    yield "autoscaler_pending_nodes", "Nodes on their way", *by_type("requested", *_UPDATING)
    yield "autoscaler_recently_failed_nodes", "Nodes that have failed", *by_type("failed")
    yield "autoscaler_updating_nodes", "Worker nodes being set up or started", "", {"": len(updating)}
    yield "autoscaler_recovering_nodes", "Worker nodes being repaired", "", {"": repairing}
    yield "autoscaler_running_workers", "Worker nodes that exist", "", {"": existing}
    yield "autoscaler_cluster_resources", "Resources in Ray", "resource", status.resources
    yield "autoscaler_pending_resources", "Resources on their way", "resource", status.pending_resources
    yield "rayfleet_nodes", "Nodes by state", "state", Counter(node.state for node in status.nodes)
    yield "rayfleet_pending_requests", "Pending demand by what it waits for", "waits_for", waiting
    cost, stops_at = status.cost, status.autostop and status.autostop.stops_at
    prices = {name: each.price for name, each in cost.node_types.items()}
    yield "rayfleet_hourly_cost_dollars", "What the cluster costs an hour", "", _known({"": cost.hourly})
    yield "rayfleet_max_hourly_cost_dollars", "The cap on that", "", _known({"": cost.max_hourly_cost})
    yield "rayfleet_node_price_dollars", "What one more machine costs an hour", "NodeType", _known(prices)
    left = _known({"": max(stops_at - status.time, 0) if stops_at else None})
    yield "rayfleet_autostop_seconds", "Until autostop, while nothing uses the cluster", "", left


def _known(values: Mapping[str, float | None]) -> dict[str, float]:
    """An unknown price has no sample, since 0 would pass for free."""
    return {key: value for key, value in values.items() if value is not None}

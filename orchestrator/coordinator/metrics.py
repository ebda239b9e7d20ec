"""Prometheus metrics, under the names of Ray's autoscaler where it has one, for Ray's dashboards."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from orchestrator.model.control import Event, Status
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
        if (
            not (event.node and event.state)
            or event.node == self._head
            or event.state == self._states.get(event.node)
        ):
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
        nodes = status.nodes
        workers = [node for node in nodes if not node.head]

        def gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
            family = GaugeMetricFamily(name, text, labels=["SessionName", *filter(None, [label])])
            for key, value in values.items():
                family.add_metric([session, *([key] if label else [])], value)
            return family

        def by_type(*states: str) -> dict[str, int]:
            counts = Counter(node.type for node in nodes if node.state in states)
            return {name: counts[name] for name in (*status.node_types, *counts)}

        updating = [node for node in workers if node.state in _UPDATING]
        yield gauge("autoscaler_active_nodes", "Nodes that are ready", "NodeType", by_type("ready"))
        yield gauge(
            "autoscaler_pending_nodes", "Nodes on their way", "NodeType", by_type("requested", *_UPDATING)
        )
        yield gauge(
            "autoscaler_recently_failed_nodes", "Nodes that have failed", "NodeType", by_type("failed")
        )
        yield gauge(
            "autoscaler_updating_nodes", "Worker nodes being set up or started", "", {"": len(updating)}
        )
        yield gauge(
            "autoscaler_recovering_nodes",
            "Worker nodes being repaired",
            "",
            {"": sum(bool(n.restarts) for n in updating)},
        )
        yield gauge(
            "autoscaler_running_workers",
            "Worker nodes that exist",
            "",
            {"": sum(bool(n.ip) for n in workers)},
        )
        yield gauge("autoscaler_cluster_resources", "Resources in Ray", "resource", status.resources)
        yield gauge(
            "autoscaler_pending_resources", "Resources on their way", "resource", status.pending_resources
        )
        yield gauge("rayfleet_nodes", "Nodes by state", "state", Counter(node.state for node in nodes))
        waiting = Counter[str]()
        for each in status.demand:
            waiting[each.waits_for] += each.count
        yield gauge("rayfleet_pending_requests", "Pending demand by what it waits for", "waits_for", waiting)
        for name, text in _COUNTERS.items():
            counter = CounterMetricFamily(f"autoscaler_{name}", text, labels=["SessionName"])
            counter.add_metric([session], self._counts[name])
            yield counter

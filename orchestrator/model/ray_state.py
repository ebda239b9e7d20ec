"""What Ray says: the GCS about the cluster, and each raylet about itself."""

import enum
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.model.copies import changed
from orchestrator.model.demand import Demand, Labels, Resources, is_bundle_resource
from orchestrator.model.inspection import Versions
from orchestrator.model.machines import Host


@dataclass(frozen=True, slots=True)
class RayNode:
    """One run of a raylet. A restart makes a new one with the same instance id."""

    id: str
    instance_id: str
    ip: str
    port: int
    alive: bool
    is_head: bool = False
    started_ms: int = 0
    death: str = ""
    total: Resources = field(default_factory=dict)
    available: Resources = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    marks: frozenset[str] = frozenset()  # One for each placement group that has a bundle here.
    idle_since: float | None = None
    draining: bool = False

    @property
    def used(self) -> dict[str, float]:
        amounts = {name: total - self.available.get(name, 0) for name, total in self.total.items()}
        return {name: amount for name, amount in amounts.items() if amount > 1e-6}

    @property
    def own_resources(self) -> dict[str, float]:
        """Those that another node like this one would have too."""
        return {k: n for k, n in self.total.items() if not (k.startswith("node:") or is_bundle_resource(k))}


@dataclass(frozen=True)
class RayState:
    at: float  # When it was asked for, so nothing in it is older.
    cluster_id: str
    address: str
    versions: Versions
    nodes: tuple[RayNode, ...]
    demand: Demand = field(default_factory=Demand)
    session: str = ""
    needs_token: bool = False

    def node_on(self, host: Host) -> RayNode | None:
        """The newest live raylet of a host, or else its last one."""
        newest = self._newest
        if host.machine.is_head:
            return newest.get(("head", ""))
        named, unnamed = newest.get(("instance", host.id)), newest.get(("ip", host.ip))
        return max(named, unnamed, key=_recency) if named and unnamed else named or unnamed

    def has_live_twin(self, raylet: RayNode) -> bool:
        """Ray's own autoscaler may start a second raylet on a machine, beside the first."""
        return self._alive[_place(raylet)] > raylet.alive

    def with_nodes_of(self, earlier: "RayState") -> "RayState":
        """If they are equal. What has been worked out about them is then kept."""
        if self.nodes != earlier.nodes:
            return self
        return changed(
            earlier, {name: getattr(self, name) for name in self.__match_args__ if name != "nodes"}
        )

    def raylets_unlike(self, earlier: "RayState") -> list[RayNode]:
        """Those that have come, gone or changed."""
        if self.nodes is earlier.nodes:
            return []
        old = {node.id: node for node in earlier.nodes}
        new = [
            node for node in self.nodes if (before := old.pop(node.id, None)) is not node and before != node
        ]
        return [*new, *old.values()]

    @cached_property
    def _newest(self) -> dict[tuple[str, str], RayNode]:
        return {_place(node): node for node in sorted(self.nodes, key=_recency)}

    @cached_property
    def _alive(self) -> Counter[tuple[str, str]]:
        return Counter(_place(node) for node in self.nodes if node.alive)


def _place(node: RayNode) -> tuple[str, str]:
    if node.is_head:
        return "head", ""
    # A start command that clears the environment, as sudo does, leaves only the address to go by.
    return ("instance", node.instance_id) if node.instance_id else ("ip", node.ip)


def _recency(node: RayNode) -> tuple[bool, int]:
    return node.alive, node.started_ms


@dataclass(frozen=True)
class RayWork:
    """The user's, and not what Ray's dashboard and libraries keep for themselves."""

    drivers: tuple[str, ...] = ()
    actors: tuple[str, ...] = ()  # Asked for only where no driver runs.
    last_driver: int = 0  # When one last began or ended.


@dataclass(frozen=True)
class RayOutage:
    at: float
    reason: str
    is_down: bool  # Nothing listens. Otherwise the GCS may only be busy, or we may be locked out.


class Answer(enum.Enum):
    SERVING = "serving"
    REFUSED = "refused"
    SILENT = "silent"
    WALLED_OFF = "walled off"  # The raylet serves, but a port that we moved cannot be reached.


@dataclass(frozen=True)
class ProbeTarget:
    node_id: str
    ray_id: str
    ip: str
    port: int
    moved_ports: tuple[int, ...] = ()


@dataclass(frozen=True)
class Probe:
    at: float
    target: ProbeTarget
    answer: Answer

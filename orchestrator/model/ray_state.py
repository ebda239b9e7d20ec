"""What Ray says: the GCS about the cluster, and each raylet about itself."""

import enum
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.model.demand import Demand, Labels, Resources, is_bundle_resource
from orchestrator.model.inspection import Versions
from orchestrator.model.machines import Host


@dataclass(frozen=True)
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
        if host.machine.is_head:
            return self._newest.get(("head", ""))
        found = (self._newest.get(("instance", host.id)), self._newest.get(("ip", host.ip)))
        return max(filter(None, found), key=_recency, default=None)

    def has_live_twin(self, raylet: RayNode) -> bool:
        """Ray's own autoscaler may start a second raylet on a machine, beside the first."""
        return any(n.alive and n is not raylet and _place(n) == _place(raylet) for n in self.nodes)

    @cached_property
    def _newest(self) -> dict[tuple[str, str], RayNode]:
        return {_place(node): node for node in sorted(self.nodes, key=_recency)}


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

"""All that the coordinator knows. Only its loop writes this; policy reads it."""

from collections import Counter
from dataclasses import dataclass, field

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.demand import Request, Shape
from orchestrator.model.deployment import Deployment
from orchestrator.model.jobs import NodeJob, OnNode
from orchestrator.model.machines import LaunchRequest, ProviderError
from orchestrator.model.nodes import Node
from orchestrator.model.ray_state import RayOutage, RayState


@dataclass
class Intent:
    """A launch whose outcome is not settled."""

    request: LaunchRequest
    since: float
    arrived: set[str] = field(default_factory=set)
    in_flight: bool = False
    errors: int = 0
    error: str = ""
    retry_at: float = 0.0
    lone_errors: int = 0  # While the provider's other calls worked.
    withdrawn_at: float | None = None  # It is not sent again, but what it made may still show in a listing.

    @property
    def outstanding(self) -> int:
        return max(self.request.count - len(self.arrived), 0)


@dataclass(frozen=True)
class Bar:
    """A node type that is not launched for a while."""

    reason: str
    since: float
    until: float
    strikes: int
    is_setup: bool = False  # Its nodes fail, so once the time is up only one is tried.


@dataclass(frozen=True)
class Farewell:
    """A drain or release that has begun. A new coordinator finishes it, and does not repair that node."""

    token: str
    reason: str
    is_replaced: bool
    is_draining: bool
    only_if_idle: bool


@dataclass
class View:
    deployment: Deployment
    nodes: dict[str, Node] = field(default_factory=dict)
    intents: dict[str, Intent] = field(default_factory=dict)
    ray: RayState | None = None  # None during an outage.
    outage: RayOutage | None = None
    outage_since: float = 0.0
    doubted_at: float = 0.0  # The last time that our own view was suspect.
    listed_at: float | None = None
    listing_error: ProviderError | None = None
    failed_listings: int = 0  # In a row.
    head_asked: bool = False  # An `up` is waiting, so the head's Ray may be started.
    head_had_failed: bool = False  # When that `up` came.
    bars: dict[str, Bar] = field(default_factory=dict)
    sold_out: dict[tuple[str, str], float] = field(default_factory=dict)  # When, by node type and place.
    farewells: dict[str, Farewell] = field(default_factory=dict)
    failed_hosts: dict[str, float] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)  # Learnt from real nodes.
    joined_at: dict[str, float] = field(default_factory=dict)  # By raylet.
    pending_since: dict[Request, float] = field(default_factory=dict)

    @property
    def spec(self) -> ClusterSpec:
        return self.deployment.spec

    @property
    def head(self) -> Node:
        return self.nodes[self.deployment.head.id]

    @property
    def workers(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.machine.is_head]

    def counts_toward_limits(self) -> Counter[str]:
        """By node type. A machine that is being taken away, or is off the list, holds up no successor."""
        spec = self.spec
        delisted = self.nodes.keys() - {h.id for h in spec.worker_hosts} if spec.has_fixed_hosts else set()
        return Counter(n.machine.node_type for n in self.workers if not (n.is_doomed or n.id in delisted))

    def order(self, node: Node, job: NodeJob) -> OnNode:
        pinned = (node.host_key,) if node.host_key else ()
        return OnNode(node.machine, self.deployment.known_host_keys.get(node.id, pinned), job)

    @property
    def ray_checked_at(self) -> float:
        seen = self.ray or self.outage
        return seen.at if seen else float("-inf")

"""All that the coordinator knows. Only its loop writes this; policy reads it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.demand import Request, Resources, Shape
from orchestrator.model.deployment import Deployment
from orchestrator.model.images import ImageBook
from orchestrator.model.jobs import NodeJob, OnNode
from orchestrator.model.machines import Intent, Machine, ProviderError, host_ids
from orchestrator.model.node_table import Changes, NodeTable
from orchestrator.model.nodes import Node
from orchestrator.model.prices import PriceBook
from orchestrator.model.ray_state import RayOutage, RayState
from orchestrator.model.trials import Trial
from orchestrator.model.work import Named, RayJob

Value = TypeVar("Value")


@dataclass(frozen=True)
class Bar:
    """A node type that is not launched for a while."""

    reason: str
    since: float
    until: float
    strikes: int
    is_setup: bool = False  # Its nodes fail, so once the time is up only one is tried.


@dataclass
class View:
    deployment: Deployment
    nodes: NodeTable = field(default_factory=NodeTable)
    intents: dict[str, Intent] = field(default_factory=dict)
    ray: RayState | None = None  # None during an outage.
    outage: RayOutage | None = None
    outage_since: float = 0.0
    doubted_at: float = 0.0  # The last time that our own view was suspect.
    silence: str | None = None  # Most worker nodes have stopped answering together.
    orphaned_at: float | None = None  # While Ray is gone: when quiet worker nodes are released.
    is_orphaned: bool = False  # That time has come, and Ray is not back.
    is_closing: bool = False
    journal_error: str | None = None
    listed_at: float | None = None
    listed_head: Machine | None = None
    stopped: tuple[Machine, ...] = ()  # Their disks bill.
    listing_error: ProviderError | None = None
    failed_listings: int = 0  # In a row.
    head_asked: bool = False  # An `up` is waiting, so the head's Ray may be started.
    has_had_up: bool = False  # Since this coordinator began.
    head_had_failed: bool = False  # When that `up` came.
    bars: dict[str, Bar] = field(default_factory=dict)
    failed_hosts: dict[str, float] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)  # Learnt from real nodes.
    joined_at: dict[str, float] = field(default_factory=dict)  # By raylet.
    pending_since: dict[Request | str, float] = field(default_factory=dict)  # A group's is by its id.
    # By raylet: the accelerators that it has free, and since when. Kept while work waits.
    steady_since: dict[str, tuple[Resources, float]] = field(default_factory=dict)
    prices: PriceBook = field(default_factory=PriceBook)
    images: ImageBook = field(default_factory=ImageBook)
    trials: dict[str, Trial] | None = None  # By node type. None until an `up` has said which it waits for.
    trials_until: float = 0.0
    jobs: Mapping[str, RayJob] | None = None  # The submitted ones. None until the GCS has told.
    named: Named | None = None  # Only while a request that wants it is answered.

    def __post_init__(self) -> None:
        self._noted = self.deployment, self.ray
        self._derived: dict[object, Any] = {}

    def follow(self) -> Changes:
        """A node changes with its raylets, and all do with the deployment or the GCS itself."""
        return self.nodes.follow(self._catch_up)

    def of_deployment(self, work_out: Callable[["View"], Value]) -> Value:
        """Worked out once for each deployment."""
        self._catch_up()
        if work_out not in self._derived:
            self._derived[work_out] = work_out(self)
        value: Value = self._derived[work_out]
        return value

    def _catch_up(self) -> None:
        (deployment, before), ray = self._noted, self.ray
        if deployment is self.deployment and before is ray:
            return
        self._noted = self.deployment, ray
        if deployment is not self.deployment:
            self._derived = {}
        if deployment is not self.deployment or _gcs_of(before) != _gcs_of(ray):
            self.nodes.touch(*self.nodes)
        elif ray and before and (raylets := ray.raylets_unlike(before)):
            ips = {each.ip for each in raylets if not each.instance_id}
            by_ip = [node.id for node in self.nodes.values() if node.host.ip in ips] if ips else []
            by_id = (each.instance_id for each in raylets if each.instance_id in self.nodes)
            self.nodes.touch(self.deployment.head.id, *by_id, *by_ip)  # The head stands for strangers too.

    @property
    def spec(self) -> ClusterSpec:
        return self.deployment.spec

    @property
    def head(self) -> Node:
        return self.nodes[self.deployment.head.id]

    @property
    def workers(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.host.machine.is_head]

    @property
    def machines(self) -> list[Node]:
        """The first node of each worker machine, which stands for it."""
        return [node for node in self.nodes.values() if not (node.host.number or node.host.machine.is_head)]

    def nodes_with(self, node: Node) -> list[Node]:
        """It, and the others on its machine."""
        if not node.machine.more_hosts:
            return [node]
        ids, number = host_ids(node.machine.id, 1 + len(node.machine.more_hosts)), node.host.number
        return [node, *filter(None, map(self.nodes.get, ids[:number] + ids[number + 1 :]))]

    def counts_toward_limits(self) -> Counter[str]:
        """By node type. A machine that is being taken away, or is off the list, holds up no successor."""
        spec = self.spec
        delisted = self.nodes.keys() - {h.id for h in spec.worker_hosts} if spec.traits.fixed_hosts else set()
        hosts = (
            node.host for key, node in self.nodes.items() if not (node.lease.is_doomed or key in delisted)
        )
        return Counter(
            [host.machine.node_type for host in hosts if not (host.number or host.machine.is_head)]
        )

    def awaits_trial(self, node_type: str, now: float) -> bool:
        if self.trials is None:
            return now < self.trials_until
        return node_type in self.trials and self.trials[node_type].result == "working"

    def host_keys(self, node: Node) -> tuple[str, ...]:
        return self.deployment.known_host_keys.get(node.id, (node.host_key,) if node.host_key else ())

    def order(self, node: Node, job: NodeJob) -> OnNode:
        return OnNode(node.host, self.host_keys(node), job)

    @property
    def ray_checked_at(self) -> float:
        seen = self.ray or self.outage
        return seen.at if seen else float("-inf")


def _gcs_of(ray: RayState | None) -> object:
    return ray and (ray.cluster_id, ray.versions, ray.needs_token)

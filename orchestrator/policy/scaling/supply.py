"""The planner's two sides of supply: nodes that exist or are on their way, and what may still be launched."""

from collections import Counter
from dataclasses import dataclass, field, replace

from orchestrator.model.demand import Shape
from orchestrator.model.failures import Cause
from orchestrator.model.nodes import LEAVING, PIPELINE, Node, State
from orchestrator.model.plan import Wait
from orchestrator.model.ray_state import RayNode
from orchestrator.model.text import duration
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.node.health import Health, health, is_shut_out, live_raylet
from orchestrator.policy.scaling.packing import Need, Room, could_be_anywhere
from orchestrator.policy.scaling.shapes import Expectation, Shapes


@dataclass(eq=False)
class Bin:
    """A node that work can be counted on. Pending work fills `free`, and request_resources fills `whole`."""

    name: str
    free: Room
    whole: Room
    size: Room
    coming: str | None = None  # What it is doing, until it is in Ray.
    expectation: Expectation | None = None

    @classmethod
    def expected(cls, name: str, expectation: Expectation, coming: str, ip: str | None = None) -> "Bin":
        shape = expectation.shape
        room = Room({**shape.resources, **({f"node:{ip}": 1.0} if ip else {})}, shape.labels)
        return cls(name, room, room.copy(), room.copy(), coming, expectation)

    @classmethod
    def running(cls, name: str, raylet: RayNode) -> "Bin":
        size = Room(dict(raylet.total), raylet.labels)
        return cls(name, Room(dict(raylet.available), raylet.labels, set(raylet.marks)), size.copy(), size)


def may_fit(expectation: Expectation, need: Need) -> bool:
    """Whether only launching such a node can tell."""
    if expectation.is_seen:
        return False
    labels = expectation.shape.labels
    amounts = (each for each in need.resources if not could_be_anywhere(each[0]))
    if any(name.startswith("node:") or not expectation.may_turn_out_to_have(name, n) for name, n in amounts):
        return False
    return all(t.holds(labels) or (expectation.is_open and t.key not in labels) for t in need.selector)


def is_on_its_way(view: View, node: Node) -> bool:
    """A node whose setup will be tried again counts, or each failure would buy another node."""
    if node.state is State.FAILED and node.trouble.failure:
        will_retry = node.trouble.retry_at != backoff.NEVER
        return will_retry and not (is_shut_out(view, node) or node.trouble.failure.cause is Cause.PORT)
    return node.state in PIPELINE


def bins(view: View, shapes: Shapes) -> list[Bin]:
    """The head and busy nodes come first, so that what is counted on them leaves the idle ones free to go."""
    running: list[tuple[str, RayNode]] = []
    coming = []
    ours, types = set(), view.spec.node_types
    for node in view.nodes.values():
        raylet = live_raylet(view, node)
        ours.add(raylet.id if raylet else None)
        if node.state in LEAVING or (raylet and raylet.draining):
            continue
        if raylet and health(view, node) is not Health.DEAD:
            running.append((node.id, raylet))
        elif is_on_its_way(view, node) and not node.is_head and node.machine.node_type in types:
            expectation = shapes.expect(node.machine.node_type, node.id)
            coming.append(Bin.expected(node.id, expectation, node.state.value, node.host.ip))
    if view.ray:
        strangers = (n for n in view.ray.nodes if not n.instance_id and n.id not in ours)
        running += [(n.ip, n) for n in strangers if n.alive and not n.draining]
    for intent in view.intents.values():
        request = intent.request
        hosts = [host for host in request.hosts if host not in intent.arrived]
        for n in range(intent.outstanding if request.node_type in types else 0):
            expectation = shapes.expect(request.node_type, hosts[n] if n < len(hosts) else None)
            doing = f"requested; {intent.error}" if intent.error else "requested"
            coming.append(Bin.expected(f"a new {request.node_type} node", expectation, doing))
    running.sort(key=lambda each: (not each[1].is_head, each[1].idle_since is not None, each[0]))
    return [Bin.running(name, raylet) for name, raylet in running] + coming


@dataclass(frozen=True)
class Offer:
    node_type: str
    priority: int
    expectation: Expectation
    host: str | None = None

    @property
    def shape(self) -> Shape:
        return self.expectation.shape

    def fits(self, need: Need) -> bool:
        return Room(dict(self.shape.resources), self.shape.labels).capacity(need, 1) == 1


@dataclass
class Stock:
    """What may be launched, and how much of it is left as the plan grows."""

    view: View
    now: float
    offers: list[Offer]
    counts: Counter[str]
    hosts_in_use: set[str]
    launched: list[tuple[Offer, str]] = field(default_factory=list)

    @classmethod
    def of(cls, view: View, shapes: Shapes, now: float) -> "Stock":
        spec = view.spec
        counts = view.counts_toward_limits()
        in_use = set(view.nodes)
        for intent in view.intents.values():
            counts[intent.request.node_type] += intent.outstanding
            in_use.update(intent.request.hosts)
        # Hosts that fewer types can use go first, which leaves the others for any.
        listed = sorted(spec.worker_hosts, key=lambda h: (view.failed_hosts.get(h.id, -1), len(h.node_types)))
        offers = []
        for name, node_type in spec.node_types.items():
            hosts = [h.id for h in listed if name in h.node_types] if spec.traits.fixed_hosts else [None]
            offers += [Offer(name, node_type.priority, shapes.expect(name, host), host) for host in hosts]
        return cls(view, now, offers, counts, in_use)

    def copy(self) -> "Stock":
        counts, in_use = self.counts.copy(), set(self.hosts_in_use)
        return replace(self, counts=counts, hosts_in_use=in_use, launched=list(self.launched))

    def take(self, offer: Offer, reason: str) -> None:
        self.counts[offer.node_type] += 1
        self.launched.append((offer, reason))
        if offer.host:
            self.hosts_in_use.add(offer.host)

    def available(self) -> list[Offer]:
        """One for each different shape: hosts that look alike are one choice."""
        open_types = {name for name in self.view.spec.node_types if self.obstacle(name) is None}
        distinct: dict[object, Offer] = {}
        for offer in self.offers:
            if offer.node_type in open_types and offer.host not in self.hosts_in_use:
                own_shape = offer.host if offer.expectation.is_seen else None
                distinct.setdefault((offer.node_type, own_shape), offer)
        return list(distinct.values())

    def obstacle(self, name: str) -> Wait | None:
        spec, bar = self.view.spec, self.view.bars.get(name)
        most, total = spec.node_types[name].max_workers, self.counts.total()
        if spec.traits.fixed_hosts and total >= len(spec.worker_hosts):
            return Wait("limit", f"all {total} listed hosts are in use", "add hosts to `provider.worker_ips`")
        if self.counts[name] >= most and (most < spec.max_workers or total < spec.max_workers):
            line = f"available_node_types.{name}.max_workers: {most + 1}"
            return Wait("limit", f"{name} is at its max_workers of {most}", f"`{line}`, or more")
        if total >= spec.max_workers:
            reason = f"the cluster is at its max_workers of {spec.max_workers}"
            return Wait("limit", reason, f"`max_workers: {spec.max_workers + 1}`, or more")
        if bar and self.now < bar.until:
            reason = f"{name} is not launched for another {duration(bar.until - self.now)}: {bar.reason}"
            fix = "mend that and run `rayfleet up`, or add another node type that fits"
            return Wait("capacity", reason, fix)
        if bar and bar.is_setup and self._is_probing(name):
            return Wait("capacity", f"one {name} node is trying its setup again, after: {bar.reason}")
        return None

    def _is_probing(self, name: str) -> bool:
        proven = sum(n.machine.node_type == name and n.cluster_id is not None for n in self.view.machines)
        return self.counts[name] > proven

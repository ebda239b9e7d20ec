"""What may still be launched."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from orchestrator.model.demand import Need, Shape
from orchestrator.model.plan import Wait
from orchestrator.model.text import duration
from orchestrator.model.view import View
from orchestrator.policy.scaling.machine_room import Load, MachineRoom
from orchestrator.policy.scaling.packing import Room, accelerators_in, could_be_anywhere
from orchestrator.policy.scaling.shapes import Expectation, Shapes
from orchestrator.policy.spending import cap_obstacle, headroom

NODES = "nodes"  # The limit on all worker nodes together.


def may_fit(expectation: Expectation, need: Need) -> bool:
    """Whether only launching such a node can tell."""
    if expectation.is_seen:
        return False
    labels = expectation.shape.labels
    amounts = (each for each in need.resources if not could_be_anywhere(each[0]))
    if any(name.startswith("node:") or not expectation.may_turn_out_to_have(name, n) for name, n in amounts):
        return False
    return all(t.holds(labels) or (expectation.is_open and t.key not in labels) for t in need.selector)


def room_of(expectation: Expectation) -> Room:
    """Of a whole machine."""
    if expectation.layout.hosts > 1:
        return MachineRoom.of(expectation)
    return Room(dict(expectation.shape.resources), expectation.shape.labels)


@dataclass(frozen=True)
class Offer:
    node_type: str
    priority: int
    expectation: Expectation
    host: str | None = None
    pool: str = ""  # Listed hosts that look alike are one choice.

    @property
    def shape(self) -> Shape:
        return self.expectation.shape

    @cached_property
    def room(self) -> Room:
        return room_of(self.expectation)

    def loads_by_host(self, load: Load) -> list[Load]:
        return self.room.loads_by_host(load) if isinstance(self.room, MachineRoom) else [load]

    def fits(self, need: Need) -> bool:
        return self.room.capacity(need, 1) == 1


@dataclass
class Stock:
    """What may be launched, and how much of it is left as the plan grows."""

    view: View
    now: float
    offers: list[Offer]
    counts: Counter[str]
    free_hosts: dict[str, list[str]]  # By pool.
    headroom: float  # Under max_hourly_cost.
    launched: list[tuple[str, str | None, str]] = field(default_factory=list)  # A type, a host and a reason.
    heeds_bars: bool = True

    @classmethod
    def of(cls, view: View, shapes: Shapes, now: float) -> "Stock":
        counts = view.counts_toward_limits()
        in_use = set(view.nodes)
        for intent in view.intents.values():
            counts[intent.request.node_type] += intent.outstanding
            in_use.update(intent.request.hosts)
        offers, pools = _offers(view, shapes)
        free = {pool: [host for host in hosts if host not in in_use] for pool, hosts in pools.items()}
        return cls(view, now, offers, counts, free, headroom(view))

    @classmethod
    def at_best(cls, view: View, shapes: Shapes, now: float) -> "Stock":
        """If the cluster had no worker node, and no type were barred."""
        offers, pools = _offers(view, shapes)
        cap, head = view.spec.settings.max_hourly_cost, view.prices.of_machine(view.head.machine)
        return cls(
            view, now, offers, Counter(), pools, math.inf if cap is None else cap - (head or 0), [], False
        )

    def copy(self) -> "Stock":
        free = {pool: list(hosts) for pool, hosts in self.free_hosts.items()}
        return replace(self, counts=self.counts.copy(), free_hosts=free, launched=list(self.launched))

    def take(self, offer: Offer, reason: str, nodes: int = 1) -> None:
        self.counts[offer.node_type] += nodes
        self.headroom -= (self.view.prices.of_type(offer.node_type) or 0) * nodes
        if offer.host:
            self.launched += [
                (offer.node_type, self.free_hosts[offer.pool].pop(0), reason) for _ in range(nodes)
            ]
        else:
            self.launched += [(offer.node_type, None, reason)] * nodes

    def available(self) -> list[Offer]:
        open_types = {name for name in self.view.spec.node_types if self.obstacle(name) is None}
        offers = (offer for offer in self.offers if offer.node_type in open_types)
        return [offer for offer in offers if offer.host is None or self.free_hosts[offer.pool]]

    def limits(self) -> dict[str, float]:
        """How much is left of each, under the names that `uses` gives."""
        spec = self.view.spec
        most = min(spec.max_workers, len(spec.worker_hosts)) if spec.traits.fixed_hosts else spec.max_workers
        left: dict[str, float] = {NODES: most - self.counts.total(), "cost": self.headroom}
        for name, node_type in spec.node_types.items():
            bar = self.view.bars.get(name) if self.heeds_bars else None
            left[f"type {name}"] = 1 if bar and bar.is_setup else node_type.max_workers - self.counts[name]
        return left | {f"pool {pool}": len(hosts) for pool, hosts in self.free_hosts.items()}

    def uses(self, offer: Offer) -> list[tuple[str, float]]:
        price = self.view.prices.of_type(offer.node_type)
        pool = [(f"pool {offer.pool}", 1.0)] if offer.host else []
        return [
            (NODES, 1.0),
            (f"type {offer.node_type}", 1.0),
            *([("cost", price)] if price else []),
            *pool,
        ]

    def is_plain(self, need: Need) -> bool:
        """It needs no accelerator, and a type that has none could run it, if only later."""
        types = self.view.spec.node_types
        return not need.accelerators and any(
            offer.fits(need) or may_fit(offer.expectation, need)
            for offer in self.offers
            if types[offer.node_type].max_workers and not accelerators_in(offer.shape.resources)
        )

    def obstacle(self, name: str) -> Wait | None:
        spec, bar = self.view.spec, self.view.bars.get(name) if self.heeds_bars else None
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
        return cap_obstacle(self.view, name, self.headroom)

    def _is_probing(self, name: str) -> bool:
        proven = sum(n.machine.node_type == name and n.cluster_id is not None for n in self.view.machines)
        return self.counts[name] > proven


def _offers(view: View, shapes: Shapes) -> tuple[list[Offer], dict[str, list[str]]]:
    """With the listed hosts of each pool."""
    types = view.spec.node_types
    if not view.spec.traits.fixed_hosts:
        return [Offer(name, each.priority, shapes.expect(name)) for name, each in types.items()], {}
    offers: list[Offer] = []
    pools: dict[str, list[str]] = {}
    # Hosts that fewer types can use go first, which leaves the others for any.
    for host in sorted(
        view.spec.worker_hosts, key=lambda h: (view.failed_hosts.get(h.id, -1), len(h.node_types))
    ):
        expected = {name: shapes.expect(name, host.id) for name in host.node_types if name in types}
        is_apart = host.id in view.failed_hosts or any(each.is_seen for each in expected.values())
        pool = f"host {host.id}" if is_apart else repr(host.node_types)
        if pool not in pools:
            offers += [
                Offer(name, types[name].priority, each, host.id, pool) for name, each in expected.items()
            ]
        pools.setdefault(pool, []).append(host.id)
    return offers, pools

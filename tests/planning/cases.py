"""Seeded demand over real EC2 instance types, and what our planner makes of it."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from orchestrator.model.demand import Demand, Gang, Request, Term
from orchestrator.model.deployment import Deployment
from orchestrator.model.inspection import Versions
from orchestrator.model.machines import Intent, LaunchRequest, Machine
from orchestrator.model.nodes import Lease, Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.prices import PriceBook
from orchestrator.model.ray_state import RayNode, RayState
from orchestrator.model.view import View
from orchestrator.policy.scaling import planner
from tests.reading import AWS, read

GIB = 2**30
# CPUs, GiB, GPUs, and dollars an hour on demand in us-east-1.
PLAIN = {
    "m5.large": (2, 8, 0, 0.096),
    "m5.xlarge": (4, 16, 0, 0.192),
    "m5.2xlarge": (8, 32, 0, 0.384),
    "m5.4xlarge": (16, 64, 0, 0.768),
    "m5.16xlarge": (64, 256, 0, 3.072),
    "m5.24xlarge": (96, 384, 0, 4.608),
    "m7i.large": (2, 8, 0, 0.1008),
    "m6a.4xlarge": (16, 64, 0, 0.6912),
    "c5.xlarge": (4, 8, 0, 0.17),
    "c5.4xlarge": (16, 32, 0, 0.68),
    "c5.9xlarge": (36, 72, 0, 1.53),
    "c6a.16xlarge": (64, 128, 0, 2.448),
    "r5.large": (2, 16, 0, 0.126),
    "r5.xlarge": (4, 32, 0, 0.252),
    "r5.4xlarge": (16, 128, 0, 1.008),
    "r5.12xlarge": (48, 384, 0, 3.024),
}
WITH_GPUS = {
    "g4dn.xlarge": (4, 16, 1, 0.526),
    "g4dn.4xlarge": (16, 64, 1, 1.204),
    "g4dn.12xlarge": (48, 192, 4, 3.912),
    "g5.xlarge": (4, 16, 1, 1.006),
    "g5.4xlarge": (16, 64, 1, 1.624),
    "g5.12xlarge": (48, 192, 4, 5.672),
    "g5.48xlarge": (192, 768, 8, 16.288),
    "g6e.xlarge": (4, 32, 1, 1.861),
    "p3.8xlarge": (32, 244, 4, 12.24),
}


@dataclass
class Kind:
    resources: dict
    price: float
    most: int = 1000
    labels: dict = field(default_factory=dict)


@dataclass
class Case:
    kinds: dict
    demand: Demand
    max_workers: int = 1000
    running: list = field(default_factory=list)  # Each a type, and whether it is idle. The others are full.

    def cost(self, bought):
        return sum(self.kinds[name].price * count for name, count in bought.items())


def kind(name, **more):
    cpus, gib, gpus, price = (PLAIN | WITH_GPUS)[name]
    return Kind(
        {"CPU": cpus, "memory": int(gib * GIB * 0.7)} | ({"GPU": gpus} if gpus else {}), price, **more
    )


def generate(seed):
    """Its limits are loose. `with_limit` makes one tight."""
    draw = random.Random(seed)
    names = draw.sample(list(PLAIN), draw.randint(2, 4)) + draw.sample(
        list(WITH_GPUS), draw.choice([0, 0, 1, 2, 3])
    )
    kinds = {name: kind(name, labels={"pool": draw.choice("ab")}) for name in names}
    if draw.random() < 0.25:
        twin = kinds[names[0]]
        kinds[f"{names[0]}-spot"] = replace(twin, price=round(twin.price * 0.4, 4), most=draw.randint(1, 5))
    for name in (each for each in names if draw.random() < 0.2):
        kinds[name].most = draw.randint(1, 6)

    def request(has_gpu_too=True):
        while True:
            wanted = {"CPU": draw.choice([0.5, 1, 1, 1, 2, 4, 8])}
            wanted["memory"] = draw.choice([0, 0, 0, 1, 2, 4, 8, 16, 40]) * GIB
            wanted["GPU"] = draw.choice([0, 0, 0, 0, 0.25, 0.5, 0.6, 1, 1, 2]) * has_gpu_too
            terms = (Term("pool", (draw.choice("ab"),)),) if draw.random() < 0.15 else ()
            if any(fits(each, Request.of(wanted, terms)) for each in kinds.values()):
                return Request.of(wanted, terms)

    def count(of):
        return draw.randint(1, 10) if "GPU" in dict(of.resources) else int(2 ** draw.uniform(0, 6))

    tasks = {(each := request()): count(each) for _ in range(draw.choice([0, 1, 2, 2, 3, 3, 4, 5]))}
    gangs, floor = [], {}
    for n in range(draw.choice([0, 0, 0, 1, 1, 2]) or int(not tasks)):
        strategy, bundle = draw.choice(["PACK", "SPREAD", "STRICT_SPREAD", "STRICT_PACK"]), request()
        bundles = (bundle,) * draw.randint(2, 4 if strategy == "STRICT_PACK" else 8)
        if strategy != "STRICT_PACK" or any(fits(each, *bundles) for each in kinds.values()):
            gangs.append(Gang(f"{n:036x}", strategy, bundles))
    if draw.random() < 0.25 or not (tasks or gangs):
        floor = {Request.of({"CPU": 1}): draw.randint(4, 120)}
        floor |= {(each := request()): draw.randint(1, 4) for _ in range(draw.randint(0, 1))}
    running = [(name, draw.random() < 0.3) for name in draw.sample(names, draw.choice([0, 0, 1, 2]))]
    return Case(kinds, Demand(tuple(tasks.items()), tuple(gangs), tuple(floor.items())), running=running)


def fits(kind, *requests):
    """Equal requests, on one empty node."""
    first, count = requests[0], len(requests)
    room = {name: kind.resources.get(name, 0) for name, _ in first.resources}
    if (gpus := dict(first.resources).get("GPU", 1)) < 1:
        room["GPU"] *= int(1 / gpus) * gpus
    has_labels = all(term.holds(kind.labels) for term in first.selectors[0])
    return has_labels and all(amount * count <= room[name] + 1e-9 for name, amount in first.resources)


def view_of(case, **settings):
    types = {
        name: {"resources": each.resources, "labels": each.labels, "max_workers": each.most}
        for name, each in case.kinds.items()
    }
    keys = {"available_node_types": {"head": {"resources": {"CPU": 0}}, **types}, "head_node_type": "head"}
    spec = read(provider=AWS, max_workers=case.max_workers, rayfleet=settings, **keys).spec
    head = Machine("head", "head", "ip-head", is_head=True)
    stated = {name: each.price for name, each in case.kinds.items()} | {"head": 0.0}
    prices = PriceBook(stated=stated, keys={name: name for name in stated})
    view, raylets = View(Deployment(id="up", spec=spec, head=head), prices=prices, listed_at=0.0), []
    for n, (name, is_idle) in enumerate([("head", False), *case.running]):
        machine = Machine(f"i-{n}", name, f"ip-{n}") if n else head
        view.nodes[machine.id] = Node(machine.host, Lease(""), State.READY, "", 0.0)
        total, labels = (case.kinds[name].resources, case.kinds[name].labels) if n else ({}, {})
        free = {"available": total, "idle_since": 0.0} if is_idle else {}
        raylets.append(
            RayNode(f"{n:02x}", machine.id, machine.ip, 1, True, not n, total=total, labels=labels, **free)
        )
    view.ray = RayState(0.0, "gcs", "head:6379", Versions("2.61.0"), tuple(raylets), case.demand)
    return view


def settle(view):
    """Passes until none orders more. Gives all that is bought, and each plan."""
    plans, bought = [Plan()], Counter()
    while len(plans) == 1 or plans[-1].orders:
        plans.append(planner.plan(view, 0.0, plans[-1]))
        for order in plans[-1].orders:
            token = str(len(view.intents))
            view.intents[token] = Intent(LaunchRequest(token, order.node_type, order.count), 0.0)
            bought[order.node_type] += order.count
    return bought, plans[1:]


def waiting(plans):
    """What is counted on no node. The pass after a purchase may find room for a group that was refused."""
    first, last = (_unserved(plan) for plan in (plans[-2:][0], plans[-1]))
    return last if last <= first else first


def _unserved(plan):
    unserved = Counter()
    for each in (each for each in plan.pending if each.wait.on not in ("node", "ray")):
        unserved[each.source, each.what] += each.count
    return unserved

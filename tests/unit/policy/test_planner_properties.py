"""Whatever the demand and the types, a plan keeps the limits and accounts for every request."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from orchestrator.model.demand import Demand, Gang, Request, Shape, Term
from orchestrator.model.machines import Intent, LaunchRequest
from orchestrator.model.plan import Plan
from orchestrator.model.view import Bar
from orchestrator.policy.scaling import planner
from orchestrator.policy.scaling.shapes import _key
from orchestrator.policy.spending import committed
from tests.planning.cases import Case, Kind, view_of
from tests.reading import read
from tests.simulator.test_properties import SEEDS

AMOUNTS = {"CPU": [0, 0.1, 1, 1, 3, 99], "GPU": [0] * 5 + [0.3, 0.6, 2], "disk": [0] * 5 + [0.5]}
ODD = [{}, {}, {}, {}, {"node:ip-1": 0.001}, {"node:__internal_implicit_resource_x": 0.5}, {"memory": 2**30}]
STRATEGIES = ["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"]


def odd_view(draw):
    def request():
        selectors = [
            (Term("pool", (draw.choice("abc"),), draw.random() < 0.3),)
            for _ in range(draw.choice([0, 0, 1, 2]))
        ]
        return Request.of(
            {name: draw.choice(each) for name, each in AMOUNTS.items()} | draw.choice(ODD), *selectors
        )

    def counted(most):
        return tuple(
            {request(): draw.choice([1, 3, 20, 10**6]) for _ in range(draw.randint(0, most))}.items()
        )

    def kind():
        resources = {
            "CPU": draw.choice([0, 1, 4, 16]),
            "GPU": draw.choice([0, 0, 2]),
            "disk": draw.choice([0, 1]),
        }
        labels = {"pool": draw.choice("ab")}
        return Kind(
            resources if draw.random() < 0.9 else {},
            draw.choice([0, 0.1, 1, 3]),
            draw.choice([0, 1, 3, 50]),
            labels,
        )

    kinds = {f"t{n}": kind() for n in range(draw.randint(1, 4))}
    gangs = (
        Gang(f"{n:036x}", draw.choice(STRATEGIES), (request(), request()) * draw.randint(1, 2))
        for n in range(draw.randint(0, 4))
    )
    running = [(name, draw.random() < 0.5) for name in kinds if kinds[name].most and draw.random() < 0.3]
    case = Case(
        kinds,
        Demand(counted(draw.choice([3, 25])), tuple(gangs), counted(2)),
        len(running) + draw.choice([0, 2, 9]),
        running,
    )
    view = view_of(case, **draw.choice([{}, {"max_hourly_cost": 4}]))
    spec = view.spec
    types = {
        name: each.model_copy(update={"priority": draw.choice([0, 0, 1])})
        for name, each in spec.node_types.items()
    }
    spec = spec.model_copy(update={"node_types": types})
    if draw.random() < 0.3:  # Private hosts, some known and one that has failed.
        listed = read(
            provider={"type": "local", "head_ip": "h", "worker_ips": [f"i-{n + 1}" for n in range(9)]}
        ).spec
        hosts = tuple(
            h.model_copy(
                update={"node_types": tuple(draw.sample(list(kinds), 1 + draw.randrange(len(kinds))))}
            )
            for h in listed.worker_hosts
        )
        spec = spec.model_copy(update={"traits": listed.traits, "worker_hosts": hosts})
        view.shapes = {f"{_key(types['t0'])}/i-{n}": Shape({"CPU": n}) for n in (5, 6)}
        view.failed_hosts = {"i-7": 1.0}
    view.deployment = view.deployment.model_copy(update={"spec": spec})
    view.prices.stated = {name: price for name, price in view.prices.stated.items() if draw.random() < 0.9}
    view.bars = {
        name: Bar("sold out", 0, draw.choice([-1, 9]), 1, draw.random() < 0.5)
        for name in kinds
        if draw.random() < 0.1
    }
    return view


def check(view):
    spec, demand, plan, ordered = view.spec, view.ray.demand, Plan(), Counter()
    for _ in range(3):
        plan = planner.plan(view, 0.0, plan)
        for order in plan.orders:
            request = LaunchRequest(str(len(view.intents)), order.node_type, order.count, hosts=order.hosts)
            view.intents[request.token] = Intent(request, 0.0)
            ordered[order.node_type] += order.count
            assert committed(view) <= (spec.settings.max_hourly_cost or float("inf")) + 1e-6
        assert sum(each.count for each in plan.pending if each.source == "task") == sum(
            dict(demand.tasks).values()
        )
        assert sorted(each.what.id for each in plan.pending if each.source == "placement-group") == [
            g.id for g in demand.gangs
        ]
    counts = ordered + view.counts_toward_limits()
    assert counts.total() <= spec.max_workers
    assert all(counts[name] <= spec.node_types[name].max_workers for name in ordered)
    hosts = [(host, each.request.node_type) for each in view.intents.values() for host in each.request.hosts]
    assert len({host for host, _ in hosts} - view.nodes.keys()) == ordered.total() * spec.traits.fixed_hosts
    assert all(
        name in host.node_types for host in spec.worker_hosts for used, name in hosts if used == host.id
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_keeps_the_limits_and_accounts_for_every_request(seed):
    check(odd_view(random.Random(seed)))


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_nothing_is_bought_for_groups_that_are_all_refused(seed):
    view = odd_view(random.Random(seed))
    view.ray = replace(view.ray, demand=Demand(gangs=view.ray.demand.gangs))
    plan = planner.plan(view, 0.0)
    assert bool(plan.orders) == any(each.wait.on == "node" for each in plan.pending)

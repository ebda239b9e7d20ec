"""What the planner buys, on real instance types and their prices."""

from dataclasses import replace

import pytest

from orchestrator.model.demand import Demand, Gang, Need, Request, Term
from orchestrator.policy.scaling import planner
from orchestrator.policy.scaling.packing import Room, on_one_node
from orchestrator.policy.scaling.slivers import in_the_way
from tests.planning import cases, verdicts
from tests.planning.cases import GIB, Case, kind


def tasks(*counted):
    return tuple((Request.of(resources), count) for count, resources in counted)


def gang(strategy, count, number=0, **resources):
    return Gang(f"{number:036x}", strategy, (Request.of(resources),) * count)


def case(names, *counted, gangs=(), floor=(), most=None, **more):
    kinds = {name: kind(name, most=(most or {}).get(name, 1000)) for name in names.split()}
    return Case(kinds, Demand(tasks(*counted), tuple(gangs), tasks(*floor)), **more)


def plan_for(case, priced=True, priorities=None, **settings):
    """What is bought until the planner rests, and its first plan."""
    view = cases.view_of(case, **settings)
    if priced is not True:
        view.prices.stated = {name: view.prices.stated[name] for name in priced}
    types = {
        n: t.model_copy(update={"priority": (priorities or {}).get(n, 0)})
        for n, t in view.spec.node_types.items()
    }
    view.deployment = view.deployment.model_copy(
        update={"spec": view.spec.model_copy(update={"node_types": types})}
    )
    bought, plans = cases.settle(view)
    return dict(bought), plans[0]


CPU, GPU, BIG = {"CPU": 1}, {"CPU": 1, "GPU": 1}, {"CPU": 1, "memory": 16 * GIB}
TABLE = {
    "small nodes do not use up max_workers": (
        case("m5.large m5.16xlarge", (60, CPU), max_workers=10),
        {"m5.16xlarge": 1},
    ),
    "nor for request_resources": (
        case("m5.large m5.16xlarge", floor=[(60, CPU)], max_workers=10),
        {"m5.16xlarge": 1},
    ),
    "nor small GPU nodes": (
        case("c6a.16xlarge g4dn.xlarge g4dn.12xlarge", (3, GPU), (100, CPU), max_workers=3),
        {"c6a.16xlarge": 1, "g4dn.12xlarge": 1},
    ),
    "with room to spare, the smaller ones are cheaper": (
        case("m5.large m5.16xlarge", (60, CPU)),
        {"m5.large": 30},
    ),
    "a full memory does not excuse idle GPUs": (
        case("p3.8xlarge g4dn.xlarge r5.4xlarge", (1, GPU), (13, BIG)),
        {"g4dn.xlarge": 1, "r5.4xlarge": 3},
    ),
    "nor idle CPUs": (case("c5.9xlarge r5.4xlarge", (10, BIG)), {"r5.4xlarge": 2}),
    "one large node where it is cheaper than the best buy and a rest": (
        case("m6a.4xlarge c5.9xlarge", (33, CPU)),
        {"c5.9xlarge": 1},
    ),
    "a group that plain types can never hold gets GPU nodes": (
        case("m5.large g4dn.4xlarge", gangs=[gang("PACK", 8, CPU=1)], most={"m5.large": 2}),
        {"g4dn.4xlarge": 1},
    ),
    "so does one that must spread over more nodes than they have": (
        case("m5.large g4dn.xlarge", gangs=[gang("STRICT_SPREAD", 3, CPU=1)], most={"m5.large": 2}),
        {"m5.large": 2, "g4dn.xlarge": 1},
    ),
    "but not one that only has to wait for them": (
        case(
            "m5.large g4dn.4xlarge",
            gangs=[gang("PACK", 4, CPU=1)],
            most={"m5.large": 2},
            running=[("m5.large", False)],
        ),
        {},
    ),
    "a long queue of plain work adds no GPU": (
        case("m5.large g4dn.xlarge g4dn.12xlarge", (1, GPU), (500, CPU), most={"m5.large": 1}),
        {"m5.large": 1, "g4dn.xlarge": 1},
    ),
    "a long queue does not starve a single request": (
        case("m5.16xlarge g4dn.xlarge", (1, GPU), (500, CPU), max_workers=2),
        {"m5.16xlarge": 1, "g4dn.xlarge": 1},
    ),
    "a fraction must fit on one device": (
        case("g4dn.12xlarge", (5, {"GPU": 0.6})),
        {"g4dn.12xlarge": 2},
    ),
    "fractions share devices": (
        case("g4dn.12xlarge", (4, {"GPU": 0.6}), (4, {"GPU": 0.4})),
        {"g4dn.12xlarge": 1},
    ),
    "groups share a node": (
        case("m5.large m5.4xlarge", gangs=[gang("PACK", 2, n, CPU=1) for n in range(8)], max_workers=2),
        {"m5.4xlarge": 1},
    ),
    "a group that is too large keeps no other waiting": (
        case("m5.large", gangs=[gang("PACK", 50, 0, CPU=1), gang("PACK", 3, 1, CPU=1)], max_workers=4),
        {"m5.large": 2},
    ),
    "the floor and work count the same nodes": (
        case("m5.large m6a.4xlarge", (12, CPU), floor=[(16, CPU)]),
        {"m6a.4xlarge": 1},
    ),
}


@pytest.mark.parametrize("name", TABLE)
def test_the_cheapest_set_that_serves_the_demand_is_bought(name):
    given, expected = TABLE[name]
    assert plan_for(given)[0] == expected


def test_without_prices_gpus_cpus_and_memory_are_weighed():
    given = case("p3.8xlarge g4dn.xlarge c5.9xlarge r5.4xlarge", (1, GPU), (10, BIG))
    bought, plan = plan_for(given, priced=())
    assert bought == {"g4dn.xlarge": 1, "r5.4xlarge": 2}
    assert (plan.choice.by, plan.choice.chosen.hourly) == ("size", None)


def test_an_unknown_price_is_not_taken_for_a_low_one():
    assert plan_for(case("m5.large m7i.large", (2, CPU)), priced=["m7i.large"])[0] == {"m7i.large": 1}


def test_the_choice_names_what_the_runner_up_would_have_cost():
    choice = plan_for(case("c5.9xlarge r5.4xlarge", (10, BIG)))[1].choice
    assert (choice.chosen.nodes, choice.chosen.hourly, choice.by) == ({"r5.4xlarge": 2}, 2.016, "price")
    assert (choice.runner_up.nodes, choice.runner_up.hourly) == ({"c5.9xlarge": 4}, 6.12)
    assert choice.demand == "10 x {CPU: 1, memory: 16 GiB}"
    assert plan_for(case("m5.large r5.4xlarge", (1, BIG)))[1].choice.runner_up is None


def test_priority_comes_before_price_but_leaves_no_work_waiting():
    bought, plan = plan_for(case("m5.large r5.large", (2, CPU)), priorities={"r5.large": 1})
    assert (bought, plan.choice.by, plan.choice.runner_up.hourly) == ({"r5.large": 1}, "priority", 0.096)
    tight = case("m5.large m5.16xlarge", (60, CPU), max_workers=10)
    assert plan_for(tight, priorities={"m5.large": 1})[0] == {"m5.16xlarge": 1}


def test_the_cap_is_spent_on_what_serves_most_and_is_named():
    bought, plan = plan_for(case("m5.large c5.xlarge", (100, CPU)), max_hourly_cost=0.45)
    (capped,) = (each for each in plan.pending if each.wait.on == "limit")
    assert (bought, capped.count) == ({"c5.xlarge": 2, "m5.large": 1}, 90)
    assert (
        "another m5.large would take the cluster to $0.532 an hour, and max_hourly_cost is $0.45"
        in capped.wait.reason
    )
    assert capped.wait.fix == "`rayfleet.max_hourly_cost: 0.54`, or more"


def test_a_cap_is_met_exactly_though_floats_are_not():
    given = Case({"a": cases.Kind({"CPU": 1}, 0.1)}, Demand(tasks((9, CPU))))
    assert plan_for(given, max_hourly_cost=0.3)[0] == {"a": 3}


def test_under_a_cap_nothing_is_bought_beside_a_machine_of_unknown_price():
    given = case("m5.large r5.large", (4, CPU), running=[("r5.large", False)])
    bought, plan = plan_for(given, priced=["head", "m5.large"], max_hourly_cost=100)
    assert (bought, plan.pending[0].wait.reason) == (
        {},
        "max_hourly_cost is $100.00, and the price of r5.large is unknown",
    )


def test_a_later_selector_gets_what_the_first_leaves_and_uses_the_room_just_bought():
    kinds = {
        "a": kind("m5.large", most=1, labels={"pool": "a"}),
        "b": kind("m5.xlarge", labels={"pool": "b"}),
    }
    on_a, on_b = ((Term("pool", (name,)),) for name in "ab")
    demand = Demand(((Request.of(CPU, on_a, on_b), 5), (Request.of(CPU, on_b), 1)))
    assert plan_for(Case(kinds, demand))[0] == {"a": 1, "b": 1}


@pytest.mark.parametrize(("floor", "kept"), [(2, {"i-2"}), (4, {"i-2", "i-3"}), (60, {"i-1"})])
def test_a_floor_keeps_the_cheap_idle_nodes_unless_it_needs_a_dear_one_anyway(floor, kept):
    running = [("m5.16xlarge", True), ("m5.large", True), ("m5.large", True)]
    assert plan_for(case("m5.large m5.16xlarge", floor=[(floor, CPU)], running=running))[1].reserved == kept


@pytest.mark.parametrize("as_group", [False, True])
def test_room_on_gpus_that_ray_does_not_use_is_not_counted_on_for_long(as_group):
    """Four actors of 0.6 leave 1.6 GPUs, and Ray does not say that no device has more than 0.4."""
    wanted = {"GPU": 0.6}
    given = case(
        "g4dn.12xlarge", *[(1, wanted)] * (not as_group), gangs=[gang("PACK", 1, **wanted)] * as_group
    )
    view = cases.view_of(replace(given, running=[("g4dn.12xlarge", False)]))
    head, busy = view.ray.nodes
    view.ray = replace(view.ray, nodes=(head, replace(busy, available={"GPU": 1.6})))
    view.joined_at, view.steady_since = {busy.id: -100}, {busy.id: ({"GPU": 1.6}, 0)}
    view.pending_since = {Request.of(wanted): 0, f"{0:036x}": 0}
    assert planner.plan(view, 1).orders == ()
    assert [order.count for order in planner.plan(view, 5).orders] == [1]
    view.steady_since = {busy.id: ({"GPU": 1.6}, 4)}  # Work has just left, and the demand may be stale.
    assert planner.plan(view, 5).orders == ()


def test_fractions_take_the_fullest_device_and_whole_gpus_a_free_one():
    room, (most, half, whole) = Room({"GPU": 3}, {}), (Need((("GPU", n),)) for n in (0.7, 0.3, 1))
    assert (room.take(most, 2), room.capacity(most, 9), room.capacity(whole, 9)) == (2, 1, 1)
    assert (room.take(half, 2), room.capacity(whole, 9)) == (2, 1)
    assert (room.take(half, 1), room.capacity(whole, 9), room.capacity(most, 9)) == (1, 0, 1)


@pytest.mark.parametrize(
    ("fractions", "gpus"), [([0.6] * 3, 3), ([0.5] * 3, 2), ([0.25] * 2, 0.5), ([1, 0.5], 2)]
)
def test_bundles_that_must_share_a_node_count_its_devices(fractions, gpus):
    assert on_one_node(Request.of({"GPU": each}) for each in fractions).resources == (("GPU", gpus),)


def test_seeded_cases_are_served_as_the_solver_would_and_within_3_percent_of_its_cost():
    judged = [verdicts.judge(verdicts.case_for(seed)) for seed in range(40)]
    assert all(each.is_true and each.purchases <= 1 and not each.could_serve_all for each in judged)
    assert sum(each.cost for each in judged) <= 1.03 * sum(each.least for each in judged)
    assert 5 < sum(bool(each.waiting) for each in judged) < 20


@pytest.mark.parametrize(
    ("free", "asked", "held"), [(1.6, 0.6, (0.12, 9)), (2.0, 1, (0.2, 6)), (0.5, 0.6, None)]
)
def test_slivers_are_held_once_there_is_room_elsewhere_until_their_sum_is_too_small(free, asked, held):
    request, running = Request.of({"GPU": asked}), [("g4dn.12xlarge", False), ("g4dn.12xlarge", True)]
    view = cases.view_of(case("g4dn.12xlarge", (1, {"GPU": asked}), running=running))
    head, busy, idle = view.ray.nodes
    busy = replace(busy, available={"GPU": free})
    view.steady_since, view.pending_since = {busy.id: ({"GPU": free}, 0)}, {request: 0}
    for nodes, expected in (((head, busy), None), ((head, busy, idle), held)):
        view.ray = replace(view.ray, nodes=nodes)
        found = [(each.size, each.count) for each in in_the_way(view, planner.plan(view, 5), 5)]
        assert found == ([expected] if expected else [])

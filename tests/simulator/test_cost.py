"""Prices, the cap and the totals. The world holds the cap against the model cloud at every step."""

import contextlib

import pytest

from orchestrator.coordinator import launches
from orchestrator.model.prices import PriceBook
from orchestrator.policy import spending
from orchestrator.policy.scaling import supply
from tests.simulator.clusters import CPU, FOREVER, hosts, kind, run_all, started, types
from tests.simulator.test_properties import SEEDS, WORK, disturb
from tests.simulator.world import Faults, World

HEAD = "ray.head.default"
KINDS = types(small=kind(8, 1, CPU=1), large=kind(4, CPU=4))


def priced(on_spot=(), cloud=None, **prices):
    return {"prices": {HEAD: 0.1, **prices}, "spot": set(on_spot), **(cloud or {})}


def chaos(seed):
    cloud = priced(["small", "large"][: 1 + seed % 2], {"listing_lag": 20}, small=0.2, large=0.7)
    keys = {"max_workers": 10, "idle_timeout_minutes": 0.2, "rayfleet": {"max_hourly_cost": 1.75}}
    world = World(seed, cloud=cloud, **keys, **KINDS)
    world.run_until(lambda: world.status()["rollout"] == "ready")
    world.faults, highest = Faults(fail=0.04, delay=0.15, lose=0.1, repeat=0.05, crash=0.03), 0
    for _ in range(25):
        world.ray.submit([CPU], world.random.uniform(5, 60), count=world.random.choice([0, 0, 6]))
        disturb(world, WORK)
        for name in sorted(world.cloud.spot):
            world.cloud.prices[name] = round(cloud["prices"][name] * world.random.uniform(0.4, 2), 3)
        world.run(world.random.uniform(1, 25))
        highest = max(highest, world.check_cap())
    world.faults, world.tick = Faults(), 4
    world.cloud.sold_out.clear()
    world.broken.clear()
    world.cloud.prices |= cloud["prices"]
    world.run_until(lambda: not world.ray.work, seconds=4500)
    return highest


@pytest.fixture
def brisk_spot_prices(monkeypatch):
    monkeypatch.setattr("orchestrator.coordinator.prices._SPOT_SECONDS", 15)


@pytest.mark.usefixtures("brisk_spot_prices")
@pytest.mark.parametrize("seed", SEEDS[: max(len(SEEDS) // 3, 1)])
def test_the_cap_holds_through_crashes_lost_replies_and_changing_spot_prices(seed):
    assert chaos(seed) > 0  # It was checked. The next test shows that the runs come near enough to break it.


def _without_launches_under_way(view, real=spending.committed):
    intents, view.intents = view.intents, {}
    try:
        return real(view)
    finally:
        view.intents = intents


def _at_first_prices(self, machine):
    return {HEAD: 0.1, "small": 0.2, "large": 0.7}[machine.node_type]


BROKEN_GUARDS = {
    "launches under way count": (spending, "committed", _without_launches_under_way),
    "running machines count at today's price": (PriceBook, "of_machine", _at_first_prices),
    "the head counts": (supply, "headroom", lambda view: spending.headroom(view) + 0.1),
}


@pytest.mark.thorough
@pytest.mark.usefixtures("brisk_spot_prices")
@pytest.mark.parametrize("guard", BROKEN_GUARDS)
def test_the_check_of_the_cap_fails_when_a_guard_is_broken(guard, monkeypatch):
    monkeypatch.setattr(*BROKEN_GUARDS[guard])
    if guard == "the head counts":
        monkeypatch.setattr(launches, "beyond_limits", lambda view: [])
    with pytest.raises(AssertionError, match="the cap is exceeded"):
        list(map(chaos, range(30)))


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_launch_that_is_sent_again_is_held_against_the_cap_at_the_new_price(is_guarded, monkeypatch):
    world = started(
        cloud=priced(["small"], small=0.2), rayfleet={"max_hourly_cost": 1}, **types(small=kind(CPU=1))
    )
    if not is_guarded:
        monkeypatch.setattr(launches, "beyond_limits", lambda view: [])
    world.cloud.throttled.add("small")
    world.ray.submit([CPU], FOREVER, count=4)
    world.cloud.prices["small"] = 0.4
    world.run(40)
    world.crash()
    world.cloud.throttled.clear()
    with contextlib.nullcontext() if is_guarded else pytest.raises(AssertionError, match="cap is exceeded"):
        world.run(300)
    assert len(world.cloud.running) == (2 if is_guarded else 4)


def test_a_rise_above_the_cap_ends_no_work_and_stops_launches_until_it_passes():
    world = started(
        cloud=priced(["small"], small=0.2), rayfleet={"max_hourly_cost": 1}, **types(small=kind(CPU=1))
    )
    run_all(world, world.ray.submit([CPU], FOREVER, count=3))
    world.cloud.prices["small"] = 0.5
    world.run(340)
    world.crash()
    world.run(3)
    more = world.ray.submit([CPU], FOREVER)
    world.run(60)
    status = world.status()
    assert (len(world.cloud.running), status["cost"]["hourly"]) == (3, 1.6)
    assert status["demand"][0]["reason"].endswith("to $2.10 an hour, and max_hourly_cost is $1.00")
    world.cloud.prices["small"] = 0.2
    assert run_all(world, more) < 340


def test_a_minimum_that_the_cap_no_longer_allows_is_named():
    world = started(
        cloud=priced(["small"], small=0.2),
        rayfleet={"max_hourly_cost": 0.4},
        **types(small=kind(2, 1, CPU=1)),
    )
    world.cloud.prices["small"] = 0.5
    world.run(340)
    world.cloud.end(world.cloud.running[0])
    world.run(200)
    assert (world.cloud.running, world.status()["rollout"]) == ([], "short")
    assert "`rayfleet.max_hourly_cost: 0.6`" in world.status()["capped"]["small"]


def test_an_outdated_node_makes_way_where_the_cap_has_no_room_for_both():
    world = started(
        cloud=priced(small=0.2), rayfleet={"max_hourly_cost": 0.4}, **types(small=kind(2, 1, CPU=1))
    )
    (old,) = world.cloud.running
    world.cloud.prices["small"] = 0.3
    world.up(**types(small=kind(2, 1, {"node_config": {"InstanceType": "other"}}, CPU=1)))
    world.run(1)
    assert world.status()["cost"]["hourly"] == 0.3  # It keeps the price of what it was made from.
    world.run_until(lambda: old not in world.cloud.running and world.states() == {"ready": 1})
    assert world.status()["cost"]["hourly"] == 0.4


def test_a_sold_out_spot_type_gives_way_to_the_next_cheapest_and_why_gives_the_choice():
    kinds = types(dear=kind(CPU=1), usual=kind(CPU=1), spot=kind(CPU=1))
    world = started(cloud=priced(["spot"], dear=0.9, usual=0.3, spot=0.1), **kinds)
    world.cloud.sold_out.add("spot")
    run_all(world, world.ray.submit([CPU], FOREVER, count=2))
    world.crash()
    world.run(5)
    assert world.types() == {"usual": 2}
    assert list(map(str, world.report().choices)) == [
        "chose 2 x spot at $0.20 an hour for 2 x {CPU: 1}, by price; "
        "the runner-up was 2 x usual at $0.60 an hour",
        "chose 2 x usual at $0.60 an hour for 2 x {CPU: 1}, by price; "
        "the runner-up was 2 x dear at $1.80 an hour",
    ]


@pytest.mark.parametrize("order", [("dear", "cheap"), ("cheap", "dear")])
@pytest.mark.parametrize("cause", ["floor", "limit"])
def test_of_idle_nodes_the_dear_one_goes(order, cause):
    def kinds(least):
        return types(**{name: kind(1, least, CPU=1) for name in order})

    world = started(
        cloud=priced(dear=0.9, cheap=0.2), idle_timeout_minutes=1 if cause == "floor" else 60, **kinds(1)
    )
    world.ray.floor = [CPU] * (cause == "floor")
    world.up(max_workers=2 if cause == "floor" else 1, **kinds(0))
    world.run(200)
    assert world.types() == {"cheap": 1}


def billed(world):
    ended = (each for each in world.cloud.heads + world.cloud.instances)
    hours = ((each, (min(each.ended_at, world.now) - each.machine.started_at) / 3600) for each in ended)
    return sum(world.cloud.prices[each.machine.node_type] * time for each, time in hours)


def test_the_total_is_what_the_cloud_bills_through_crashes_and_is_split_by_phase():
    world = started(cloud=priced(**{HEAD: 3.6, "small": 36}), **types(small=kind(CPU=1)))
    run_all(world, world.ray.submit([CPU], 300, count=2))
    totals = []
    for _ in range(4):
        world.run(47)
        totals.append(world.status()["cost"]["total"])
        world.crash()
    world.run(2)
    world.coordinator = None  # For a minute.
    world.run(60)
    world.crash()
    world.run_until(lambda: not world.cloud.running)
    world.crash()
    world.run(3000)
    cost = world.coordinator.engine.cost(world.now, with_history=True)
    small = cost.node_types["small"]
    assert sorted([*totals, cost.total]) == [*totals, cost.total]
    assert (cost.hourly, cost.total) == (3.6, pytest.approx(billed(world), abs=0.03))
    # Two nodes, at a cent a second each: boot, setup and start; the work; the idle timeout.
    assert [small.starting.total, small.working.total, small.idle.total] == pytest.approx(
        [0.48, 6, 1.28], abs=0.1
    )
    assert 30 <= len(cost.history) <= 60
    charted = sum(
        getattr(each, phase).total for each in cost.history for phase in ("starting", "working", "idle")
    )
    assert charted == pytest.approx(cost.total, abs=0.001)


def test_an_unknown_price_makes_the_sums_unknown_until_it_comes():
    world = started(cloud=priced(), **types(small=kind(2, 1, CPU=1), spare=kind(CPU=1)))
    world.run(100)
    cost = world.status()["cost"]
    assert [cost[key] for key in ("hourly", "total", "hourly_at_minimum", "hourly_at_maximum")] == [None] * 4
    assert cost["why_unknown"] == {"small": "it is not listed", "spare": "it is not listed"}
    assert cost["node_types"][HEAD]["total"] > 0 < cost["node_types"]["small"]["machine_hours"]
    world.cloud.prices["small"] = 36
    world.run(300)
    cost = world.status()["cost"]
    assert (cost["hourly"], cost["total"]) == (36.1, pytest.approx(billed(world), abs=0.02))
    assert (cost["hourly_at_minimum"], cost["hourly_at_maximum"]) == (36.1, None)


def test_the_files_price_overrides_the_clouds_for_as_long_as_it_is_there():
    world = started(
        cloud=priced(small=0.2), rayfleet={"prices": {"small": 0}}, **types(small=kind(2, 1, CPU=1))
    )
    assert world.status()["cost"]["hourly"] == 0.1
    world.up(rayfleet={})
    assert world.status()["cost"]["hourly"] == 0.3


def test_private_hosts_have_the_files_prices_and_are_capped_by_them():
    settings = {"prices": {"local.cluster.node": 1}, "max_hourly_cost": 3.5}
    world = started(hardware={"local.cluster.node": CPU}, min_workers=0, rayfleet=settings, **hosts(4))
    world.ray.submit([CPU], FOREVER, count=9)
    world.run(200)
    assert (len(world.cloud.running), world.status()["cost"]["hourly"]) == (2, 3)
    assert "LookUpPrices" not in world.cloud.calls


def test_a_machine_from_before_prices_were_known_has_the_price_of_one_like_it():
    world = started(**types(small=kind(2, 1, CPU=1)))
    run_all(world, world.ray.submit([CPU], FOREVER))
    world.cloud.prices = {HEAD: 0.1, "small": 0.2}
    world.up(
        rayfleet={"max_hourly_cost": 1}, **types(small=kind(2, 1, {"node_config": {"ImageId": "new"}}, CPU=1))
    )
    run_all(world, world.ray.submit([CPU], FOREVER))
    cost = world.status()["cost"]
    assert (cost["hourly"], cost["total"] > 0) == (0.5, True)


def test_a_total_that_has_lost_its_past_says_since_when_it_counts():
    world = started(cloud=priced(small=0.2), **KINDS)
    world.run(300)
    world.crash(lose_journal=True)
    world.run(10)
    assert world.status()["cost"]["since"] == pytest.approx(world.now - 10, abs=3)

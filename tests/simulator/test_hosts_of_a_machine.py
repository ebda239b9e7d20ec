"""A machine of several hosts: setup and repair count nodes; limits, drains and release count machines."""

from dataclasses import replace

import pytest

from orchestrator.model import jobs
from orchestrator.policy.node import starting
from tests.simulator.clusters import CPU, FOREVER, kind, run_all, slices, started, types
from tests.simulator.world import World


@pytest.fixture
def world():
    world = World(max_workers=2, idle_timeout_minutes=0.5, **types(slice=kind(2, 1, CPU=1)))
    world.cloud.hosts_of["slice"] = 3
    world.run_until(lambda: world.status()["rollout"] == "ready")
    return world


def test_each_host_is_a_node_and_the_machine_counts_once(world):
    rows = [(node["id"], node["ip"], node["state"]) for node in world.status()["nodes"][1:]]
    assert rows == [
        ("i-1", "ip-i-1", "ready"),
        ("i-1/1", "ip-i-1-1", "ready"),
        ("i-1/2", "ip-i-1-2", "ready"),
    ]
    run_all(world, world.ray.submit([CPU], FOREVER, count=6))
    assert len(world.cloud.instances) == 2


def test_one_raylet_is_repaired_alone(world):
    (first,) = world.cloud.running
    world.ray.end(first.more[0].raylet, "killed")
    world.run(60)
    assert ([each.starts for each in (first, *first.more)], world.states()) == ([1, 2, 1], {"ready": 3})


@pytest.mark.parametrize("holder", ["task", "process"])
def test_it_is_idle_only_when_all_its_hosts_are(world, holder):
    (first,) = world.cloud.running
    if holder == "process":
        first.more[1].run_process(world.now, world.now + 300)
    else:
        run_all(world, world.ray.submit([CPU], 5, count=2), world.ray.submit([CPU], 300))
    world.up(**types(slice=kind(2, CPU=1)))
    world.run(280)
    assert world.states() == {"ready": 3}
    world.run_until(lambda: not world.cloud.running, seconds=120)
    assert all(each.vacated_at <= first.ended_at for each in (first, *first.more))


def test_it_is_replaced_whole_when_one_host_is_beyond_repair_but_only_once_the_others_are_empty(world):
    (first,) = world.cloud.running
    (work,) = world.ray.submit([CPU], 400)
    run_all(world, [work])
    victim = first.more[1]
    world.failing_jobs.add((victim.host.id, jobs.Start))
    world.ray.end(victim.raylet, "killed")
    world.run_until(lambda: first not in world.cloud.running)
    assert work.done
    world.run_until(lambda: world.states() == {"ready": 3})


CHIPS, FIRST_HOST = {"TPU": 4}, {"TPU-v6e-16-head": 1}


def with_slices(min_workers=0, **options):
    return started(**types(slice=slices("v6e-16", min_workers=min_workers)), **options)


@pytest.mark.parametrize(
    ("bundles", "strategy", "count", "bought"),
    [([CHIPS], None, 16, 4), ([CHIPS] * 4, "STRICT_SPREAD", 1, 1), ([FIRST_HOST], None, 2, 2)],
)
def test_demand_buys_as_many_slices_as_it_fills(bundles, strategy, count, bought):
    world = with_slices()
    world.cloud.queue_seconds["slice"] = 100
    run_all(world, world.ray.submit(bundles, FOREVER, strategy, count))
    assert len(world.cloud.instances) == bought


def test_work_for_a_slice_by_name_waits_for_its_slow_host_and_buys_nothing_once_the_slice_is_gone():
    world = with_slices()
    run_all(world, world.ray.submit([FIRST_HOST], 20))
    (first,) = world.cloud.running
    world.ray.end(first.more[2].raylet, "killed")
    world.run_until(lambda: world.states()["ready"] == 3)
    world.ray.submit([CHIPS | {first.machine.id: 1}], FOREVER, count=4)
    world.run(3)
    assert [(row["count"], row["waits_for"]) for row in world.status()["demand"]] == [(1, "node")]
    world.run_until(lambda: not world.status()["demand"])
    world.run(30)
    world.cloud.end(first)
    world.run(200)
    assert (len(world.cloud.instances), world.status()["demand"][0]["waits_for"]) == (1, "no-type")


def lagging_host(world):
    world.ray.submit([FIRST_HOST], FOREVER)
    world.run_until(lambda: world.cloud.running)
    (first,) = world.cloud.running
    first.more[2].booted_at += 500
    world.run(480)
    return first


def test_no_host_starts_ray_until_all_are_prepared_however_long_that_takes():
    first = lagging_host(world := with_slices())
    assert world.states() == {"starting": 3, "booting": 1}
    assert "waiting for the other hosts" in world.status()["nodes"][1]["reason"]
    world.run_until(lambda: world.states() == {"ready": 4})
    assert (world.cloud.instances, "failed" in world.story()) == ([first], False)


def test_the_simulator_notices_a_start_beside_an_unprepared_host(monkeypatch):
    monkeypatch.setattr(starting, "awaits_other_hosts", lambda *_: False)
    with pytest.raises(AssertionError, match="beside an unprepared host"):
        lagging_host(with_slices())


def test_one_hosts_broken_setup_replaces_the_slice_and_no_other_host_has_run_ray():
    world = with_slices()
    world.broken.add("i-1/2")
    run_all(world, world.ray.submit([FIRST_HOST], FOREVER))
    old, new = world.cloud.instances
    assert ([each.starts for each in (old, *old.more)], world.cloud.running) == ([0] * 4, [new])


def test_an_idle_host_says_which_other_keeps_it():
    world = with_slices()
    run_all(world, world.ray.submit([CHIPS], 5, count=3), world.ray.submit([CHIPS], FOREVER))
    world.run(200)
    held = {node["id"]: node["held_by"] for node in world.status()["nodes"][1:]}
    busy = next(name for name, why in held.items() if why.startswith("tasks or actors use"))
    others = f"it goes only with {busy}, on the same machine: {held.pop(busy)}"
    assert list(held.values()) == [others] * 3


@pytest.mark.parametrize("lacking", [{"more_hosts": ()}, {"ip": "", "more_hosts": ()}])
def test_a_busy_host_keeps_its_slice_over_a_restart_while_the_listing_lacks_it(lacking, monkeypatch):
    world = with_slices()
    run_all(world, world.ray.submit([CHIPS], 5, count=3), world.ray.submit([CHIPS], FOREVER))
    told = world.cloud._as_told
    monkeypatch.setattr(world.cloud, "_as_told", lambda e: replace(told(e), **lacking) if e.more else told(e))
    world.crash()
    world.run(400)
    assert (len(world.cloud.running), world.states()) == (1, {"ready": 4})


def test_a_lower_limit_takes_the_empty_slice_and_not_the_one_whose_last_host_works():
    world = with_slices(2)
    busy, empty = world.cloud.running
    run_all(world, world.ray.submit([{busy.machine.id: 1}], 5, count=3))
    run_all(world, world.ray.submit([{busy.machine.id: 1}], FOREVER))
    world.run(10)
    assert not busy.raylet.held
    world.up(**types(slice=slices("v6e-16", 1, 1)))
    world.run_until(lambda: empty not in world.cloud.running, seconds=120)
    assert (world.cloud.running, world.states()["ready"]) == ([busy], 4)


def test_a_slice_that_goes_silent_is_one_machine_and_casts_no_doubt_on_our_view():
    world = with_slices(1)
    (first,) = world.cloud.running
    world.dead_hosts.add(first.machine.id)
    for each in (first, *first.more):
        world.ray.end(each.raylet, "silent")
    world.run(100)
    assert world.status()["paused"] is None
    world.run_until(lambda: first not in world.cloud.running, seconds=600)


def test_a_slice_with_one_host_lost_for_good_goes_as_soon_as_the_others_are_empty():
    world = with_slices(1)
    (first,) = world.cloud.running
    first.more[2].cut_off_until = FOREVER
    world.ray.end(first.more[2].raylet, "silent")
    world.run_until(lambda: first not in world.cloud.running, seconds=750)
    world.run_until(lambda: world.states() == {"ready": 4})


@pytest.mark.parametrize(("minimum", "work", "stays"), [(0, False, False), (0, True, True), (1, False, True)])
def test_a_queued_slice_waits_at_no_cost_for_as_long_as_it_is_wanted(minimum, work, stays):
    prices = {"ray.head.default": 0.0, "slice": 36.0}
    world = with_slices(cloud={"prices": prices})
    world.cloud.queue_seconds["slice"], world.tick = 2000, 5
    world.up(**types(slice=slices("v6e-16", min_workers=minimum)))
    world.ray.submit([FIRST_HOST], FOREVER)
    world.run(30)
    world.ray.work *= work
    world.run(1900)
    assert (len(world.cloud.instances), len(world.cloud.running)) == (1, stays)
    assert [node["reason"] for node in world.status()["nodes"][1:]] == ["it is queued"] * stays
    assert world.status()["cost"]["total"] < 0.1
    world.run_until(lambda: world.states() == ({"ready": 4} if stays else {}), seconds=200)


def test_a_slice_that_never_leaves_the_queue_is_given_up_as_sold_out():
    world = with_slices()
    world.cloud.queue_seconds["slice"], world.tick = FOREVER, 20
    world.ray.submit([FIRST_HOST], FOREVER)
    world.run_until(lambda: world.status()["barred"], seconds=3700)
    bar = world.coordinator.engine.view.bars["slice"]
    assert (bar.reason, bar.is_setup, world.now > 4600) == ("it took too long: it is queued", False, True)

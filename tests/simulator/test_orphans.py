"""`orphan_minutes`, where the head is there and its Ray is not."""

import itertools

import pytest

from tests.simulator.clusters import CPU, FOREVER, hosts, kind, run_all, started, types
from tests.simulator.world import World

THREE = types(small=kind(min_workers=3, CPU=1))


def test_by_default_quiet_nodes_go_after_an_hour_and_a_new_coordinator_goes_on_counting():
    world = started(**THREE)
    world.ray.stop_gcs()
    due, world.tick = world.now + 3600, 10
    world.run(1800)
    world.crash()
    world.run(1700)
    assert (len(world.cloud.running), world.status()["orphaned_at"]) == (3, pytest.approx(due, abs=11))
    world.run_until(lambda: not world.cloud.running, seconds=200)


def test_a_busy_node_stays_and_none_is_launched_until_ray_is_back():
    world = started(rayfleet={"orphan_minutes": 0.5}, **THREE)
    busy = world.cloud.running[1]
    busy.run_process(world.now, FOREVER)
    world.ray.stop_gcs()
    world.run(100)
    assert (world.cloud.running, "python train.py" in world.status()["nodes"][1]["held_by"]) == ([busy], True)
    world.crash()
    world.run(100)
    world.up()
    world.run_until(lambda: len(world.cloud.instances) > 3)
    assert world.ray.cluster_id
    world.run_until(lambda: world.states() == {"ready": 3})
    assert (busy in world.cloud.running, world.status()["orphaned_at"]) == (True, None)


def test_null_turns_it_off():
    world = started(rayfleet={"orphan_minutes": None}, **THREE)
    world.ray.stop_gcs()
    world.tick = 60
    world.run(3 * 3600)
    assert (len(world.cloud.running), world.status()["orphaned_at"]) == (3, None)
    assert [each.words for each in world.cloud.running] == [[]] * 3


def test_a_gcs_that_only_does_not_answer_us_costs_no_node_whose_raylet_runs():
    world = started(rayfleet={"orphan_minutes": 1}, **THREE)
    run_all(world, world.ray.submit([CPU], FOREVER, count=2))
    world.ray.unreachable_until = FOREVER
    *working, dead = world.cloud.running
    world.ray.end(dead.raylet)
    world.run(600)
    assert world.cloud.running == working


def test_a_head_that_takes_longer_to_set_up_keeps_its_worker_nodes():
    world = World(max_workers=3, setup_seconds=300, rayfleet={"orphan_minutes": 0.5}, **THREE)
    world.run_until(lambda: world.status()["rollout"] == "ready")
    assert len(world.cloud.instances) == 3
    for each in world.cloud.running:  # None has been left without word for long enough to power off.
        times = [each.booted_at, *each.words, world.now]
        assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 15


def test_private_hosts_are_released_too_but_have_no_watchdog():
    world = started(hardware={"local.cluster.node": CPU}, rayfleet={"orphan_minutes": 0.5}, **hosts(2))
    world.ray.stop_gcs()
    world.run_until(lambda: not world.cloud.running, seconds=100)
    assert [each.words for each in world.cloud.instances] == [[], []]

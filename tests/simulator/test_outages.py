from dataclasses import replace

import pytest

from orchestrator.coordinator.journal import Remembered
from orchestrator.model import jobs
from orchestrator.model.machines import ProviderError, Refusal
from tests.simulator.clusters import CPU, FOREVER, kind, run_all, started, types
from tests.simulator.world import World


@pytest.fixture
def world():
    """16 nodes, each holding a placement group."""
    world = started(**types(small=kind(CPU=1)))
    run_all(world, world.ray.submit([CPU], FOREVER, "PACK", count=16))
    world.run(5)
    return world


def raylets(instances):
    return [(each.raylet.id, each.raylet.condition, each.starts) for each in instances]


@pytest.mark.parametrize("outage", ["provider", "gcs"])
@pytest.mark.thorough
def test_one_node_vanishes_in_its_update_and_a_long_outage_touches_no_other(world, outage):
    victim, *others = world.cloud.running
    before = raylets(others)
    victim.setup = None
    world.up()
    world.run_until(lambda: world.states()["setting-up"] == 1)
    world.cloud.end(victim)
    if outage == "provider":
        world.cloud.failing_until = world.now + 600
    else:
        world.ray.unreachable_until = world.now + 600
    calls, more = world.cloud.calls.total(), world.ray.submit([CPU], FOREVER, count=2)
    world.run(598)
    assert world.cloud.running == others
    assert world.cloud.calls.total() - calls < 130
    assert run_all(world, more, world.ray.work) < 120
    world.run(120)
    assert raylets(others) == before
    assert (world.states(), len(world.cloud.running)) == ({"ready": 18}, 18)


@pytest.mark.thorough
def test_when_most_nodes_stop_answering_together_our_own_view_is_suspected(world):
    instances = world.cloud.running
    for each in instances[:12]:
        each.cut_off_until = world.now + 1500
        world.ray.end(each.raylet, "silent")
    world.run(1400)
    assert (world.cloud.running, len(world.cloud.instances)) == (instances, 16)
    assert "stopped answering together" in world.status()["paused"]
    run_all(world, world.ray.work)
    assert world.cloud.running == instances


@pytest.mark.parametrize("lose_journal", [False, True])
def test_a_new_coordinator_adopts_everything_and_touches_nothing(world, lose_journal):
    before = raylets(world.cloud.running)
    world.cloud.running[0].setup = None
    world.crash(lose_journal)
    world.run(300)
    assert (raylets(world.cloud.running), world.states(), world.head.starts) == (before, {"ready": 16}, 1)


def test_the_death_of_a_second_raylet_on_a_machine_leaves_the_first_alone(world):
    instance = world.cloud.running[0]
    first = instance.raylet
    world.ray.start_raylet(instance)
    world.run(10)
    second, instance.raylet = instance.raylet, first
    world.ray.end(second, "killed")
    world.run(60)
    assert (first.condition, instance.starts, world.states()) == ("serving", 1, {"ready": 16})


def test_the_heads_ray_is_started_again_only_by_up_or_after_a_reboot(world):
    instances = world.cloud.running
    world.ray.stop_gcs()
    world.run(60)
    world.crash()
    world.run(600)
    assert (world.head.starts, world.status()["rollout"]) == (1, "failed")
    world.up()
    run_all(world, world.ray.work)

    world.ray.stop_gcs()
    world.head.start = None
    world.crash()
    run_all(world, world.ray.work)
    assert (world.head.starts, world.cloud.instances) == (3, instances)
    assert all(each.setup_runs.total() == 1 for each in instances)


def test_up_does_not_restart_a_gcs_that_is_only_slow(world):
    world.ray.unreachable_until = world.now + 45
    world.run(1)
    world.up()
    world.run_until(lambda: world.status()["rollout"] == "failed")
    world.run(60)
    assert (world.head.starts, world.status()["rollout"]) == (1, "ready")


def test_a_head_that_fails_after_a_reboot_costs_no_worker_node(world):
    instances = world.cloud.running
    world.ray.stop_gcs()
    world.head.start = None
    world.failing_jobs.add(("head", jobs.Start))
    world.crash()
    world.run(600)
    assert (world.status()["rollout"], world.cloud.running) == ("failed", instances)


def test_a_head_whose_record_cannot_be_read_fails_up_and_stops_no_repair(world):
    world.failing_jobs.add(("head", jobs.Prepare))
    world.up()
    world.run_until(lambda: world.status()["rollout"] == "failed")
    world.ray.end(world.cloud.running[0].raylet, "killed")
    assert run_all(world, world.ray.work) < 60


@pytest.mark.thorough
def test_machines_that_stay_out_of_reach_are_replaced_in_the_end():
    world = started(**types(small=kind(min_workers=4, CPU=1)))
    hung = world.cloud.running[:3]
    for each in hung:
        each.cut_off_until = FOREVER
        world.ray.end(each.raylet, "silent")
    assert world.run_until(lambda: not set(hung) & set(world.cloud.running), seconds=5000) > 3600


def test_a_launch_that_is_being_retried_heeds_a_lower_limit():
    world = started(**types(small=kind(CPU=1)))
    world.cloud.failing_until = world.now + 100
    work = world.ray.submit([CPU], 5, count=20)
    world.run(50)
    world.up(max_workers=2)
    run_all(world, work)
    assert len(world.cloud.instances) == 2


def test_a_launch_that_never_gets_through_gives_way_to_another_type():
    world = started(**types(small=kind(CPU=1), large=kind(CPU=4)))
    world.cloud.throttled.add("small")
    run_all(world, world.ray.submit([CPU], 5))
    assert world.types() == {"large": 1}


def test_up_does_not_wait_for_nodes_of_a_type_that_is_gone(world):
    world.up(**types(renamed=kind(CPU=1)))
    world.crash()
    world.run(10)
    assert world.status()["rollout"] == "ready"


@pytest.mark.parametrize("delay", range(5))
def test_a_start_that_the_heads_restart_cuts_short_is_no_failure(delay):
    world = started(**types(small=kind(min_workers=1, CPU=1)))
    (instance,) = world.cloud.running
    world.ray.end(instance.raylet, "killed")
    world.run_until(lambda: instance.starts == 2)
    world.run(delay)
    world.ray.stop_gcs()
    world.run(1)
    world.up()
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert world.status()["rollout"] == "ready"
    assert f"{instance.machine.id} failed" not in world.story()


@pytest.mark.parametrize(("is_spot", "most_seconds"), [(True, 40), (False, 160)])
def test_a_machine_that_stops_before_any_listing_shows_it_running_is_replaced(is_spot, most_seconds):
    world = started(cloud={"listing_lag": 3}, **types(small=kind(CPU=1)))
    work = world.ray.submit([CPU], 1)
    world.run_until(lambda: world.cloud.instances)
    (first,) = world.cloud.instances
    first.machine = replace(first.machine, phase="stopped", is_spot=is_spot, is_preempted=is_spot)
    first.cut_off_until = FOREVER
    assert run_all(world, work) < most_seconds
    assert first not in world.cloud.running


@pytest.mark.parametrize("state", ["draining", "releasing"])
def test_a_new_coordinator_finishes_a_release_and_does_not_start_that_node_again(state):
    world = started(**types(small=kind(CPU=1)))
    run_all(world, world.ray.submit([CPU], 5))
    (instance,) = world.cloud.running
    world.run_until(lambda: world.states()["draining"])
    world.cloud.failing_until = FOREVER
    world.run_until(lambda: world.states()[state] and instance.raylet.condition != "serving")
    world.crash()
    world.cloud.failing_until = 0
    world.run_until(lambda: not world.cloud.running)
    world.run(5)
    assert (instance.starts, Remembered(world.journal, "farewell")) == (1, {})


@pytest.mark.parametrize(("seconds", "verdict"), [(20, "ready"), (50, "ready"), (90, "short")])
def test_up_waits_a_minute_for_a_first_listing_that_is_being_tried_again(seconds, verdict):
    world = World(max_workers=1, **types(small=kind(min_workers=1, CPU=1)))
    world.cloud.failing_until = world.now + seconds
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert world.status()["rollout"] == verdict


def test_up_does_not_wait_for_a_first_listing_that_is_refused():
    world = World(max_workers=1, **types(small=kind(min_workers=1, CPU=1)))
    world.cloud.failure = ProviderError(Refusal.FATAL, "UnauthorizedOperation")
    world.cloud.failing_until = world.now + 50
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert world.status()["rollout"] == "short"
    assert "UnauthorizedOperation" in world.status()["paused"]


def test_a_listing_that_fails_without_a_message_is_not_taken_for_an_empty_one():
    world = World(max_workers=1, **types(small=kind(min_workers=1, CPU=1)))
    world.cloud.failure = ProviderError(Refusal.RETRY, "")
    world.cloud.failing_until = world.now + 50
    world.run(40)
    assert world.cloud.calls["Launch"] == 0
    assert "has not listed its machines yet" in world.status()["paused"]

"""Which nodes a `sync` waits for, and what a node that cannot take the files means."""

import pytest

from orchestrator.model import jobs
from tests.simulator.clusters import CPU, hosts, started

HARDWARE = {"local.cluster.node": CPU}


def sync(world, step="begin"):
    def state():
        return world.coordinator.engine.workdir.state()

    world.coordinator.engine.workdir.ask(step, world.now)
    world.run_until(lambda: not state().waiting)
    return state()


def synced(world):
    return sorted(each.machine.id for each in (world.head, *world.cloud.instances) if each.synced_at)


def test_it_waits_for_no_setup_and_reaches_that_node_before_it_is_ready():
    world = started(hardware=HARDWARE, setup_seconds=60, min_workers=1, **hosts(2))
    world.up(min_workers=2)
    world.run_until(lambda: world.states() == {"ready": 1, "setting-up": 1})
    assert (sync(world).done, synced(world)) == (2, ["h1", "head"])
    world.run_until(lambda: world.states() == {"ready": 2})
    assert synced(world) == ["h1", "h2", "head"]


def test_a_node_that_fails_is_named_keeps_its_ray_and_is_tried_again():
    world = started(hardware=HARDWARE, **hosts(2))
    world.failing_jobs.add(("h2", jobs.SyncWorkdir))
    assert (sync(world).failed, world.states()) == ({"h2": "No space left on device"}, {"ready": 2})
    world.failing_jobs.clear()
    world.run(40)
    assert (synced(world), [each.starts for each in world.cloud.instances]) == (["h1", "h2", "head"], [1, 1])


def test_a_coordinator_that_has_just_started_is_not_taken_to_be_done():
    world = started(hardware=HARDWARE, **hosts(2))
    world.crash()
    world.run_until(lambda: world.coordinator)
    assert (sync(world, "wait").done, synced(world)) == (3, ["h1", "h2", "head"])


def test_up_is_no_success_while_a_node_beyond_the_minimum_runs_with_other_files():
    world = started(hardware=HARDWARE, idle_timeout_minutes=60, **hosts(2))
    world.failing_jobs.add(("h2", jobs.Prepare))
    world.up(min_workers=1)
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert (world.status()["rollout"], world.states()) == ("short", {"ready": 2})
    world.failing_jobs.clear()
    world.run_until(lambda: world.status()["rollout"] == "ready")


@pytest.mark.parametrize("by_up", [False, True])
def test_a_new_coordinator_checks_the_files_of_running_nodes_only_for_an_up(by_up):
    world = started(hardware=HARDWARE, **hosts(1))
    (instance,) = world.cloud.instances
    before = instance.checks
    world.crash()
    if by_up:
        world.up()
    world.run(30)
    assert (instance.checks - before, instance.starts) == (by_up, 1)


def test_an_up_in_the_middle_of_anothers_update_checks_the_files_again():
    world = started(hardware=HARDWARE, setup_seconds=60, **hosts(1))
    (instance,) = world.cloud.instances
    world.up(setup_commands=["changed"])
    world.run_until(lambda: world.states() == {"setting-up": 1})
    before = instance.checks
    world.up()
    world.run_until(lambda: world.status()["rollout"] == "ready")
    assert (instance.checks, instance.setup_runs.total()) == (before + 1, 2)

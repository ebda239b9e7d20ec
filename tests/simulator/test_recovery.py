"""One private host in trouble: what is tried again, how often, and what is left alone."""

import pytest

from tests.simulator.clusters import CPU, hosts, run_all, started

HARDWARE = {"local.cluster.node": CPU}


def row(world, node_id):
    return next(node for node in world.status()["nodes"] if node["id"] == node_id)


def test_a_failed_setup_is_tried_three_times_with_longer_pauses_and_never_starts_ray():
    world = started(hardware=HARDWARE, setup_seconds=1, min_workers=0, **hosts(2))
    world.broken.add("h2")
    world.up(min_workers=2)
    world.run_until(lambda: len(world.cloud.instances) == 2)
    broken, tries = world.cloud.instances[1], set()
    for _ in range(600):
        world.run(1)
        tries |= {broken.setup[1]} if broken.setup else set()
    first, second, third = sorted(tries)
    assert (second - first >= 10, third - second >= 20) == (True, True)
    assert (row(world, "h2")["attempts"], broken.starts, row(world, "h1")["state"]) == (3, 0, "ready")
    assert "not tried again" in row(world, "h2")["next"]

    world.broken.clear()
    world.up()
    world.run_until(lambda: world.states() == {"ready": 2}, seconds=30)


@pytest.mark.parametrize("lose_journal", [False, True])
def test_a_coordinator_that_is_killed_during_a_setup_neither_repeats_it_nor_takes_a_spare(lose_journal):
    world = started(hardware=HARDWARE, setup_seconds=60, min_workers=0, **hosts(2))
    work = world.ray.submit([CPU], 5)
    world.run_until(lambda: world.states() == {"setting-up": 1})
    world.crash(lose_journal)
    world.run(5)
    assert world.states() == {"setting-up": 1}
    run_all(world, work)
    assert [(each.machine.id, each.setup_runs.total()) for each in world.cloud.instances] == [("h1", 1)]


def test_a_node_too_busy_to_answer_is_left_alone_for_as_long_as_the_gcs_hears_it():
    world = started(hardware=HARDWARE, **hosts(1))
    (busy,) = world.cloud.running
    raylet = busy.raylet
    busy.run_process(world.now, world.now + 300)
    world.unprobed.add("h1")
    world.run(300)
    assert (row(world, "h1")["state"], row(world, "h1")["reason"]) == (
        "ready",
        "alive in Ray, but slow to answer",
    )
    world.unprobed.clear()
    world.run(5)
    assert (busy.raylet, busy.starts, world.states()) == (raylet, 1, {"ready": 1})

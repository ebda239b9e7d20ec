"""`down`, `--workers-only`, a detached `--stop`, and scale-down, each against one kind of trouble."""

import pytest

from orchestrator.jobs.teardown import Reopened
from orchestrator.model.jobs import HasEnded
from tests.reading import AWS
from tests.simulator.clusters import CPU, FOREVER, hosts, kind, run_all, started, types
from tests.simulator.commands import Down, Up
from tests.simulator.model_cloud import NEVER

THREE = types(small=kind(4, 3, CPU=1))
RELEASING = {"rayfleet": {"release_commands": ["upload"], "command_timeout_minutes": 120}}


def finish(command):
    command.world.run_until(lambda: command.is_over, seconds=9000)
    return command


def stop_after_a_command(world):
    world.coordinator.engine.closing.stop_after(HasEnded("flag", True))
    world.crash()
    world.run(30)
    assert len(world.cloud.running) == 3
    world.ended_commands.add("flag")
    world.run_until(lambda: world.status()["is_closing"])


def test_a_detached_stop_outlasts_a_failing_cloud_and_the_coordinators_death():
    world = started(**THREE)
    stop_after_a_command(world)
    world.cloud.failing_until = world.now + 1500
    world.run(100)
    world.crash()
    world.run_until(lambda: not world.cloud.billing, seconds=1500)
    assert len(world.cloud.instances) == 3


@pytest.mark.parametrize("protected", ["i-2", "head"])
def test_after_a_detached_stop_the_head_stays_and_asks_until_all_is_released(protected):
    world = started(**THREE)
    world.cloud.protected.add(protected)
    stop_after_a_command(world)
    world.run(600)
    assert {each.machine.id for each in world.cloud.billing} == {"head", protected}
    assert world.status()["paused"] == "the cluster is being taken down"
    world.cloud.protected.clear()
    world.run_until(lambda: not world.cloud.billing, seconds=60)


def test_down_outlasts_listings_that_fail_after_it_has_stopped_the_coordinator():
    world = started(**THREE, **RELEASING)
    down = Down(world)
    world.run_until(lambda: not world.coordinator)
    world.cloud.failing_until = world.now + 45
    assert (finish(down).error, world.cloud.billing) == (None, [])


def test_down_that_gives_up_ends_with_what_still_bills():
    world = started(**THREE, **RELEASING)
    down = Down(world)
    world.run_until(lambda: not world.coordinator)
    world.cloud.failing_until = FOREVER
    assert "may still run; run `down` again" in str(finish(down).error)
    assert "4 machines still running: head (the head), i-1, i-2, i-3" in down.said[-1]


@pytest.mark.parametrize("step", range(1, 26))
def test_a_down_that_is_killed_at_any_step_is_finished_by_the_next(step):
    world = started(cloud={"listing_lag": 5}, **THREE, **RELEASING)
    finish(Down(world, dies_at=step))
    assert (finish(Down(world)).error, world.cloud.billing) == (None, [])
    assert len(world.cloud.instances) == 3
    assert all(each.vacated_at <= each.ended_at for each in world.cloud.instances)


def test_with_the_head_out_of_reach_release_commands_still_run_and_a_skipped_node_is_named():
    world = started(**THREE, **RELEASING)
    first, second, skipped = world.cloud.running
    world.head.cut_off_until = skipped.cut_off_until = FOREVER
    down = finish(Down(world))
    assert (down.error, world.cloud.billing) == (None, [])
    assert max(first.vacated_at, second.vacated_at) < world.now
    assert [line for line in down.said if "release commands" in line] == [
        "the release commands did not run on i-3: no answer on its SSH port 22"
    ]


def test_a_coordinator_that_finds_the_mark_buys_nothing_and_finishes_the_teardown():
    world = started(**THREE)
    world.disruption_is_expected = True
    world.cloud.tag(world.head.machine, {"rayfleet-closing": "1234"})
    for each in world.cloud.running:
        world.cloud.end(each)
    world.crash()
    world.run_until(lambda: not world.cloud.billing, seconds=120)
    assert len(world.cloud.instances) == 3


def test_up_takes_back_a_cluster_whose_down_was_interrupted():
    world = started(**THREE)
    before = world.cloud.billing
    down = finish(Down(world, dies_at=5, has_last_words=True))
    assert (world.head.machine.closing_since > 0, "4 machines still running" in down.said[-1]) == (True, True)
    assert finish(Up(world)).error is None
    world.run(300)
    assert (world.cloud.billing, world.status()["rollout"]) == (before, "ready")


def test_a_down_that_still_runs_gives_way_to_a_later_up():
    world = started(cloud={"listing_lag": 20}, **THREE)
    down = Down(world)
    world.run_until(lambda: not world.cloud.running)
    world.run(3)
    assert finish(Up(world)).error is None
    assert isinstance(finish(down).error, Reopened)
    world.run_until(lambda: world.states() == {"ready": 3} and len(world.cloud.running) == 3)


def test_a_private_host_that_cannot_be_reached_fails_down_and_the_head_keeps_its_list():
    world = started(hardware={"local.cluster.node": CPU}, **hosts(2))
    world.dead_hosts.add("h2")
    assert "1 machine may still run Ray; run `down` again:\n  h2: no answer" in str(finish(Down(world)).error)
    assert (world.head.disk is not None, world.ray.cluster_id) == (True, None)
    world.dead_hosts.clear()
    assert (finish(Down(world)).error, world.head.disk) == (None, None)


@pytest.mark.parametrize("how", ["down", "scale-down"])
def test_release_commands_get_all_the_time_that_the_file_allows(how):
    world = started(max_workers=1, **types(small=kind(1, 1, CPU=1)), **RELEASING)
    (instance,) = world.cloud.running
    world.release_seconds, world.tick = 3000, 10
    down = Down(world) if how == "down" else world.up(**types(small=kind(0, CPU=1)))
    world.run_until(lambda: not world.cloud.running, seconds=4000)
    assert instance.vacated_at <= instance.ended_at
    assert down is None or finish(down).error is None


def test_one_protected_machine_holds_up_neither_its_batch_nor_new_launches():
    world = started(max_workers=4, **types(small=kind(4, CPU=1)))
    run_all(world, world.ray.submit([CPU], 20, count=4))
    world.cloud.protected.add("i-2")
    world.run_until(lambda: len(world.cloud.running) == 1)
    world.run(5)
    _, node = world.status()["nodes"]
    assert (node["id"], node["state"], node["is_refused"], node["output"]) == (
        "i-2",
        "releasing",
        True,
        "OperationNotPermitted",
    )
    run_all(world, world.ray.submit([CPU], FOREVER, count=3))
    world.cloud.end(world.cloud.running[0])  # In the cloud's console.
    world.run_until(lambda: world.states() == {"ready": 3}, seconds=60)


def test_a_new_coordinator_goes_on_with_workers_only_though_the_raylets_are_alive():
    world = started(**types(small=kind(CPU=1)))
    run_all(world, world.ray.submit([CPU], FOREVER, count=3))
    old = world.cloud.running
    world.shed()
    world.crash()
    world.run_until(lambda: not set(old) & set(world.cloud.running), seconds=30)


def test_a_stop_that_a_dead_coordinator_sent_cannot_hit_the_machine_in_its_next_use():
    world = started(provider=AWS | {"cache_stopped_nodes": True}, **types(small=kind(CPU=1)))
    run_all(world, world.ray.submit([CPU], 5))
    world.cloud.failing_until = NEVER
    world.run_until(lambda: world.states() == {"releasing": 1})
    world.crash()
    world.cloud.failing_until = 0
    world.run_until(lambda: world.cloud.stopped)
    world.crash()
    (old,) = world.cloud.stopped
    run_all(world, world.ray.submit([CPU], FOREVER))
    world.cloud.release(old.machine, keep=True)  # The first call arrives.
    assert [each.machine.id for each in world.cloud.running] == ["i-2"]
    world.run(130)
    world.ray.submit([CPU], FOREVER)
    world.run_until(lambda: not world.cloud.stopped)

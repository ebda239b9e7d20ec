"""No wait of ours is without an end, and no decision lives only in memory."""

import sqlite3

import pytest

from orchestrator.model import jobs
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.policy.preview import preview
from tests.simulator.clusters import CPU, kind, run_all, started, types
from tests.simulator.world import World

SMALL = types(small=kind(CPU=1))


def test_worker_nodes_of_a_head_that_never_came_up_go_though_the_coordinator_has_restarted():
    world = World(setup_seconds=60, max_workers=3, **types(small=kind(min_workers=3, CPU=1)))
    world.broken |= {"head", "small"}
    world.run(30)
    world.crash()
    world.run_until(lambda: not world.cloud.running, seconds=300)
    assert len(world.cloud.instances) == 3


def test_a_node_beyond_repair_stays_while_a_process_of_the_users_is_busy_there():
    world = started(**types(small=kind(min_workers=1, CPU=1)))
    (broken,) = world.cloud.running
    broken.run_process(world.now, world.now + 900)
    world.failing_jobs.add(("i-1", jobs.Start))
    world.ray.end(broken.raylet, "killed")
    world.run(800)
    assert "python train.py" in world.status()["nodes"][1]["held_by"]
    assert world.states() == {"draining": 1, "ready": 1}
    world.run_until(lambda: broken not in world.cloud.running, seconds=200)


def test_a_surplus_node_that_a_new_coordinator_finds_without_a_raylet_is_checked_for_quiet():
    world = started(**types(small=kind(min_workers=1, CPU=1)))
    (instance,) = world.cloud.running
    instance.run_process(world.now, world.now + 300)
    world.ray.end(instance.raylet)
    world.stop_coordinator()
    world.up(**types(small=kind(0, CPU=1)))
    assert world.run_until(lambda: not world.cloud.running) > 300


@pytest.mark.parametrize("how", ["a lower limit", "a lost withdrawal", "workers-only"])
def test_a_launch_that_was_withdrawn_is_not_sent_again_by_a_new_coordinator(how, monkeypatch):
    world = started(**SMALL)
    world.cloud.throttled.add("small")
    world.ray.floor = [CPU] * 10
    world.run(10)
    if how == "a lost withdrawal":  # As on a full disk.
        monkeypatch.setattr(world.journal, "withdraw_launch", lambda intent: None)
    if how == "workers-only":
        world.ray.floor = [CPU]
        world.shed()
    else:
        world.up(max_workers=1)
    world.run(1)
    world.crash()
    world.cloud.throttled.clear()
    world.run(300)
    assert len(world.cloud.instances) == 1


@pytest.mark.thorough
def test_raylets_that_are_alive_in_ray_but_silent_freeze_the_cluster_for_an_hour_at_most():
    world = started(**SMALL)
    run_all(world, world.ray.submit([CPU], 30, count=4))
    world.run(10)
    silent, world.tick = world.cloud.running, 10
    world.unprobed = {each.machine.id for each in silent}
    more = world.ray.submit([CPU] * 5, 5, "STRICT_SPREAD")
    world.run(3000)
    assert (world.cloud.instances, "stopped answering together" in world.status()["paused"]) == (silent, True)
    run_all(world, more)
    world.run_until(lambda: not world.cloud.running, seconds=4000)


def test_a_machine_that_never_gets_an_address_is_given_up_and_up_says_why():
    world = World(**types(small=kind(min_workers=1, CPU=1)))
    world.cloud.without_address.add("small")
    world.run_until(lambda: world.status()["rollout"] != "working", seconds=400)
    assert (world.status()["rollout"], world.cloud.running) == ("short", [])
    assert "the cloud has given it no private address" in world.status()["barred"]["small"]


def test_an_idle_node_whose_drain_is_never_answered_goes_in_the_end():
    world = started(**SMALL)
    run_all(world, world.ray.submit([CPU], 5))
    world.undrainable, world.tick = {"i-1"}, 5
    assert world.run_until(lambda: not world.cloud.running, seconds=1200) > 900


@pytest.mark.parametrize(("failures", "verdict"), [(2, "ready"), (3, "failed")])
def test_a_head_whose_start_fails_gets_three_attempts_and_up_waits_for_them(failures, verdict):
    world = World(**types(small=kind(min_workers=1, CPU=1)))
    world.failing_starts["head"] = failures
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert (world.status()["rollout"], world.head.starts) == (verdict, 3)
    world.run(120)
    assert (world.head.starts, len(world.cloud.instances), len(world.cloud.running)) == (
        3,
        1,
        verdict == "ready",
    )


def test_launches_resume_as_soon_as_the_journal_can_be_written_again(monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    world = started(**SMALL)
    with monkeypatch.context() as patch:
        patch.setattr(world.journal, "begin_launch", full)
        world.ray.submit([CPU], 5)
        world.run(500)
        assert "disk is full" in world.status()["paused"]
    assert world.run_until(lambda: world.cloud.running) <= 7
    assert (world.status()["paused"], world.status()["barred"]) == (None, {})


def test_a_listing_that_works_again_lifts_the_bar_of_expired_credentials():
    world = started(**SMALL)
    world.cloud.failure = ProviderError(Refusal.FATAL, "RequestExpired")
    world.cloud.failing_until = world.now + 112
    world.ray.submit([CPU], 5)
    assert world.run_until(lambda: world.cloud.running) < 112 + 32


@pytest.mark.parametrize(("lost", "action"), [("setup", "set-up"), ("start", "restart")])
def test_the_plan_names_the_restart_that_a_damaged_record_will_cause(lost, action):
    world = started(**types(small=kind(min_workers=2, CPU=1)))
    setattr(world.cloud.running[1], lost, None)
    engine = world.coordinator.engine
    records = engine.read_records()
    world.run_until(lambda: not records.awaited)
    changes = preview(engine.view, Deployment(**dict(world.deployment) | {"id": "next"}), records.found)
    assert [(each.node, each.action, each.ends_work) for each in changes] == [("i-2", action, True)]


def test_a_plan_warns_of_no_work_where_ray_never_started():
    world = World()
    world.broken.add(world.spec.head_node_type)
    world.run_until(lambda: world.status()["rollout"] == "failed")
    world.edit(setup_commands=["mended"])
    new = Deployment(**dict(world.deployment) | {"id": "next", "spec": world.spec})
    (change,) = preview(world.coordinator.engine.view, new, {})
    assert (change.ends_work, "restart" in change.reason) == (False, False)

"""`autostop_minutes`, on virtual time."""

import pytest

from orchestrator.launcher.cost_words import ending_note
from orchestrator.model import jobs
from tests.simulator.clusters import CPU, FOREVER, hosts, kind, started, types
from tests.simulator.commands import Up
from tests.simulator.world import Faults

KINDS = types(small=kind(4, 1, CPU=1))
PRICES = {"prices": {"ray.head.default": 36, "small": 36}}


def cluster(minutes=10, **keys):
    settings = {"autostop_minutes": minutes, "busy_hold_minutes": 0}
    world = started(**{"rayfleet": settings, "cloud": PRICES, **KINDS, **keys})
    world.tick = 2
    return world


def until_down(world, seconds=900):
    return world.run_until(lambda: not world.cloud.billing, seconds)


def test_an_unused_cluster_counts_down_goes_whole_and_the_head_says_why():
    world = cluster(provider={"type": "aws", "region": "r", "cache_stopped_nodes": True})
    world.run(100)
    status = world.status()
    assert status["autostop"]["stops_at"] - status["time"] == pytest.approx(500, abs=5)
    assert 500 < until_down(world) < 530
    assert ending_note(world.cloud.listing()).startswith("autostop ended it at ")
    assert ending_note(world.cloud.listing()).endswith("when it had cost $12.51")

    Up(world)
    world.run_until(lambda: world.coordinator and world.status()["rollout"] == "ready")
    assert ending_note(world.cloud.listing()) == ""
    assert world.status()["cost"]["total"] < 2  # It is another cluster's life.
    assert until_down(world) > 590


def test_it_is_off_unless_set():
    world = started(**KINDS)
    world.tick = 20
    world.run(7200)
    assert (len(world.cloud.billing), world.status()["autostop"]) == (2, None)


def _driver(world, is_on):
    world.ray.drivers = ("job 1",) * is_on


def _actor(world, is_on):
    world.ray.actors = ("Keeper (detached)",) * is_on


def _pending(world, is_on):
    world.ray.work = world.ray.submit([{"GPU": 9}], FOREVER) if is_on else []


def _login(world, is_on):
    world.cloud.running[0].people = ("ada is logged in",) * is_on


def _process(world, is_on):
    world.head.processes = (
        [(world.head.processes[0][0], world.now)] if world.head.processes else [(world.now, FOREVER)]
    )


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (_driver, "a driver runs: job 1"),
        (_actor, "an actor lives: Keeper (detached)"),
        (_pending, "1 x {GPU: 9} is pending"),
        (_login, "i-1: ada is logged in"),
        (_process, "head: PID 7 (python train.py) is busy; 100% of a CPU is in use"),
    ],
)
def test_each_use_keeps_it_up_without_limit_and_is_named_and_the_count_begins_when_it_ends(use, words):
    world = cluster()
    world.run(595)
    use(world, True)
    world.run(2400)
    assert (world.status()["autostop"]["held_by"], len(world.cloud.billing)) == ([words], 2)
    use(world, False)
    assert 600 <= until_down(world) < 700


@pytest.mark.parametrize("what", ["driver", "visit"])
def test_a_use_between_two_looks_starts_the_count_again(what):
    world = cluster()
    world.run(590)
    if what == "driver":
        world.ray.last_driver += 1
    else:
        world.head.visits += 1
    assert 600 <= until_down(world) < 670


@pytest.mark.parametrize("is_sold_out", [False, True])
def test_a_floor_that_a_driver_has_left_behind_does_not_keep_it(is_sold_out):
    world = cluster()
    world.ray.floor = [CPU] * 9
    world.cloud.sold_out.update(["small"] * is_sold_out)
    assert until_down(world) < 700
    assert len(world.cloud.instances) == (1 if is_sold_out else 4)


def test_a_long_setup_is_not_cut_short():
    world = cluster(minutes=0.5, setup_seconds=800)
    assert (world.status()["rollout"], len(world.cloud.billing)) == ("ready", 2)
    assert 28 <= until_down(world) < 60


def test_a_head_whose_ray_is_gone_or_never_came_does_not_bill_for_ever():
    world = cluster()
    world.disruption_is_expected = True
    world.ray.stop_gcs()
    assert until_down(world) < 700


@pytest.mark.parametrize("blind", ["gcs", "node"])
def test_what_cannot_be_looked_at_keeps_it_for_an_hour_and_no_longer(blind):
    world = cluster()
    if blind == "gcs":
        world.ray.unreachable_until = FOREVER
    else:
        world.failing_jobs.add(("i-1", jobs.FindUse))
    world.tick = 10
    world.run(900)
    assert "for at most 4" in world.status()["autostop"]["held_by"][0]
    assert 2690 < until_down(world, 3000) < 2800


def test_while_rays_lists_cannot_be_had_work_that_uses_resources_keeps_it_without_limit():
    world = cluster()
    world.ray.submit([CPU], FOREVER)
    world.ray.list_work, world.tick = lambda: None, 10
    world.run(5000)
    assert "ip-i-1: work in Ray uses {CPU: 1}" in world.status()["autostop"]["held_by"]


def test_a_look_that_fails_now_and_then_does_not_start_the_count_again():
    world = cluster()
    world.run(400)
    world.failing_jobs.add(("i-1", jobs.FindUse))
    world.run(40)
    world.failing_jobs.clear()
    assert until_down(world) < 200


def test_a_head_that_an_up_has_started_again_and_then_left_stops_itself_again():
    world = cluster(provider={"type": "aws", "region": "r", "cache_stopped_nodes": True})
    until_down(world)
    world.head.disk.is_stopped, world.tick = (
        False,
        10,
    )  # Its boot hook stays, as the head may go at any moment.
    up = Up(world)
    world.run_until(lambda: world.cloud.billing)
    up._dies_at = up.steps + 1
    assert 3600 < until_down(world, 5000) < 4500


@pytest.mark.parametrize("seed", range(8))
def test_through_faults_it_never_goes_early_and_leaves_nothing(seed):
    world = cluster(minutes=1, seed=seed)
    world.faults = Faults(fail=0.04, delay=0.1, lose=0.04, repeat=0.05, crash=0.02)
    for _ in range(8):
        world.ray.drivers = ("job",)
        world.ray.submit([CPU], 10, count=3)
        world.run_until(lambda: not world.ray.work)
        world.ray.drivers, world.ray.last_driver = (), world.now
        world.run(world.random.uniform(1, 58))
        assert world.head.machine.closing_since is None
    until_down(world, 3000)


def test_private_hosts_are_vacated_too():
    world = started(min_workers=2, rayfleet={"autostop_minutes": 0.1}, **hosts(2))
    world.run_until(lambda: world.coordinator is None, 60)
    assert (world.cloud.running, world.ray.cluster_id) == ([], None)

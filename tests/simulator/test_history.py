"""What the history tells, and the teardown after a job, on virtual time."""

import pytest

from orchestrator.launcher.cost_words import ending_note
from orchestrator.model.history import History
from orchestrator.model.work import RayJob, Submitted
from tests.simulator.clusters import CPU, FOREVER, kind, run_all, started, types
from tests.simulator.commands import Down, Up

NO_CACHE = {"type": "aws", "region": "r", "cache_stopped_nodes": False}


def cluster(minimum=0, **keys):
    return started(**{"provider": NO_CACHE, **types(small=kind(4, minimum, CPU=1)), **keys})


def told(world, *kinds):
    return [each for each in world.history if each.kind in kinds]


def up_without_restart(world, **keys):
    world.edit(**keys)
    fields = {"id": world.new_token(), "spec": world.spec, "keeps_ray": True}
    world.deploy(world.head, world.deployment.model_copy(update=fields))


def stages(world):
    return [each.state for each in told(world, "node") if each.node != "head"]


def report_jobs(world, stops=True, **statuses):
    def job(name, code):
        status = {None: "RUNNING", 0: "SUCCEEDED"}.get(code, "FAILED")
        return RayJob(
            name,
            status,
            "train",
            1000,
            None if code is None else world.now,
            code,
            stops_cluster=name != "other" and stops,
        )

    world.inbox.append(Submitted({name: job(name, code) for name, code in statuses.items()}))
    world.run(1)


def test_a_nodes_life_and_the_wait_for_it_are_told_once_through_a_crash():
    world = cluster()
    waited = run_all(world, world.ray.submit([CPU], 100, count=2))
    world.run(10)
    world.crash()
    world.run_until(lambda: not world.cloud.running)
    world.run(30)
    assert stages(world) == [stage for stage in ("starting", "ready", "leaving", "gone") for _ in range(2)]
    (wait,) = told(world, "wait")
    assert (wait.count, wait.seconds) == (2, pytest.approx(waited, abs=2))
    totals = History("c", world.history, 0, world.now, "").totals()
    assert [totals[name] for name in ("ups", "launched", "lost", "failures")] == [1, 2, 0, 0]
    assert totals["waited_seconds"] == pytest.approx(waited, abs=2)


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_lost_node_is_one_loss(is_watched):
    world = cluster(1)
    (lost,) = world.cloud.running
    if not is_watched:
        world.stop_coordinator()
    world.cloud.end(lost)
    world.run(120)
    world.up()
    world.run(300)
    assert [each.node for each in told(world, "loss")] == [lost.machine.id]


def test_the_cause_of_a_failure_outlives_its_node_until_one_of_the_type_is_ready():
    world = cluster()
    world.broken.add("small")
    world.ray.submit([CPU], FOREVER)
    world.run_until(lambda: told(world, "failure"))
    world.ray.work, (first,) = [], told(world, "failure")
    world.run_until(lambda: not world.states(), 7200)
    world.crash()
    world.run(5)
    (past,) = world.status()["past_failures"]
    assert (past["node"], past["text"]) == (first.node, "setup command 1/1 exited with status 1")
    world.broken.clear()
    world.ray.submit([CPU], FOREVER)
    world.run_until(lambda: world.states()["ready"])
    assert world.status()["past_failures"] == []


def test_an_up_that_restarts_nothing_leaves_a_nodes_age_and_launch_times():
    def times():
        return [(node["since"], node["launch_seconds"]) for node in world.status()["nodes"]]

    world = cluster(1)
    world.run(100)
    before = times()
    up_without_restart(world, setup_commands=["more"])
    world.run(100)
    assert world.cloud.running[0].setup_runs.total() == 2
    assert times() == before


def test_an_up_whose_setup_fails_on_a_running_node_is_not_ready():
    world = cluster(1)
    world.ray.submit([CPU], FOREVER)
    world.broken.add("small")
    up_without_restart(world, setup_commands=["more"])
    world.run(1)
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert world.status()["rollout"] == "short"


def test_of_jobs_with_stop_the_last_ends_the_cluster_even_after_a_crash_and_the_head_keeps_its_status():
    world = cluster(1, provider=NO_CACHE | {"cache_stopped_nodes": True})
    for name in ("short", "long"):
        world.coordinator.engine.closing.stop_after_job(name, 3, world.now)
    report_jobs(world, short=0, long=None, other=None)
    world.crash()
    world.run(5)
    report_jobs(world, short=0, long=None, other=None)
    world.run(100)
    assert len(world.cloud.billing) == 2
    world.disruption_is_expected = True
    report_jobs(world, short=0, long=7, other=None)
    world.run_until(lambda: not world.cloud.billing)
    assert [each.job for each in told(world, "job")] == ["short", "short", "long", "other", "long"]
    assert [each.text for each in told(world, "down")] == [
        "job long failed with exit status 7, and was given --stop"
    ]
    assert "exit status 7" in ending_note(world.cloud.listing())


def test_a_job_that_ray_has_lost_ends_nothing():
    world = cluster()
    world.coordinator.engine.closing.stop_after_job("train", 3, world.now)
    report_jobs(world, train=None)
    report_jobs(world)
    report_jobs(world, stops=False, train=0)  # Another, under the same id.
    world.tick = 10
    world.run(700)
    assert world.cloud.billing == [world.head]
    assert "job train was lost, as Ray was restarted" in [each.text for each in told(world, "job")]


@pytest.mark.parametrize("by_an_up", [False, True])
def test_a_ray_that_dies_under_a_job_with_stop_ends_the_cluster_but_a_failed_up_does_not(by_an_up):
    world = cluster(1)
    world.coordinator.engine.closing.stop_after_job("train", 3, world.now)
    report_jobs(world, train=None)
    world.tick, world.disruption_is_expected = 5, True
    world.ray.stop_gcs()
    world.run(500)
    if by_an_up:
        world.broken.add("head")
        world.up(setup_commands=["wrong"])
    assert len(world.cloud.billing) == 2
    world.run(900)
    assert (world.head in world.cloud.billing) == by_an_up


def test_down_spares_only_the_head_while_the_archive_cannot_be_written():
    world = cluster(2)
    world.archive_trouble, down = "no such bucket", Down(world)
    world.run_until(lambda: down.is_over)
    assert "the head stays, as its results are not kept: no such bucket" in str(down.error)
    assert (world.cloud.billing, world.head.vacated_at > world.now) == ([world.head], True)
    world.archive_trouble, down = "", Down(world)
    world.run_until(lambda: down.is_over)
    assert (down.error, world.cloud.billing) == (None, [])


@pytest.mark.parametrize(("mended_after", "phase"), [(600, "gone"), (None, "stopped")])
def test_a_head_alone_tries_the_archive_for_half_an_hour_and_then_keeps_its_disk(mended_after, phase):
    world = cluster(1)
    world.archive_trouble, world.tick, world.disruption_is_expected = "no such bucket", 5, True
    world.coordinator.engine.closing.close(world.now, 0)
    world.run(mended_after or 1700)
    assert world.cloud.billing == [world.head]
    world.archive_trouble *= mended_after is None
    world.run_until(lambda: not world.cloud.billing, 300)
    world.run(120)
    assert next((each.phase for each in world.cloud.listing() if each.is_head), "gone") == phase


@pytest.mark.parametrize("then", ["up", "terminate"])
def test_a_disk_with_the_only_results_outlasts_a_plain_down(then):
    world = cluster(cloud={"prices": {"ray.head.default": 1, "small": 1}})  # Its head is as `up` makes one.
    world.archive_trouble, world.tick, world.disruption_is_expected = "no such bucket", 10, True
    world.coordinator.engine.closing.close(world.now, 0)
    world.run(2000)
    down = Down(world)
    world.run_until(lambda: down.is_over)
    assert "only the disk of head has its results" in "".join(down.said)
    assert [each.phase for each in world.cloud.listing()] == ["stopped"]
    command = Up(world) if then == "up" else Down(world, terminate=True)
    world.run_until(lambda: command.is_over)
    assert [(each.id, each.is_unarchived) for each in world.cloud.listing()] == [("head", False)] * (
        then == "up"
    )

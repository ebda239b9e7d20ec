import pytest

from tests.simulator.clusters import CPU, FOREVER, hosts, kind, run_all, started, types

MIXED = types(small=kind(CPU=1), large=kind(CPU=4), gpu=kind(CPU=8, GPU=2), special=kind(CPU=1, disk=1))


@pytest.mark.parametrize(
    ("bundles", "strategy", "count", "expected"),
    [
        ([CPU], None, 1, {"small": 1}),
        ([CPU], None, 9, {"large": 2, "small": 1}),
        ([{"CPU": 0.1}], None, 10, {"small": 1}),
        ([{"CPU": 3}], None, 2, {"large": 2}),
        ([{"GPU": 0.5}], None, 5, {"gpu": 2}),
        ([{"disk": 0.5}], None, 3, {"special": 2}),
        ([{"CPU": 8}], None, 1, {"gpu": 1}),
        ([CPU] * 3, "STRICT_PACK", 1, {"large": 1}),
        ([CPU] * 4, "STRICT_SPREAD", 1, {"small": 4}),
        ([CPU] * 4, "PACK", 1, {"large": 1}),
        ([CPU, {"GPU": 1}], "SPREAD", 1, {"gpu": 1}),
    ],
)
def test_demand_brings_exactly_the_nodes_needed_at_once_and_they_go_when_it_ends(
    bundles, strategy, count, expected
):
    world = started(**MIXED)
    work = world.ray.submit(bundles, 30, strategy, count)
    world.run(4)
    assert world.types() == expected
    run_all(world, work)
    world.run_until(lambda: not world.cloud.running)
    assert len(world.cloud.instances) == sum(expected.values())


def test_gpu_nodes_are_kept_for_gpu_work():
    world = started(**types(cpu=kind(max_workers=1, CPU=1), gpu=kind(CPU=8, GPU=1)))
    world.ray.submit([CPU], FOREVER, count=5)
    world.run(60)
    (pending,) = world.status()["demand"]
    assert (world.types(), pending["count"]) == ({"cpu": 1}, 4)
    assert pending["reason"] == "cpu is at its max_workers of 1 (GPU nodes are kept for GPU work)"
    assert "available_node_types.cpu.max_workers: 2" in pending["fix"]


def test_priority_comes_before_fit():
    world = started(**types(tight=kind(CPU=1), preferred=kind(1, options={"priority": 5}, CPU=2)))
    run_all(world, world.ray.submit([CPU], FOREVER, count=3))
    assert world.types() == {"preferred": 1, "tight": 1}


def test_a_placement_group_gets_all_or_nothing():
    world = started(max_workers=3, **types(small=kind(CPU=1)))
    world.ray.submit([CPU] * 4, FOREVER, "STRICT_SPREAD")
    world.run(60)
    (pending,) = world.status()["demand"]
    assert (world.cloud.instances, pending["waits_for"]) == ([], "limit")
    assert "max_workers of 3" in pending["reason"]


def test_a_group_takes_a_looser_fit_where_the_limit_allows_no_other():
    world = started(max_workers=1, **types(small=kind(CPU=1), large=kind(CPU=4)))
    run_all(world, world.ray.submit([CPU] * 3, FOREVER, "PACK"))
    assert world.types() == {"large": 1}


def test_request_resources_is_a_floor_and_not_added_to_work():
    world = started(**types(small=kind(CPU=1)))
    world.ray.floor = [CPU] * 3
    run_all(world, world.ray.submit([CPU], 20, count=2))
    world.run(300)
    assert len(world.cloud.instances) == len(world.cloud.running) == 3
    assert "request_resources" in world.status()["nodes"][1]["held_by"]
    world.ray.floor = [CPU]
    world.run(60)
    assert len(world.cloud.running) == 1


def test_what_fits_no_type_launches_nothing_and_says_what_is_missing():
    world = started(**MIXED)
    world.ray.submit([{"GPU": 4}], 1)
    world.run(30)
    (pending,) = world.status()["demand"]
    assert (world.cloud.instances, pending["reason"]) == ([], "no node type has 4 GPU; the most is 2")
    assert len(world.coordinator.engine.plan.infeasible.tasks) == 1


def test_only_an_upscaling_speed_below_one_makes_a_ramp():
    world = started(upscaling_speed=0.5, **types(small=kind(min_workers=4, CPU=1)))
    work = world.ray.submit([CPU], FOREVER, count=12)
    world.run(5)
    assert len(world.cloud.running) == 6
    assert "upscaling_speed" in str(world.status()["demand"])
    run_all(world, work)
    assert len(world.cloud.instances) == 12


def test_an_unknown_type_is_learnt_from_one_node_and_remembered_across_a_crash():
    world = started(hardware={"plain": {"CPU": 4}}, **types(plain=kind()))
    work = world.ray.submit([CPU], 20, count=12)
    world.run(10)
    assert len(world.cloud.running) == 1
    world.run_until(lambda: len(world.cloud.running) == 3)
    run_all(world, work)
    world.run_until(lambda: not world.cloud.running)
    assert len(world.cloud.instances) == 3
    world.crash()
    world.ray.submit([CPU], 20, count=8)
    world.run(5)
    assert len(world.cloud.running) == 2


def test_private_hosts_that_differ_are_each_learnt_and_used_again():
    hardware = {"h1": CPU, "h2": CPU, "h3": {"CPU": 1, "GPU": 1}}
    world = started(hardware=hardware, min_workers=0, **hosts(3))
    for expected in (["h1", "h2", "h3"], ["h3"], ["h3"]):
        before = len(world.cloud.instances)
        run_all(world, world.ray.submit([{"GPU": 1}], 5))
        world.run_until(lambda: not world.cloud.running)
        assert [each.machine.id for each in world.cloud.instances[before:]] == expected


def test_a_sold_out_type_gives_way_to_a_larger_one_at_once_and_is_tried_again_later():
    world = started(**types(small=kind(CPU=1), large=kind(CPU=4)))
    world.cloud.sold_out.add("small")
    work = world.ray.submit([CPU], 5)
    world.run(3)
    assert world.types() == {"large": 1}
    assert "InsufficientInstanceCapacity" in world.status()["barred"]["small"]
    run_all(world, work)
    world.cloud.sold_out.clear()
    world.run_until(lambda: not world.cloud.running)
    run_all(world, world.ray.submit([CPU], 5))
    assert world.types() == {"small": 1}


def test_a_type_whose_setup_fails_gives_way_to_the_next():
    world = started(**types(small=kind(CPU=1), large=kind(CPU=4)))
    world.broken.add("small")
    run_all(world, world.ray.submit([CPU], 5))
    assert [each.machine.node_type for each in world.cloud.instances] == ["small", "large"]


@pytest.mark.thorough
def test_a_setup_that_always_fails_stops_launches_but_for_a_rare_probe_until_the_next_up():
    world = started(**types(small=kind(CPU=1)))
    world.broken.add("small")
    work = world.ray.submit([CPU], 5, count=4)
    world.run(600)
    assert (len(world.cloud.instances), world.cloud.running) == (4, [])
    assert "4 new nodes in a row failed: setup command 1/1" in world.status()["demand"][0]["reason"]
    world.crash()
    world.run(3600)
    assert (len(world.cloud.instances), world.cloud.running) == (5, [])
    world.broken.clear()
    world.up(worker_setup_commands=["mended"])
    assert run_all(world, work) < 60


def test_a_dead_private_host_gives_way_to_a_spare_and_up_waits_for_that():
    world = started(min_workers=0, max_workers=2, **hosts(3))
    world.dead_hosts.add("h1")
    world.up(min_workers=2)
    world.run(1)
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert world.status()["rollout"] == "ready"
    assert [each.machine.id for each in world.cloud.running] == ["h2", "h3"]


@pytest.mark.parametrize(("seconds", "verdict"), [(5, "ready"), (50, "ready"), (90, "short")])
def test_up_waits_a_minute_for_a_launch_that_is_being_tried_again(seconds, verdict):
    world = started(**types(small=kind(CPU=1)))
    world.cloud.throttled.add("small")
    world.up(**types(small=kind(min_workers=1, CPU=1)))
    world.run(1)
    ends_at = world.now + seconds
    world.run_until(lambda: world.now > ends_at or world.status()["rollout"] != "working")
    world.cloud.throttled.clear()
    world.run_until(lambda: world.status()["rollout"] != "working")
    assert world.status()["rollout"] == verdict

"""A machine of several hosts: setup and repair count nodes; limits, drains and release count machines."""

import pytest

from orchestrator.model import jobs
from tests.simulator.clusters import CPU, FOREVER, kind, run_all, types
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

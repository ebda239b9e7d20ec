"""Seeded chaos. The promises are checked as the world runs; these tests add what must hold at the end."""

import os
from dataclasses import replace

import pytest

from orchestrator.coordinator import launches
from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.machines import Machines
from orchestrator.model.inspection import Record
from orchestrator.policy.leaving import quiet, retirement
from orchestrator.policy.node import outcomes, transitions
from orchestrator.policy.scaling import supply
from tests.simulator.clusters import CPU, hosts, kind, slices, types
from tests.simulator.world import Faults, World

SEEDS = range(int(os.environ.get("RAYFLEET_TEST_SEEDS", "30")))
CLOUD = types(small=kind(4, 1, CPU=1), large=kind(2, CPU=4), gpu=kind(1, CPU=2, GPU=1))
WORK = [
    ([CPU], None),
    ([{"CPU": 0.5}], None),
    ([{"CPU": 2}], None),
    ([CPU] * 2, "STRICT_SPREAD"),
    ([CPU] * 2, "STRICT_PACK"),
]


WITH_SLICES = types(small=slices("v4-16", 2, 1), large=slices("v6e-16", 1), gpu=kind(1, CPU=2, GPU=1))
SLICE_WORK = [
    ([CPU], None),
    ([{"TPU": 4}], None),
    ([{"TPU": 4}] * 4, "STRICT_SPREAD"),
    ([{"TPU-v6e-16-head": 1}], None),
]


def chaos(seed, has_slices=False):
    on_cloud = has_slices or seed % 3 != 0
    if has_slices:
        world = World(seed, cloud={"listing_lag": 20}, max_workers=4, idle_timeout_minutes=0.2, **WITH_SLICES)
        world.cloud.queue_seconds["large"] = 40 * (seed % 2)
    elif on_cloud:
        world = World(seed, cloud={"listing_lag": 20}, max_workers=5, idle_timeout_minutes=0.2, **CLOUD)
    else:
        hardware = {"local.cluster.node": {"CPU": 2}}
        world = World(seed, hardware, min_workers=1, max_workers=3, idle_timeout_minutes=0.2, **hosts(5))
    world.run_until(lambda: world.status()["rollout"] == "ready")
    world.faults = Faults(fail=0.04, delay=0.1, lose=0.04, repeat=0.05, ambush=0.3, crash=0.02)
    for _ in range(25):
        disturb(world, (SLICE_WORK if has_slices else WORK) + [([{"GPU": 1}], None)] * on_cloud)
        world.run(world.random.uniform(1, 25))

    world.faults = Faults()
    world.cloud.sold_out.clear()
    world.broken.clear()
    world.tick = 4  # From here on it is mostly waiting.
    minimum = {name: each.min_workers for name, each in world.spec.node_types.items() if each.min_workers}
    world.run_until(lambda: not world.ray.work, seconds=4500)  # A type whose setup failed waits an hour.
    at_rest = {"ready": 1 + has_slices}
    world.run_until(lambda: world.types() == minimum and world.states() == at_rest, seconds=4500)
    world.run(60)
    assert (len(world.cloud.running), world.states()) == (1, at_rest), f"a machine is leaked\n{world.story()}"
    every_host = (host for each in world.cloud.instances for host in (each, *each.more))
    assert all(runs <= 1 for each in every_host for runs in each.setup_runs.values())
    assert world.head.starts == 1


def disturb(world, kinds_of_work):
    random, running = world.random, world.cloud.running
    roll, victim = random.random(), random.choice(running) if running else None
    host = random.choice([victim, *victim.more]) if victim and victim.more else victim
    if roll < 0.55:
        bundles, strategy = random.choice(kinds_of_work)
        process = random.choice([0, 0, 60])
        world.ray.submit(
            bundles, random.uniform(2, 30), strategy, random.randint(1, 4), leaves_process_for=process
        )
    elif roll < 0.62 and victim:
        host.processes = []
        world.ray.end(host.raylet, random.choice(["killed", "silent"]))
    elif roll < 0.68 and victim and not world.spec.traits.fixed_hosts:
        world.cloud.end(victim)
    elif roll < 0.74 and victim:
        host.cut_off_until = world.now + random.uniform(5, 50)
    elif roll < 0.80:
        world.cloud.sold_out ^= {random.choice(["small", "large"])}
    elif roll < 0.85:
        world.broken ^= {random.choice(["small", "large"])}
    elif roll < 0.90:
        world.ray.unreachable_until = world.now + random.uniform(5, 60)
    elif roll < 0.95:
        world.cloud.failing_until = world.now + random.uniform(5, 60)
    elif world.coordinator:
        world.crash()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_through_any_faults(seed):
    chaos(seed)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_the_promises_hold_with_machines_of_several_hosts(seed):
    chaos(seed, has_slices=True)


def _release_without_draining(view, node, now):
    return transitions.release(node, node.reason, now)


def _trust_a_failed_setup(view, node, job, failure, now):
    return (
        outcomes._after_prepare(node, Record(prepared=True), now)
        if "setup" in failure.summary
        else transitions.fail(node, failure, now)
    )


def _ignore_launches_under_way(view, shapes, now, real=supply.Stock.of):
    return real(replace(view, intents={}), shapes, now)


def _ignore_limits(monkeypatch):
    """Launches are held against the limits twice: when they are planned, and when they are sent."""
    monkeypatch.setattr(launches, "beyond_limits", lambda view: [])


def _adopt_only_our_own_launches(self, machines, now, real=Machines.admit):
    real(self, [each for each in machines if each.token in self._view.intents], now)


BROKEN_GUARDS = {
    "limits count launches under way": (
        supply.Stock,
        "of",
        _ignore_launches_under_way,
        "exceeded|doubled",
    ),
    "a launch is journalled first": (Journal, "launches", lambda self: [], "exceeded|doubled"),
    "a drain comes before a release": (retirement, "_finish_drain", _release_without_draining, "busy .* was"),
    "processes must be quiet": (quiet, "hold", lambda *_: None, "busy .* was"),
    "listed machines are adopted": (
        Machines,
        "admit",
        _adopt_only_our_own_launches,
        "exceeded|doubled|leaked",
    ),
    "a failed setup stops the pipeline": (outcomes, "_after_failure", _trust_a_failed_setup, "unprepared"),
    "a node that failed for good is replaced": (
        retirement,
        "_is_replaceable",
        lambda *_: False,
        "still waiting|leaked",
    ),
}
# Where the search begins, for guards that few seeds need.
FIRST_SEEDS = {
    "a launch is journalled first": 4,
    "a failed setup stops the pipeline": 5,
    "a node that failed for good is replaced": 16,
}


@pytest.mark.thorough
@pytest.mark.parametrize("guard", BROKEN_GUARDS)
def test_the_properties_fail_when_a_guard_is_broken(guard, monkeypatch):
    owner, name, broken, violation = BROKEN_GUARDS[guard]
    monkeypatch.setattr(owner, name, broken)
    if broken is _ignore_launches_under_way:
        _ignore_limits(monkeypatch)
    with pytest.raises(AssertionError, match=violation):
        list(map(chaos, range(FIRST_SEEDS.get(guard, 0), 50)))

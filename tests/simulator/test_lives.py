"""Whole lives of a cloud cluster, from the head's launch to the teardown, with commands that die at any step.

At every step the world checks that each billing machine has a live owner or was named to the user, that no
limit is exceeded and no head doubled, and that no busy node is released unasked.
"""

import os

import pytest

from orchestrator.coordinator.journal import Journal
from orchestrator.jobs.teardown import Teardown
from orchestrator.model.jobs import HasEnded
from orchestrator.policy.leaving import quiet
from tests.reading import AWS
from tests.simulator.clusters import CPU, kind
from tests.simulator.commands import Down, Up
from tests.simulator.test_properties import disturb
from tests.simulator.world import Faults, World

SEEDS = range(int(os.environ.get("RAYFLEET_TEST_SEEDS", "100")))
RARE = [
    4512,  # A head is replaced while a worker node is not listed yet, and `up` is killed.
    15306,  # A stopped machine of two hosts starts again, and the reply to its first launch comes after that.
    19674,  # The same with one host.
]
WORK = [([CPU], None), ([{"TPU": 1}], None), ([CPU] * 2, "STRICT_SPREAD")]


def node_types(head_size, is_eager):
    head = {"node_config": {"InstanceType": f"size-{head_size}"}}
    return {
        "ray.head.default": head,
        "small": kind(2, 1 + is_eager, CPU=1),
        "pair": kind(1, int(is_eager), TPU=1),
    }


def life(seed, is_eager=False):
    world = World(
        seed,
        setup_seconds=4,
        cloud={"listing_lag": 20 * (seed % 3 > 0), "zones": ("a", "b"), "boot_seconds": 4},
        has_head=False,
        provider=AWS | {"cache_stopped_nodes": seed % 2 == 0},
        max_workers=3,
        idle_timeout_minutes=0.1,
        available_node_types=node_types(0, is_eager),
        rayfleet={
            "release_commands": ["true"],
            "orphan_minutes": 0.3 if seed % 4 == 0 else 60,
            "eager_launch": is_eager,
        },
    )
    world.tick, world.cloud.hosts_of["pair"] = 3, 2
    world.faults = Faults(fail=0.03, delay=0.05, lose=0.03, repeat=0.05, ambush=0.3, crash=0.02)
    run_up(world)
    for _ in range(8):
        act(world)
        world.run(world.random.uniform(1, 20))
    world.run_until(lambda: all(each.is_over for each in world.commands), seconds=3000)
    world.run_until(lambda: world.coordinator or not world.is_supervised)
    if world.coordinator and seed % 5 < 2:
        end_by_itself(world)
    else:
        end_by_down(world)


def fate(world):
    """Half of all commands are cut short."""
    random = world.random
    return (
        {"dies_at": random.randint(1, random.choice([12, 60])), "has_last_words": random.random() < 0.5}
        if random.random() < 0.5
        else {}
    )


def run_up(world):
    world.cloud.sold_out ^= {"a"} if world.random.random() < 0.3 else set()
    for options in (fate(world), fate(world), {}):
        up = Up(world, **options)
        world.run_until(lambda up=up: up.is_over, seconds=3000)
        if up.error is None:
            return


def act(world):
    random, roll = world.random, world.random.random()
    is_up_running = any(isinstance(each, Up) and not each.is_over for each in world.commands)
    if roll < 0.55:
        disturb(world, WORK)
    elif roll < 0.63 and world.cloud.billing:
        world.cloud.protected ^= {random.choice(world.cloud.billing).machine.id}
    elif roll < 0.73:
        Down(world, random.random() < 0.3, **fate(world))
    elif roll < 0.78 and world.coordinator:
        world.shed()
    elif roll < 0.80:
        world.ray.stop_gcs()
    elif roll < 0.83 and world.head:
        world.head.cut_off_until = world.now + random.uniform(5, 40)
    elif not is_up_running:
        if roll < 0.88:
            world.edit(
                available_node_types=node_types(random.randint(1, 2), world.spec.settings.eager_launch)
            )
            world.cloud.over_quota = {"ray.head.default"} if random.random() < 0.4 else set()
        Up(world, **fate(world))


def end_by_itself(world):
    """As after `exec --tmux --stop`: nobody can be told, so the head must stay until all else is gone."""
    world.commands, world.disruption_is_expected = [], True
    world.coordinator.engine.closing.stop_after(HasEnded("flag", True))
    world.ended_commands.add("flag")
    world.run(30)
    world.cloud.protected.clear()
    world.run_until(lambda: not world.cloud.billing, seconds=3000)


def end_by_down(world):
    world.cloud.over_quota.clear()
    for is_last in (False, True):
        down = Down(world, terminate=is_last)
        world.run_until(lambda down=down: down.is_over, seconds=3000)
        world.run(45)  # Any launch that was under way has arrived and is listed.
        world.cloud.protected.clear()
        world.faults, world.cloud.failing_until = Faults(), 0
    assert (down.error, world.cloud.billing, world.cloud.stopped) == (None, [], []), world.story()


@pytest.mark.parametrize("seed", sorted({*SEEDS, *RARE}))
def test_nothing_bills_without_an_owner(seed):
    life(seed)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_nothing_bills_without_an_owner_with_eager_launch(seed):
    life(seed, is_eager=True)


def _without_heads(self, real=Journal.launches):
    return [each for each in real(self) if not each.request.is_head]


def _release_the_head_regardless(self):
    self._sweep(heads_too=False)
    self._sweep(heads_too=True)
    return True


def _close_without_a_word(self, head, real=Teardown._close):
    self.audience.say, say = lambda text: None, self.audience.say
    real(self, head)
    self.audience.say = say


BROKEN_GUARDS = {
    "the head's launch is journalled": (Journal, "launches", _without_heads, "head is doubled"),
    "the head outlives a refused machine": (Teardown, "run", _release_the_head_regardless, "no owner"),
    "down names machines before it stops their owner": (
        Teardown,
        "_close",
        _close_without_a_word,
        "no owner",
    ),
    "processes must be quiet": (quiet, "hold", lambda *_: None, "busy .* was"),
}
# Where the search begins, for guards that few seeds need.
FIRST_SEEDS = {"the head outlives a refused machine": 36, "processes must be quiet": 11}


@pytest.mark.thorough
@pytest.mark.parametrize("guard", BROKEN_GUARDS)
def test_the_properties_fail_when_a_guard_is_broken(guard, monkeypatch):
    owner, name, broken, violation = BROKEN_GUARDS[guard]
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=violation):
        list(map(life, range(FIRST_SEEDS.get(guard, 0), 300)))

"""`eager_launch`. The world checks limits and owners at every step, as in test_lives.py."""

from collections import Counter

import pytest

from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.launches import Launches
from orchestrator.launcher.eager_launch import EagerLaunch
from orchestrator.model.machines import LaunchRequest
from tests.reading import AWS
from tests.simulator.clusters import kind, types
from tests.simulator.commands import Down, Up
from tests.simulator.world import World

MINIMUM = {"small": 2, "large": 1}
BOOT = SETUP = 12


def empty_account(lag=0, caches=False, boot=BOOT, prices=(), **settings):
    """The limits leave room for a second minimum, so that they hide no duplicate."""
    cloud = {"listing_lag": lag, "zones": ("a", "b"), "boot_seconds": boot, "head_boot_seconds": boot}
    world = World(
        setup_seconds=SETUP,
        cloud=cloud | {"prices": prices},
        has_head=False,
        provider=AWS | {"cache_stopped_nodes": caches},
        max_workers=8,
        rayfleet={"eager_launch": True, **settings},
        **types(small=kind(5, 2, CPU=1), large=kind(3, 1, CPU=4)),
    )
    world.tick = 2
    return world


def finish(world, command):
    world.run_until(lambda: command.is_over, seconds=3000)
    return command


def until_ready(world):
    return world.run_until(lambda: world.coordinator and world.status()["rollout"] == "ready")


def bought(world):
    return Counter(each.machine.node_type for each in world.cloud.instances)


def bought_by_up(world):
    return Counter(m.node_type for each in world.cloud.instances if "eager" in (m := each.machine).token)


def test_the_minimum_takes_one_boot_and_one_setup():
    seconds = {}
    for is_eager in (False, True):
        world = empty_account(boot=60, eager_launch=is_eager)
        Up(world)
        seconds[is_eager] = until_ready(world)
        assert (bought(world), bought_by_up(world)) == (MINIMUM, MINIMUM if is_eager else {})
    assert seconds[True] < 120 + SETUP < seconds[False]
    assert seconds[False] - seconds[True] > 45


def kill_at_every_step(has_last_words, then, caches=False):
    for step in range(1, 500):
        world = empty_account(caches=caches, boot=7)
        world.at(
            0.01, lambda cloud=world.cloud: setattr(cloud, "listing_lag", 20)
        )  # Once the head is listed.
        world.cloud.sold_out = {"a"}
        if finish(world, Up(world, dies_at=step, has_last_words=has_last_words)).error is None:
            return step
        if has_last_words and not world.is_supervised:
            assert not world.cloud.running, f"interrupted at step {step}, it has kept worker nodes"
        then(world)
    raise AssertionError("`up` never ends")


def up_again(world):
    released = len(world.cloud.instances) - len(world.cloud.running)
    assert finish(world, Up(world)).error is None
    until_ready(world)
    world.run(25)
    assert world.types() == MINIMUM, f"the minimum is not what runs\n{world.story()}"
    assert len(world.cloud.instances) == released + 3, f"a node was bought twice\n{world.story()}"
    assert [each for each in world.launch_journal.launches() if not each.request.is_head] == []


def down(world):
    assert finish(world, Down(world)).error is None
    assert world.cloud.billing == []


@pytest.mark.parametrize("then", [up_again, down])
@pytest.mark.parametrize("has_last_words", [False, True])
def test_up_may_die_at_every_step(has_last_words, then):
    assert kill_at_every_step(has_last_words, then, caches=has_last_words) > 15


def _buy_without_a_word(self, head, clients, real=EagerLaunch.buy):
    self._audience.say = lambda text: None
    real(self, head, clients)


def _only_heads(self, real=Journal.launches):
    return [each for each in real(self) if "eager" not in each.request.token]


BROKEN_GUARDS = {
    "they are named first": (EagerLaunch, "buy", _buy_without_a_word, False, "no owner"),
    "they are given back": (EagerLaunch, "give_back", lambda self: None, True, "has kept worker nodes"),
    "they are journalled": (Journal, "launches", _only_heads, False, "is not what runs|bought twice"),
    "they are adopted": (Launches, "adopt_eager_orders", lambda *_: None, False, "is not what runs|twice"),
}


@pytest.mark.parametrize("guard", BROKEN_GUARDS)
def test_that_fails_when_a_guard_is_broken(guard, monkeypatch):
    owner, name, broken, has_last_words, violation = BROKEN_GUARDS[guard]
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=violation):
        kill_at_every_step(has_last_words, up_again)


def hide_worker_nodes(world, seconds):
    """From listings, for longer than the head takes to boot."""
    world.run_until(lambda: len(world.cloud.instances) == 3)
    for each in world.cloud.instances:
        each.listed_from = world.now + seconds


def test_no_coordinator_buys_them_again_while_listings_lack_them_and_they_are_set_up_meanwhile():
    world = empty_account()
    up = Up(world)
    hide_worker_nodes(world, 90)
    finish(world, up)
    world.run(4)
    assert all(each.setup for each in world.cloud.running)
    world.crash()
    until_ready(world)
    assert bought(world) == MINIMUM


@pytest.mark.parametrize("restarts", [False, True])
def test_they_are_released_if_the_heads_first_setup_fails(restarts):
    world = empty_account()
    world.broken.add("ray.head.default")
    finish(world, Up(world))
    if restarts:
        world.crash()
    world.run_until(lambda: not world.cloud.running, seconds=200)
    assert bought(world) == MINIMUM
    world.crash()  # The deployment still names them.
    world.run(4)
    assert not any("eager" in each.machine.token for each in world.coordinator.engine.view.workers)


def test_they_are_released_if_the_head_never_answers():
    world = empty_account(lag=20)
    world.cloud.head_boot_seconds = 10**6
    up = finish(world, Up(world))
    assert (str(up.error), bought(world), world.cloud.running) == ("the head does not answer", MINIMUM, [])
    assert up.said[-1].startswith("1 machine still running: i-1 (the head).")


def test_they_are_released_after_a_hang_up_too():
    world = empty_account()
    up = Up(world)
    world.run_until(lambda: len(world.cloud.running) == 3)

    def say(text):
        if "still running" not in text:  # The last words are the simulator's own.
            raise OSError("the terminal has gone")

    up.say = say
    up.interrupt()
    finish(world, up)
    assert world.cloud.running == []


def test_a_launch_that_was_never_answered_is_named_and_left_for_down():
    world = empty_account()
    world.cloud.head_boot_seconds, world.cloud.throttled = 10**6, {"small"}
    up = Up(world)
    world.run(20)
    up.interrupt()
    assert "a launch was under way" in finish(world, up).said[-1]
    assert [each.request.node_type for each in world.launch_journal.launches()] == ["small"]


def test_one_that_cannot_be_released_is_named():
    world = empty_account()
    world.cloud.head_boot_seconds, world.cloud.protected = 10**6, {"i-2"}
    up = finish(world, Up(world))
    assert "i-2 cannot be released: OperationNotPermitted" in up.said
    assert up.said[-1].startswith("2 machines still running: i-1 (the head), i-2.")


def test_none_is_bought_for_a_head_that_is_refused():
    world = empty_account()
    world.cloud.over_quota = {"ray.head.default"}
    assert ("over quota" in str(finish(world, Up(world)).error), bought(world)) == (True, {})


@pytest.mark.parametrize("trouble", ["over_quota", "sold_out", "throttled"])
def test_a_refusal_of_worker_nodes_is_left_to_the_coordinator(trouble):
    world = empty_account()
    getattr(world.cloud, trouble).add("small")
    assert (finish(world, Up(world)).error, bought(world)) == (None, {"large": 1})
    getattr(world.cloud, trouble).clear()
    until_ready(world)
    assert bought(world) == MINIMUM


def test_an_up_to_a_running_cluster_buys_nothing_itself():
    world = empty_account()
    finish(world, Up(world))
    world.edit(**types(small=kind(5, 4, CPU=1), large=kind(3, 1, CPU=4)))
    finish(world, Up(world))
    until_ready(world)
    assert (bought_by_up(world), bought(world)) == (MINIMUM, {"small": 4, "large": 1})


def with_leftovers(world, **counts):
    for name, count in counts.items():
        world.cloud.create(LaunchRequest(f"old-{name}", name, count), "a", world.spec)
    finish(world, Up(world))
    return bought_by_up(world)


def test_running_worker_nodes_count_toward_the_minimum_the_limit_and_the_cap():
    assert with_leftovers(empty_account(), small=1) == {"small": 1, "large": 1}
    world = empty_account()
    world.edit(max_workers=4)
    assert with_leftovers(world, large=3) == {"small": 1}
    prices = {"ray.head.default": 1, "small": 1, "large": 4}
    assert with_leftovers(empty_account(prices=prices, max_hourly_cost=10), large=2) == {"small": 1}


def test_stopped_machines_are_started_again_and_an_interrupt_leaves_them_their_disks():
    world = empty_account(caches=True)
    finish(world, Up(world))
    down(world)
    stopped, up = {each.machine.id for each in world.cloud.stopped}, Up(world)
    world.run_until(lambda: len(world.cloud.running) == 3)
    assert {each.machine.id for each in world.cloud.billing} == stopped
    up.interrupt()
    finish(world, up)
    assert (world.cloud.running, len(world.cloud.stopped)) == ([], 3)


def test_a_head_that_was_stopped_by_hand_brings_its_own_coordinator_back_which_buys_them():
    world = empty_account(caches=True)
    finish(world, Up(world))
    for each in world.cloud.billing:
        world.cloud.end(each, keep=True)
    assert "the last head was not taken down, so the coordinator buys the minimum" in (
        finish(world, Up(world)).said
    )
    until_ready(world)
    assert (bought_by_up(world), world.types()) == (MINIMUM, MINIMUM)


def test_a_down_from_elsewhere_while_the_head_boots_leaves_nothing():
    world = empty_account(boot=60)
    up = Up(world)
    hide_worker_nodes(world, 100)
    finish(world, Down(world))
    assert "`rayfleet down` is removing this cluster" in str(finish(world, up).error)
    assert world.cloud.billing == []


def test_the_up_that_loses_a_race_releases_its_own():
    world = empty_account()
    world.check_limits = lambda spec: None  # For a moment there are two heads.
    first = Up(world)
    hide_worker_nodes(world, 8)
    world.cloud.heads[0].listed_from = world.now + 8
    second = Up(world, journal=Journal(None))
    assert [finish(world, each).error for each in (first, second)] == [None, None]
    until_ready(world)
    assert "another `up` made its head first" in second.said
    assert bought(world).total() == 6
    assert [each.machine.id for each in world.cloud.billing] == ["i-1", "i-2", "i-3", "i-4"]

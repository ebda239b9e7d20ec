"""A pass costs what has changed, and decides just what a pass over everything would."""

import json
import math
import os
from collections import Counter

import pytest

from orchestrator.coordinator.agenda import Agenda
from orchestrator.coordinator.control import ReplyWriter
from orchestrator.coordinator.engine import Engine
from orchestrator.coordinator.nodes import Nodes
from orchestrator.coordinator.outlook import Outlook
from orchestrator.coordinator.status import describe
from orchestrator.model.control import CoordinatorRow
from orchestrator.policy import census
from orchestrator.policy.leaving import retirement
from orchestrator.policy.node import lifecycle
from orchestrator.policy.node.health import probe_targets
from orchestrator.policy.report import report
from orchestrator.policy.scaling import planner
from tests.simulator.clusters import CPU, FOREVER, hosts, kind, started, types
from tests.simulator.test_properties import WORK, disturb
from tests.simulator.world import Faults, World

SEEDS = range(int(os.environ.get("RAYFLEET_TEST_SEEDS", "30")) // 10)
NODES = 40


def edited(random, on_cloud):
    """Limits go up and down, and nodes become outdated."""
    most = random.randint(4, 12)
    keys = {"max_workers": most, "rayfleet": {"disruption_budget_percent": random.choice([10, 30])}}
    if not on_cloud:
        return keys | {"min_workers": random.randint(0, 4), **hosts(random.randint(9, 12))}
    config = {"node_config": {"InstanceType": random.choice("aab")}}
    return keys | types(small=kind(most, random.randint(0, 4), config, CPU=1), large=kind(3, CPU=4))


def changeable_life(seed):
    on_cloud = seed % 3 != 0
    world = World(
        seed,
        {"local.cluster.node": {"CPU": 2}},
        batches=seed % 2,
        idle_timeout_minutes=0.5,
        **({} if on_cloud else hosts(12)),
    )
    world.check_limits, world.disruption_is_expected = lambda spec: None, True  # Lower limits take time.
    world.faults = Faults(fail=0.02, delay=0.1, lose=0.02, repeat=0.02, ambush=0.2, crash=0.002)
    for turn in range(30):
        if turn % 5 == 0:
            world.up(**edited(world.random, on_cloud))
            world.ray.floor = [CPU] * world.random.choice([0, 0, 6])
        disturb(world, WORK)
        world.run(world.random.uniform(1, 20))


def decisions(seed, monkeypatch, spares):
    made = []

    def put(nodes, node, now, real=Nodes._put):
        made.append((now, node))
        real(nodes, node, now)

    def decide(engine, now, real=Engine.decide):
        if not spares:
            engine.view.nodes.touch(*engine.view.nodes)
        real(engine, now)
        made.append((now, engine.plan.orders, engine.plan.pending, set(engine.accounts.ledger.machines)))

    with monkeypatch.context() as patch:
        patch.setattr(Nodes, "_put", put)
        patch.setattr(Engine, "decide", decide)
        if not spares:
            patch.setattr(Agenda, "rest", lambda *_: None)
        changeable_life(seed)
    return made


@pytest.mark.thorough
@pytest.mark.parametrize("seed", SEEDS)
def test_every_decision_is_that_of_a_coordinator_that_looks_at_everything(seed, monkeypatch):
    spared, full = (decisions(seed, monkeypatch, spares) for spares in (True, False))
    assert len(full) > 500
    for ours, wanted in zip(spared, full, strict=True):
        assert ours == wanted or repr(ours) == repr(wanted)  # Errors are equal only to themselves.


@pytest.mark.parametrize(
    ("owner", "name"), [(lifecycle, "rests_until"), (retirement, "rests_until"), (planner, "holds_until")]
)
@pytest.mark.parametrize("seed", [0])
def test_a_rest_that_is_too_long_is_found_out(owner, name, seed, monkeypatch):
    monkeypatch.setattr(owner, name, lambda *_: math.inf)
    with pytest.raises(BaseException, match=r"rests at|is kept at"):
        list(map(changeable_life, range(seed, 10)))


@pytest.mark.parametrize("seed", range(2))
def test_the_prober_and_rays_tools_are_told_of_every_change(seed, monkeypatch):
    told = {}

    def decide(engine, now, real=Engine.decide):
        real(engine, now)
        outlook, targets, reports = told.setdefault(engine, (Outlook(engine), {}, [(0, None)]))
        targets |= outlook.new_targets()
        assert set(filter(None, targets.values())) == set(probe_targets(engine.view))
        if new := outlook.report(now):
            reports.append((now, new))
        assert now - reports[-1][0] < 0.25 or reports[-1][1] == report(engine.view, engine.plan, now)

    monkeypatch.setattr(Engine, "decide", decide)
    changeable_life(seed)
    assert max(len(reports) for *_, reports in told.values()) > 10


@pytest.fixture
def counts_work(monkeypatch):
    """Gives a function that runs a world, and tells how often each costly thing was done meanwhile."""
    counts = Counter()

    def count(owner, name):
        real = getattr(owner, name)

        def counted(*arguments):
            counts[name] += 1
            return real(*arguments)

        monkeypatch.setattr(owner, name, counted)

    for each in [(lifecycle, "steer"), (retirement, "retire"), (retirement, "surplus"), (planner, "plan")]:
        count(*each)
    count(census, "_kind_of")
    count(Nodes, "_put")

    def run(world, seconds):
        counts.clear()
        world.run(seconds)
        return counts

    return run


def cluster(least, most=NODES, **node_config):
    return {"max_workers": most, **types(worker=kind(most, least, {"node_config": node_config}, CPU=1))}


def settled(is_busy=False, **keys):
    world = started(batches=True, **keys)
    world.ray.submit([CPU], FOREVER, count=2 * NODES * is_busy)
    world.run(70)  # Past the usual idle timeout.
    return world


@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.parametrize("on_cloud", [False, True])
def test_no_worker_node_is_looked_at_while_none_changes(on_cloud, is_busy, counts_work):
    private = {"hardware": {"local.cluster.node": CPU}, "min_workers": NODES, "max_workers": NODES}
    world = settled(is_busy, **cluster(NODES) if on_cloud else private | hosts(NODES))
    work = counts_work(world, 100)  # With several listings.
    assert world.states() == {"ready": NODES}
    assert work.keys() <= {"steer", "plan"}
    assert work["steer"] < 120  # The head, in each pass.
    assert work["plan"] <= 2  # When the ledger has been stored.


def test_the_repair_of_one_node_costs_the_same_in_a_larger_cluster(counts_work):
    def repair(nodes):
        world = settled(**cluster(nodes, nodes))
        world.ray.end(world.cloud.running[0].raylet, "killed")
        work = counts_work(world, 8).copy()
        assert (world.states(), world.cloud.running[0].starts) == ({"ready": nodes}, 2)
        return {name: work[name] for name in ("retire", "_kind_of", "_put")}

    assert repair(NODES) == repair(2 * NODES)


def test_surplus_nodes_that_wait_for_the_budget_are_not_sorted_again(counts_work):
    world = settled(is_busy=True, **cluster(NODES))
    world.up(**cluster(0, NODES // 2))
    world.run(10)
    assert world.states() == {"ready": NODES * 0.9, "draining": NODES * 0.1}
    assert counts_work(world, 30).keys() <= {"steer", "plan"}


def test_an_idle_node_is_looked_at_a_few_times_in_all_its_timeout(counts_work):
    world = settled(idle_timeout_minutes=10, **cluster(NODES))
    world.up(**cluster(0))
    work = counts_work(world, 700)
    assert not world.cloud.running
    assert work["retire"] < 30 * NODES


def _sizes(value, seen):
    """Of all the containers that it leads to."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, dict | list | set | tuple | frozenset):
        return len(value) + sum(
            _sizes(each, seen) for each in (value.values() if isinstance(value, dict) else value)
        )
    is_ours = type(value).__module__.startswith("orchestrator") and hasattr(value, "__dict__")
    return sum(_sizes(each, seen) for each in vars(value).values()) if is_ours else 0


def test_nothing_is_kept_of_nodes_that_have_gone():
    world, sizes = started(batches=True, idle_timeout_minutes=0.1, **cluster(0, 10)), []
    for _ in range(6):
        world.ray.floor = [CPU] * 10
        world.run_until(lambda: world.states() == {"ready": 10})
        world.ray.floor = []
        world.run_until(lambda: not world.cloud.running)
        world.run(2 * world.spec.traits.longest_lag)
        accounts = world.coordinator.engine.accounts  # Its ledger joins old periods now and then.
        sizes.append(_sizes(world.coordinator.engine, {id(accounts.ledger), id(accounts._stored)}))
    assert len(world.cloud.instances) == 60
    assert sizes[-1] == sizes[-3] > 20


def test_a_status_that_keeps_rows_from_the_last_one_reads_like_a_new_one(monkeypatch):
    rows, writer, kept, own = {}, ReplyWriter(), Counter(), CoordinatorRow(pid=1)

    def decide(engine, now, real=Engine.decide):
        real(engine, now)
        if now % 3 == 0:
            earlier = dict(rows)
            text = writer.text(describe(engine, now, own, rows=rows))
            assert json.loads(text) == {"ok": True, **describe(engine, now, own).model_dump(mode="json")}
            kept.update(earlier.get(node_id) is row for node_id, row in rows.items())

    monkeypatch.setattr(Engine, "decide", decide)
    changeable_life(1)
    assert min(kept[True], kept[False]) > 50

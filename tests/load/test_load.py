"""A small launch through the load test's own parts. It asserts counts, and no time."""

import math
from datetime import datetime
from xml.etree import ElementTree

import pytest

from tests.lab.hosts import PLAIN
from tests.load import charts, table
from tests.load.chaos import as_ray_saw_it, struck_while_draining
from tests.load.launch import launch
from tests.load.scenario import Scenario
from tests.load.stage import Stage

NODES = 12


@pytest.mark.parametrize(
    ("kind", "creates"),
    [
        ("aws", {"RunInstances": 2}),
        ("gcp", {"instances.insert": 1, "instances.bulkInsert": 1}),
    ],
)
@pytest.mark.slow  # tests/contract counts the calls for 300 nodes.
@pytest.mark.light
def test_a_dozen_nodes_take_one_launch_and_one_setup_each(lab, capsys, monkeypatch, kind, creates):
    monkeypatch.setattr("tests.load.stage.WITH_EXTRAS", f"{PLAIN}/bin")  # No dashboard is needed to count.
    scenario = Scenario(provider=kind, nodes=NODES, boot=1, setup=1, latency=0, operation=0, limit=300)
    with Stage(scenario, lab) as stage:
        result = launch(stage)
        assert [node["state"] for node in stage.user.workers_now()] == ["ready"] * NODES
    counts = [result[name] for name in ("joined", "instances", "setups", "starts", "unprepared")]
    assert counts == [NODES, NODES + 1, NODES + 1, NODES + 1, 0]
    calls = result["api_calls"]
    assert {name: calls[name] for name in creates} == creates
    # Listings go by the clock. No other call is made for each node.
    assert max(count for name, count in calls.items() if name != stage.cloud.list_call) < NODES / 2

    table.show([result])
    assert "stand-ins" in capsys.readouterr().out
    assert len(ElementTree.fromstring(charts.timeline([result]))) > 5 * NODES


@pytest.mark.parametrize(
    ("second", "reason", "excused"),
    [
        (31, "idle for 9 s", {"i-1"}),
        (10, "idle for 9 s", set()),
        (40, "idle for 9 s", set()),
        (31, "replaced", set()),
    ],
)
def test_chaos_excuses_a_missing_drain_only_if_it_struck_during_it(second, reason, excused):
    log = (
        f"2030-01-01 00:00:30,000 i-1: draining: {reason}\n2030-01-01 00:00:35,000 i-1: releasing: {reason}\n"
    )
    at = datetime(2030, 1, 1, second=second).timestamp()
    assert (
        struck_while_draining([{"host": host, "from": at, "to": at} for host in ("i-1", "i-2")], log)
        == excused
    )


@pytest.mark.parametrize(
    ("what", "asked", "end"), [("cut", [1, 26, 27], 26), ("cut", [1], math.inf), ("kill_raylet", [1], 20)]
)
def test_a_cut_lasts_until_the_gcs_has_reached_the_raylet_again(what, asked, end):
    assert as_ray_saw_it({"what": what, "from": 5, "to": 20}, asked)["to"] == end

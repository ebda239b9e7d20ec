"""A small launch through the load test's own parts. It asserts counts, and no time."""

from xml.etree import ElementTree

import pytest

from tests.load import charts, table
from tests.load.launch import launch
from tests.load.scenario import Scenario
from tests.load.stage import Stage

NODES = 12


@pytest.mark.parametrize(
    ("kind", "creates"),
    [("aws", {"RunInstances": 2}), ("gcp", {"instances.insert": 1, "instances.bulkInsert": 1})],
)
def test_a_dozen_nodes_take_one_launch_and_one_setup_each(lab, capsys, kind, creates):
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

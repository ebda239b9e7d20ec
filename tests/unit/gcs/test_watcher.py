from unittest.mock import Mock

from orchestrator.gcs.client import GcsClient
from orchestrator.gcs.endpoint import Endpoint, Hints
from orchestrator.gcs.watcher import GcsWatcher
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.inspection import Versions

IDS = [n.to_bytes(2, "big") for n in range(200)]
ONE_CPU = {"request": {"resources": [{"key": "CPU", "value": 1}]}, "count": 1}


class Gcs:
    """A cluster of 200 nodes, whose nodes are read every 2 s."""

    def __init__(self):
        self.now, self.client = 0, Mock(GcsClient, endpoint=Endpoint("head", 1), sends_token=False)
        self.client.versions.return_value, self.client.get.return_value = Versions("2.61.0", "3.11"), None
        self.client.nodes.return_value = [MESSAGES["NodeInfo"](id=each) for each in IDS]
        self.watcher = GcsWatcher(Hints("head", 1, ""), lambda: self.now)
        self.watcher.client = self.client

    def look(self, at, **demand):
        idle = {"status": 3, "idle_ms": int(at * 1000)}
        nodes = [MESSAGES["NodeState"](id=each, **idle).SerializeToString() for each in IDS]
        self.now, self.client.state.return_value = at, MESSAGES["State"](nodes=nodes, **demand)
        return self.watcher.look()


def test_new_demand_is_told_at_once_and_with_the_raylets_of_the_last_look():
    gcs = Gcs()
    first = gcs.look(10)
    assert gcs.look(10.2) is first
    asked = gcs.look(10.4, tasks=[ONE_CPU])
    assert (asked.at, len(asked.demand.tasks), len(asked.nodes)) == (10.4, 1, 200)
    assert all(new is old for new, old in zip(asked.nodes, first.nodes, strict=True))
    assert gcs.client.nodes.call_count == 1


def test_a_stored_request_is_read_with_the_nodes_and_at_once_when_the_state_no_longer_has_one():
    gcs = Gcs()
    gcs.look(10)
    gcs.client.get.return_value = b'[{"CPU": 1}, {"CPU": 1}]'
    floors = [gcs.look(11), gcs.look(12), gcs.look(12.2, constraints=[{"requests": [ONE_CPU]}])]
    gcs.client.get.return_value = b"[]"
    floors.append(gcs.look(12.4))
    assert [sum(count for _, count in each.demand.floor) for each in floors] == [0, 2, 1, 0]

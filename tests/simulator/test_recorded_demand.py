"""A real GCS's own bytes for each kind of demand, through the codec and the engine."""

import base64
import json
from collections import Counter
from dataclasses import replace

import pytest

from orchestrator.gcs.codec import read_demand
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.ray_state import RayState
from tests.demands import DEMANDS, LABEL_DEMANDS, LIBRARIES, NODE_TYPES, RECORDED
from tests.simulator.clusters import started, types


def recorded(kind):
    reply = base64.b64decode(json.loads(RECORDED.read_text())[kind])
    return read_demand(MESSAGES["StateReply"].FromString(reply).state, None)


def launches_for(kind):
    """The demand stands until well after its nodes are ready. Once it ends, they must all go."""
    limited = {name: each | {"max_workers": 6} for name, each in NODE_TYPES.items()}
    world = started(max_workers=6, idle_timeout_minutes=0.05, **types(**limited))
    demand, look = recorded(kind), world.ray.look

    def labelled(node):
        made = {each.machine.id: NODE_TYPES[each.machine.node_type] for each in world.cloud.instances}
        return replace(node, labels=made.get(node.instance_id, {}).get("labels", {}))

    def look_with_demand():
        seen = look()
        assert isinstance(seen, RayState)
        return replace(seen, demand=demand, nodes=tuple(map(labelled, seen.nodes)))

    world.ray.look = look_with_demand
    world.run(45)
    assert world.states() == {"ready": len(world.cloud.instances)}
    world.ray.look = look
    world.run_until(lambda: not world.cloud.running)
    return Counter(each.machine.node_type for each in world.cloud.instances)


@pytest.mark.parametrize("kind", DEMANDS | LABEL_DEMANDS)
def test_demand_brings_exactly_the_nodes_needed(kind):
    assert launches_for(kind) == (DEMANDS | LABEL_DEMANDS)[kind][1]


@pytest.mark.parametrize("library", LIBRARIES)
def test_rays_libraries_scale_from_zero(library):
    launched = launches_for(library)
    assert launched
    assert set(launched) <= {"small", "large"}

import tracemalloc

from orchestrator.gcs.codec import read_identity
from orchestrator.gcs.raylets import Raylets
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.inspection import Versions
from orchestrator.model.machines import Machine
from orchestrator.model.ray_state import RayState

RUNNING, DEAD, IDLE = 1, 2, 3
Info, State = MESSAGES["NodeInfo"], MESSAGES["NodeState"]


def known(*infos):
    raylets = Raylets()
    raylets.identify(infos)
    return raylets


def read(raylets, at, *parts, **fields):
    """Messages that follow one another are merged, so `parts` decide the order of a map's entries."""
    content = b"".join(State(**each).SerializeToString() for each in (*parts, fields))
    (node,) = raylets.read({b"a": State.FromString(content)}, at)
    return node


def test_a_raylet_stays_the_same_object_until_it_really_changes():
    raylets, parts = known(Info(id=b"a")), [{"total": {name: 1}} for name in ("CPU", "GPU", "memory")]
    first = read(raylets, 100, *parts, status=IDLE, idle_ms=10_000)
    assert (first.idle_since, first.total) == (90, {"CPU": 1, "GPU": 1, "memory": 1})
    assert read(raylets, 105, *reversed(parts), status=IDLE, idle_ms=14_700) is first
    assert read(raylets, 107, *parts, status=IDLE, idle_ms=1000).idle_since == 106  # It has worked meanwhile.
    busy = read(raylets, 108, *parts, status=RUNNING, available={"GPU": 1})
    assert (busy.idle_since, busy.used) == (None, {"CPU": 1, "memory": 1})
    assert read(raylets, 109, *parts, status=RUNNING, available={"GPU": 1}) is busy
    assert read(raylets, 110, *parts, status=RUNNING, dynamic_labels={"_PG_1": ""}).marks == {"_PG_1"}


def test_either_table_may_know_of_a_death_first():
    raylets = known(Info(id=b"a"))
    assert not read(raylets, 0, status=DEAD).alive
    raylets.identify([Info(id=b"a", state=1, death={"reason": 3})])
    dead = read(raylets, 0, status=RUNNING)
    assert (dead.alive, dead.death) == (False, "preempted")


def test_a_dead_raylet_takes_under_a_kilobyte_and_nothing_once_the_gcs_has_forgotten_it():
    labels, ids = [{"key": f"label-{n}", "value": "x" * 50} for n in range(20)], range(1000)
    infos = [Info(id=n.to_bytes(28, "big"), instance_id=f"i-{n:017}", state=1, labels=labels) for n in ids]
    tracemalloc.start()
    try:
        raylets = known(*infos)
        assert len(raylets.read({each.id: State(status=DEAD) for each in infos}, 0)) == len(ids)
        assert tracemalloc.get_traced_memory()[0] < 1000 * len(ids)
        raylets.identify([])
        assert tracemalloc.get_traced_memory()[0] < 10 * len(ids)
    finally:
        tracemalloc.stop()


def test_the_hosts_of_a_slice_that_ray_launched_are_told_apart_by_address():
    shared = "projects/p/locations/z/nodes/ray-c-worker-1-tpu"
    infos = [Info(id=bytes([n]), ip=f"ip-{n}", instance_id=shared) for n in range(2)]
    state = RayState(0, "gcs", "", Versions("2.61.0"), tuple(map(read_identity, infos)))
    hosts = Machine("ray-c-worker-1-tpu", "slice", "ip-0", more_hosts=("ip-1",)).hosts
    assert [state.node_on(host).id for host in hosts] == ["00", "01"]

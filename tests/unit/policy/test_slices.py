"""What the planner buys where a machine has several hosts."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.demand import Demand, Gang, Need, Request, Term
from orchestrator.policy.report import report
from orchestrator.policy.scaling import planner
from orchestrator.policy.scaling.machine_room import MachineRoom
from orchestrator.policy.scaling.packing import Room
from orchestrator.policy.scaling.shapes import Shapes
from tests.planning import cases
from tests.reading import AWS, read, with_layouts

PRICES = {"v6e-4": 10.8, "v6e-16": 43.2, "v6e-256": 691.2, "v4-16": 25.76}
CHIPS = {"TPU": 4}


def view_with(names, demand, max_workers=100):
    view = cases.view_of(cases.Case({"m5.large": cases.kind("m5.large")}, demand))
    types = {
        name: {"node_config": {"acceleratorType": name, "runtimeVersion": "any"}} for name in names.split()
    }
    types |= {view.spec.head_node_type: {}, "plain": {"resources": {"CPU": 2}}}
    keys = {"head_node_type": view.spec.head_node_type, "available_node_types": types}
    spec = with_layouts(read(provider=AWS, max_workers=max_workers, **keys).spec)
    view.deployment = view.deployment.model_copy(update={"spec": spec})
    view.prices.keys, view.prices.stated = {name: name for name in types}, PRICES | {"plain": 0.1}
    return view


def tasks(count, resources, *terms):
    return Demand(((Request.of(resources, terms), count),))


def group(strategy, *bundles):
    return Demand(gangs=(Gang("0" * 36, strategy, bundles),))


def label(name, value):
    return Term(f"ray.io/{name}", (value,))


FIRST = Request.of({"TPU-v4-16-head": 1}, (label("tpu-worker-id", "0"), label("tpu-pod-type", "v4-16")))
TABLE = {
    "sixteen hosts are four slices": ("v6e-16", tasks(16, CHIPS), {"v6e-16": 4}),
    "one more is one more": ("v6e-16", tasks(17, CHIPS), {"v6e-16": 5}),
    "single chips share hosts": ("v6e-16", tasks(16, {"TPU": 1}), {"v6e-16": 1}),
    "no task spans hosts": ("v6e-16", tasks(1, {"TPU": 8}), {}),
    "the remainder goes on a small slice": ("v6e-4 v6e-16", tasks(1, CHIPS), {"v6e-4": 1}),
    "only a first host has the head resource": ("v6e-16", tasks(3, {"TPU-v6e-16-head": 1}), {"v6e-16": 3}),
    "it names the size": ("v6e-4 v6e-16 v6e-256", tasks(1, {"TPU-v6e-256-head": 1}), {"v6e-256": 1}),
    "the newer style of demand": ("v6e-16 v4-16", group("PACK", FIRST), {"v4-16": 1}),
    "a bundle for each host": (
        "v6e-16",
        group("STRICT_SPREAD", *[Request.of({"TPU": 1})] * 4),
        {"v6e-16": 1},
    ),
    "a host by number": ("v6e-4 v6e-16", tasks(2, CHIPS, label("tpu-worker-id", "3")), {"v6e-16": 2}),
    "a generation": ("v6e-4 v4-16", tasks(2, CHIPS | {"accelerator_type:TPU-V4": 0.001}), {"v4-16": 1}),
    "a slice that is gone": ("v6e-16", tasks(4, CHIPS, label("tpu-slice-name", "gone")), {}),
    "plain work buys no TPU": ("v6e-16", tasks(10, {"CPU": 1}), {"plain": 5}),
    "a floor": ("v6e-16", Demand(floor=tasks(8, CHIPS).tasks), {"v6e-16": 2}),
    "a whole pod": ("v6e-256", tasks(1024, {"TPU": 1, "CPU": 1}), {"v6e-256": 4}),
}


@pytest.mark.parametrize("name", TABLE)
def test_it_buys(name):
    names, demand, bought = TABLE[name]
    assert dict(cases.settle(view_with(names, demand))[0]) == bought


def test_limits_count_slices():
    assert dict(cases.settle(view_with("v6e-4 v6e-16", tasks(8, CHIPS), max_workers=2))[0]) == {"v6e-16": 2}


def test_ray_is_told_of_every_host_that_it_could_have():
    view = view_with("v6e-16", Demand(), max_workers=5)
    groups = report(view, planner.plan(view, 0), 0).groups
    found = [("TPU-v6e-16-head" in each.resources, each.most) for each in groups if each.name == "v6e-16"]
    assert found == [(True, 5), (False, 15)]


NEEDS = st.builds(
    lambda chips, cpus, is_first, apart, terms: Need.of(
        Request.of({"TPU": chips, "CPU": cpus, "TPU-v6e-16-head": is_first}, terms), apart=apart
    ),
    st.sampled_from([0, 1, 2, 4]),
    st.sampled_from([1, 50, 100]),
    st.sampled_from([0, 0, 0, 1]),
    st.sampled_from([None, None, "group"]),
    st.sampled_from([(), (), (label("tpu-worker-id", "0"),), (label("tpu-worker-id", "2"),)]),
)
EXPECTATION = Shapes(view_with("v6e-16", Demand())).expect("v6e-16")


@given(st.lists(st.tuples(NEEDS, st.integers(1, 9)), max_size=6))
def test_what_a_machine_takes_fits_on_its_hosts(wanted):
    room = MachineRoom.of(EXPECTATION)
    load = []
    for need, count in wanted:
        expected = room.capacity(need, count)
        assert room.take(need, count) == expected
        load += [(need, expected)] * bool(expected)
    left = Counter()
    for need, count in load:
        left[need] += count
    for number, own in enumerate(MachineRoom.of(EXPECTATION).loads_by_host(tuple(load))):
        shape = EXPECTATION.on_host(number)
        host = Room(dict(shape.resources), shape.labels)
        for need, count in own:
            assert host.take(need, count) == count
            left[need] -= count
    assert not any(left.values())

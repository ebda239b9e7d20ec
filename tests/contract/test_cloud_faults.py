"""The real engine and the real SDKs against faulty clouds, on virtual time and with no hosts."""

import math
import re
from collections import Counter
from dataclasses import replace

import pytest

from orchestrator.model.machines import Expected, LaunchRequest, ProviderError
from orchestrator.providers.gcp.api import _sorted_errors
from tests.clouds.files import WORKER
from tests.clouds.fixtures import EMULATED
from tests.contract.coordinator import Coordinator, ids


def only(*kinds):
    return pytest.mark.parametrize("kind", kinds)


WITH_ZONES = "aws", "gcp", "tpu", "azure"


@pytest.fixture(params=EMULATED)
def kind(request):
    return request.param


FAULTS = {
    "none": lambda cloud: None,
    "latency": lambda cloud: setattr(cloud, "latency", 0.05),
    "throttling": lambda cloud: cloud.throttled.update({cloud.bulk_call: 3, cloud.list_call: 2}),
    "lost replies": lambda cloud: cloud.lost.update({cloud.bulk_call: 3, cloud.list_call: 2}),
    "late listings": lambda cloud: setattr(cloud, "late_listings", 4),
    "a sold-out zone": lambda cloud: cloud.capacity.update({cloud.zones[0]: 0}),
    "a partial fill": lambda cloud: cloud.capacity.update({cloud.zones[0]: 2}),
    "a lost reply, a partial fill and late listings": lambda cloud: [
        FAULTS[name](cloud) for name in ("lost replies", "a partial fill", "late listings")
    ],
}


ZONAL = [name for name in FAULTS if "zone" in name or "partial" in name]


@pytest.mark.parametrize(
    ("kind", "fault"), [(k, f) for k in EMULATED for f in FAULTS if k in WITH_ZONES or f not in ZONAL]
)
def test_a_fault_ends_with_exactly_the_right_instances(bare_cloud, fault):
    coordinator = Coordinator(bare_cloud, min_workers=5)
    FAULTS[fault](bare_cloud)
    coordinator.run(60 if bare_cloud.kind != "external" else 400)  # It waits out each unknown outcome.
    assert len(bare_cloud.instances()) == 5
    assert coordinator.nodes() == ids(bare_cloud.running())
    in_first_zone = 0 if "sold-out" in fault else 2 if "partial" in fault else 5
    assert Counter(vm.zone for vm in bare_cloud.running())[bare_cloud.zones[0]] == in_first_zone
    if fault == "none":
        writes = {
            name
            for name in bare_cloud.calls
            if not re.search("Describe|get$|[Ll]ist$|token|^non_|_ip$|^node_", name)
        }
        assert writes - {bare_cloud.price_call} == {bare_cloud.bulk_call}
        assert bare_cloud.calls[bare_cloud.bulk_call] == max(math.ceil(5 / bare_cloud.per_call), 1)


def test_a_crash_right_after_the_create_call_doubles_nothing_though_the_first_zone_recovers(bare_cloud):
    coordinator = Coordinator(bare_cloud, min_workers=3)
    bare_cloud.capacity, bare_cloud.late_listings = dict.fromkeys(bare_cloud.zones[:-1], 0), 4
    coordinator.run(10, until=bare_cloud.running)
    bare_cloud.capacity.clear()
    coordinator.restart()
    coordinator.run(60)
    assert (len(bare_cloud.instances()), coordinator.nodes()) == (3, ids(bare_cloud.running()))


@only(*WITH_ZONES)
@pytest.mark.parametrize("fills", [True, False])
def test_a_quota_gives_what_it_allows_one_message_and_no_storm_and_the_rest_comes_later(bare_cloud, fills):
    coordinator = Coordinator(bare_cloud, min_workers=5)
    bare_cloud.quota, bare_cloud.fills_quota = 2, fills
    coordinator.run(100)
    assert len(bare_cloud.running()) == 2
    assert coordinator.engine.view.bars[WORKER].reason.startswith("over quota: ")
    launches = sum(bare_cloud.calls[name] for name in {bare_cloud.bulk_call, bare_cloud.create_call})
    if bare_cloud.per_call > 5:  # For the other three, 3 and then 1, at 0, 30 and 90 s.
        assert launches == (1 if fills else 2) + 3 * 2
    else:
        assert launches <= 5 + 3 * (3 * len(bare_cloud.zones) + 1)
    bare_cloud.quota = None
    coordinator.run(130)
    assert len(bare_cloud.instances()) == 5


@only("gcp")
@pytest.mark.parametrize(("count", "room"), [(1, 0), (3, 0), (3, 1)])
def test_machines_that_are_listed_and_then_fail_for_capacity_are_launched_in_the_next_zone(
    bare_cloud, monkeypatch, count, room
):
    coordinator = Coordinator(bare_cloud, min_workers=count, max_workers=count)
    bare_cloud.checks_up_front, bare_cloud.capacity[bare_cloud.zones[0]] = False, room
    api, seen = coordinator.provider._api, set()

    def slowly(operation, finished=api.finished):
        monkeypatch.setattr(api, "finished", finished)
        coordinator.run(6)
        seen.update(coordinator.nodes())
        return finished(operation)

    monkeypatch.setattr(api, "finished", slowly)
    monkeypatch.setattr("orchestrator.providers.gcp.provider.each_at_once", lambda *a: list(map(*a)))
    coordinator.run(3)
    assert (len(seen), coordinator.engine.view.bars) == (count, {})
    assert Counter(vm.zone for vm in bare_cloud.running())[bare_cloud.zones[1]] == count - room
    assert coordinator.nodes() == ids(bare_cloud.running())


@only("aws")
@pytest.mark.parametrize("code", ["VolumeTypeNotAvailableInZone", "InvalidParameterCombination", "Unheard"])
def test_a_refusal_that_may_hold_for_one_zone_only_leads_to_the_next(bare_cloud, code):
    coordinator = Coordinator(bare_cloud, min_workers=2, provider={"cache_stopped_nodes": False})
    bare_cloud.refusals = dict.fromkeys(bare_cloud.zones, code)
    coordinator.run(7)
    assert coordinator.engine.view.bars[WORKER].reason.startswith(
        f"refused in each zone: AWS RunInstances: {code}"
    )
    del bare_cloud.refusals[bare_cloud.zones[1]]
    coordinator.run(30)
    assert [vm.zone for vm in bare_cloud.running()] == [bare_cloud.zones[1]] * 2


@only("aws")
@pytest.mark.parametrize("is_crash", [False, True])
def test_a_refused_repeat_of_a_launch_that_worked_leads_to_no_other_zone(bare_cloud, is_crash):
    coordinator = Coordinator(bare_cloud, min_workers=3, provider={"cache_stopped_nodes": False})
    bare_cloud.late_listings, bare_cloud.lost["RunInstances"] = 4, int(not is_crash)
    bare_cloud.hooks["RunInstances"].append(lambda: bare_cloud.refusals.update({bare_cloud.zones[0]: "Odd"}))
    if is_crash:
        coordinator.run(10, until=bare_cloud.running)
        coordinator.restart()
    coordinator.run(90)
    assert (len(bare_cloud.instances()), coordinator.nodes()) == (3, ids(bare_cloud.running()))


@only("gcp")
def test_a_zone_that_is_down_elsewhere_stops_no_launch_and_hides_no_machine(bare_cloud, monkeypatch):
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda seconds: None)
    coordinator = Coordinator(bare_cloud, min_workers=2)
    bare_cloud.zones_down, bare_cloud.capacity[bare_cloud.zones[0]] = {"asia-east1-a"}, 1
    coordinator.run(20)
    assert (len(coordinator.nodes()), coordinator.nodes()) == (2, ids(bare_cloud.running()))
    bare_cloud.zones_down.add(bare_cloud.zones[1])
    with pytest.raises(ProviderError, match="unavailable"):
        coordinator.provider.machines()


def test_failed_listings_never_add_up(bare_cloud):
    coordinator = Coordinator(bare_cloud, min_workers=1)
    for _ in range(10):
        bare_cloud.denied = {bare_cloud.list_call}
        coordinator.run(6)
        bare_cloud.denied = set()
        coordinator.run(10)
    assert (len(bare_cloud.instances()), coordinator.engine.view.listing_error) == (1, None)


def test_a_machine_that_disappears_is_replaced(bare_cloud):
    coordinator = Coordinator(bare_cloud, min_workers=2)
    coordinator.run(7)
    bare_cloud.destroy(bare_cloud.running()[0].id)
    coordinator.run(20)
    assert (len(bare_cloud.instances()), coordinator.nodes()) == (2, ids(bare_cloud.running()))
    assert coordinator.engine.view.bars == {}


@only("gcp")
def test_a_preempted_machine_that_is_listed_without_its_network_is_replaced(bare_cloud):
    coordinator = Coordinator(bare_cloud, min_workers=1, spot=True)
    coordinator.run(7)
    (doomed,) = bare_cloud.running()
    del bare_cloud.vms[doomed.id]["networkInterfaces"]
    bare_cloud.give_notice(doomed.id, "TERMINATED")
    coordinator.run(20)
    (successor,) = bare_cloud.instances()
    assert (successor.id != doomed.id, coordinator.engine.view.bars) == (True, {})


@only("aws")
def test_a_listing_reads_no_instance_that_ended_earlier_and_asks_again_only_for_what_is_missing(bare_cloud):
    provider = Coordinator(bare_cloud, provider={"cache_stopped_nodes": False}).provider
    old, lost, running = (provider.launch(LaunchRequest(token, WORKER, 1)).machines[0] for token in "abc")
    provider.release([old, lost], "discard")

    def listed(*expected):
        bare_cloud.calls.clear()
        phases = {machine.id: machine.phase for machine in provider.current_machines(Expected(*expected))}
        return phases, bare_cloud.calls["DescribeInstances"]

    assert listed(frozenset({running.id}), {"c": 1}) == ({running.id: "up"}, 1)
    unlisted = {f"i-{number:017x}" for number in range(200)}
    assert listed(frozenset({lost.id, *unlisted})) == ({running.id: "up", lost.id: "gone"}, 3)
    assert listed(frozenset(), {"b": 1, "c": 2}) == ({running.id: "up", lost.id: "gone"}, 2)


@only("aws", "gcp", "tpu")  # Azure lists no notice.
def test_a_spot_machine_is_replaced_on_notice_and_never_kept(bare_cloud):
    coordinator = Coordinator(
        bare_cloud, min_workers=1, max_workers=1, spot=True, provider={"cache_stopped_nodes": True}
    )
    coordinator.run(7)
    (doomed,) = bare_cloud.running()
    bare_cloud.give_notice(doomed.id)
    taken_at = bare_cloud.noticed[doomed.id].timestamp() + 120 if bare_cloud.kind == "aws" else 0
    assert [(m.is_preempted, m.taken_at) for m in coordinator.provider.machines()] == [(True, taken_at)]
    coordinator.run(7)
    (successor,) = bare_cloud.instances()
    assert (successor.id != doomed.id, coordinator.engine.view.bars) == (True, {})


def test_instances_that_nobody_owns_are_adopted_up_to_the_limit_and_collected_beyond_it(bare_cloud):
    coordinator = Coordinator(
        bare_cloud, min_workers=2, max_workers=2, provider={"cache_stopped_nodes": False}
    )
    strays = coordinator.provider.launch(LaunchRequest("lost", WORKER, 3)).machines
    coordinator.run(20)
    assert len(coordinator.nodes()) == 2
    assert coordinator.nodes() == ids(bare_cloud.instances()) < ids(strays)


@only("aws", "gcp", "azure")
def test_a_stopped_machine_is_used_again_unless_its_node_config_has_changed(bare_cloud):
    caching = {"min_workers": 2, "provider": {"cache_stopped_nodes": True}}
    first = Coordinator(bare_cloud, **caching)
    first.run(7)
    first.provider.release([node.machine for node in first.engine.view.workers])
    assert [vm.state for vm in bare_cloud.instances()] == ["stopped"] * 2

    second = Coordinator(bare_cloud, **caching | {"min_workers": 3})
    second.run(20)
    assert first.nodes() < second.nodes() == ids(bare_cloud.instances()) == ids(bare_cloud.running())
    second.provider.release([node.machine for node in second.engine.view.workers])

    changed = Coordinator(bare_cloud, **caching, worker=bare_cloud.node_config(size=1))
    changed.run(7)
    assert (len(changed.nodes()), changed.nodes() & second.nodes()) == (2, set())


def test_one_machine_that_is_already_gone_keeps_no_other_running(bare_cloud):
    provider = Coordinator(bare_cloud, provider={"cache_stopped_nodes": False}).provider
    machines = provider.launch(LaunchRequest("a", WORKER, 4)).machines
    provider.release([*machines[:2], replace(machines[0], id="i-0123456789abcdef0"), *machines[2:]])
    assert bare_cloud.instances() == []


@only("gcp", "tpu")
def test_a_delete_that_never_finishes_delays_no_launch(bare_cloud):
    coordinator = Coordinator(bare_cloud, min_workers=1, max_workers=1)
    coordinator.run(7)
    bare_cloud.deletes_hang = True
    (old,) = coordinator.nodes()
    coordinator.engine.shed(Coordinator(bare_cloud).deployment, coordinator.now)
    coordinator.engine.shed(coordinator.deployment, coordinator.now)
    coordinator.run(1)
    assert Counter(vm.state for vm in bare_cloud.instances()) == {"stopping": 1, "running": 1}
    coordinator.run(200)
    assert (old in coordinator.nodes(), len(bare_cloud.instances())) == (False, 2)


@pytest.mark.parametrize(  # The emulated EC2 puts five launches on a page, whatever their size.
    ("kind", "count"),
    [
        ("gcp", 1200),
        ("tpu", 48),
        ("azure", 60),
        ("aws", 60),
        pytest.param("aws", 1200, marks=pytest.mark.slow),
    ],
)
def test_every_page_of_instances_is_listed(bare_cloud, count):
    provider = Coordinator(bare_cloud, provider={"cache_stopped_nodes": False}).provider
    made = [m for n in range(6) for m in provider.launch(LaunchRequest(f"t{n}", WORKER, count // 6)).machines]
    bare_cloud.calls.clear()
    assert sorted(machine.id for machine in provider.machines()) == sorted(ids(made))
    assert (len(ids(made)), bare_cloud.calls[bare_cloud.list_call] > 1) == (count, True)


@only("aws", "gcp")
def test_300_nodes_under_latency_and_a_rate_limit_take_a_handful_of_calls(bare_cloud):
    coordinator = Coordinator(bare_cloud, min_workers=300)
    bare_cloud.latency = 0.2
    bare_cloud.throttled[bare_cloud.bulk_call] = 1
    coordinator.run(4)
    assert (len(coordinator.nodes()), bare_cloud.calls.total() < 10) == (300, True)


def test_a_google_call_that_fails_without_a_message_is_named_by_its_kind():
    with pytest.raises(ProviderError, match=r"list: TimeoutError$"), _sorted_errors("list"):
        raise TimeoutError

"""TPU slices, with the real engine and Google's client. test_cloud_faults.py has what holds everywhere."""

from dataclasses import replace

import pytest

from orchestrator.jobs.watchdog import word_for
from orchestrator.model.machines import LaunchRequest, ProviderError, Refusal
from orchestrator.providers.gcp.tpu import launching
from orchestrator.providers.gcp.tpu.listing import CREATE_SECONDS
from orchestrator.providers.registry import connect, plugin_called
from orchestrator.remote.session import Session
from tests.clouds.files import HEAD, WORKER, cluster_file, on_head, resolved
from tests.clouds.tpu import CHIP_HOUR
from tests.contract.coordinator import Coordinator, ids
from tests.reading import read

QUEUED = {"queuedResource": True}


@pytest.fixture
def kind():
    return "tpu"


@pytest.fixture
def tpu(bare_cloud, monkeypatch):
    monkeypatch.setattr(launching, "WAIT_SECONDS", 0)
    return bare_cloud


def launched(tpu, token="a", **keys):
    provider = resolved(cluster_file(tpu, **keys))
    reply = provider.launch(LaunchRequest(token, WORKER, 1))
    return provider, reply.error or reply.machines[0]


def zones(tpu):
    return [each.zone for each in tpu.instances()]


def test_a_slice_is_one_machine_whose_hosts_and_labels_are_known_before_it_exists(tpu):
    provider, machine = launched(tpu)
    layout = provider.spec.node_types[WORKER].layout
    assert (layout.hosts, dict(layout.first_only)) == (4, {"TPU-v6e-16-head": 1})
    assert dict(layout.labels) == {
        "ray.io/accelerator-type": "TPU-V6E",
        "ray.io/tpu-pod-type": "v6e-16",
        "ray.io/tpu-topology": "4x4",
    }
    addresses = [each["ipAddress"] for each in tpu.slices[machine.id]["networkEndpoints"]]
    assert ([host.ip for host in machine.hosts], provider.machines()) == (addresses, [machine])
    assert "cannot-power-off" in word_for(Session.here(provider.spec, machine.hosts[3]))


def test_only_the_first_network_of_each_host_is_used(tpu):
    networks = [{"subnetwork": "default"}, {"subnetwork": "second"}, {"subnetwork": "third"}]
    _, machine = launched(tpu, worker={"networkConfigs": networks})
    assert [host.ip[:7] for host in machine.hosts] == ["172.31."] * 4


def test_a_body_is_completed_as_ray_does_and_goes_to_the_version_that_knows_its_keys(tpu):
    account = {"email": "own@example.com", "scopes": ["all"]}
    by_topology = {"acceleratorType": None, "acceleratorConfig": {"type": "V4", "topology": "2x2x2"}}
    more = {"serviceAccounts": [account], "metadata": {"block-project-ssh-keys": True}}
    _, machine = launched(tpu, worker=by_topology | more)
    node = tpu.slices[machine.id]
    assert (len(machine.hosts), node["serviceAccount"]) == (2, {"email": account["email"], "scope": ["all"]})
    assert (node["networkConfig"]["enableExternalIps"], node["metadata"]["ssh-keys"][:11]) == (
        True,
        "ubuntu:ssh-",
    )
    launched(tpu, "b", worker={"bootDiskConfig": {"diskSizeGb": 200}})
    launched(tpu, "c", worker={"dataDisks": [{"sourceDisk": "data", "workerIds": ["0"]}]})
    assert tpu.versions == ["v2", "v2alpha1", "v2alpha1"]


@pytest.mark.parametrize("fails_late", [False, True])
def test_a_repeat_of_a_slow_create_waits_for_the_same_slice_and_makes_none_once_that_has_gone(
    tpu, fails_late
):
    tpu.is_slow, tpu.repeat_fails_late = True, fails_late
    provider, request = resolved(cluster_file(tpu)), LaunchRequest("a", WORKER, 1)
    assert [provider.launch(request).error.is_awaited for _ in range(2)] == [True, True]
    tpu.finish_creating()
    (machine,) = provider.launch(request).machines
    provider.release([machine])
    assert (provider.launch(replace(request, attempt=1)).machines, tpu.instances()) == ((), [])


@pytest.mark.parametrize("shows_first_host", [False, True])
def test_a_slice_that_fails_for_capacity_after_minutes_is_made_in_the_next_zone(tpu, shows_first_host):
    coordinator = Coordinator(tpu, min_workers=1)
    tpu.is_slow, tpu.shows_first_host_early, tpu.capacity[tpu.zones[0]] = True, shows_first_host, 0
    coordinator.run(400)
    (node,) = coordinator.engine.view.workers
    assert (node.state.value, node.reason) == ("booting", f"Google is creating it in {tpu.zones[0]}")
    tpu.is_slow = False
    tpu.finish_creating()
    coordinator.run(40)
    assert (zones(tpu), tpu.calls[tpu.create_call], coordinator.engine.view.bars) == ([tpu.zones[1]], 2, {})
    assert len(coordinator.engine.view.workers) == 4


@pytest.mark.parametrize("trouble", ["zones_without_quota", "closed_zones", "not_sold"])
def test_what_holds_for_one_zone_leads_to_the_next(tpu, trouble):
    getattr(tpu, trouble).add((tpu.zones[0], "v6e-16") if trouble == "not_sold" else tpu.zones[0])
    coordinator = Coordinator(tpu, min_workers=1)
    coordinator.run(10)
    assert (zones(tpu), coordinator.engine.view.bars) == ([tpu.zones[1]], {})


def test_capacity_quota_and_throttling_are_told_apart(tpu):
    one_zone = {"provider": {"availability_zone": tpu.zones[0]}}
    tpu.throttled[tpu.create_call], tpu.capacity["v6e-16"] = 1, 0
    refusals = [launched(tpu, token, **one_zone)[1].refusal for token in "ab"]
    tpu.zones_without_quota.add(tpu.zones[0])
    refusals.append(launched(tpu, "c", **one_zone)[1].refusal)
    assert refusals == [Refusal.RETRY, Refusal.ELSEWHERE, Refusal.QUOTA]


@pytest.mark.parametrize("state", ["PREEMPTED", "TERMINATED", "STOPPED", "UNKNOWN"])
@pytest.mark.parametrize("is_watching", [True, False])
def test_a_slice_that_has_ended_is_deleted_and_replaced_even_where_stopped_machines_are_kept(
    tpu, state, is_watching
):
    coordinator = Coordinator(tpu, min_workers=1, provider={"cache_stopped_nodes": True})
    coordinator.run(7)
    (old,) = tpu.slices
    tpu.give_notice(old, state)
    if not is_watching:
        coordinator.restart()
    coordinator.run(60)
    (new,) = tpu.slices
    assert (new != old, {node.machine.id for node in coordinator.engine.view.workers}) == (True, {new})


def test_a_slice_that_is_still_being_made_is_deleted_once_google_allows_it(tpu):
    tpu.is_slow = True
    provider, _ = launched(tpu)
    (machine,) = provider.machines()
    assert provider.release([machine])[machine.id].error.refusal is Refusal.RETRY
    tpu.finish_creating()
    assert (provider.release([machine])[machine.id].error, tpu.instances()) == (None, [])


@pytest.mark.parametrize("spot", [False, True])
def test_a_queued_slice_waits_comes_and_goes_with_its_request(tpu, spot):
    coordinator = Coordinator(tpu, min_workers=1, spot=spot, worker=QUEUED)
    tpu.lost["tpu.queuedResources.create"] = 1
    coordinator.run(400)
    (node,), (request,) = coordinator.engine.view.workers, tpu.requests.values()
    assert (node.reason, node.machine.is_spot) == (f"it is in Google's queue in {tpu.zones[0]}", spot)
    assert request["queueingPolicy"] == {"validUntilDuration": "3600s"}
    tpu.serve_queue()
    coordinator.run(7)
    assert len(coordinator.engine.view.workers) == 4
    tpu.give_notice(node.id)
    coordinator.run(20)
    assert (len(tpu.requests), node.id in tpu.requests, coordinator.engine.view.bars) == (1, False, {})
    tpu.serve_queue()
    coordinator.provider.release(coordinator.provider.machines())
    assert (tpu.requests, tpu.slices) == ({}, {})


def test_a_request_that_expires_is_deleted_and_the_next_zone_is_asked(tpu):
    policy = {"queueingPolicy": {"validUntilDuration": "600s"}}
    coordinator = Coordinator(tpu, min_workers=1, worker={"queuedResource": policy})
    coordinator.run(7)
    tpu.expire_queue()
    coordinator.run(10)
    assert (tpu.requests, "was not fulfilled" in coordinator.engine.view.bars[WORKER].reason) == ({}, True)
    coordinator.run(40)
    (request,) = tpu.requests.values()
    assert (tpu.zones[1] in request["name"], request["queueingPolicy"]) == (True, policy["queueingPolicy"])


def test_every_zone_has_its_turn_in_the_queue_however_long_each_wait_is(tpu):
    tpu.zones = (*tpu.zones, f"{tpu.zones[0][:-1]}f")
    section = {"availability_zone": ",".join(tpu.zones)}
    coordinator, asked = Coordinator(tpu, min_workers=2, worker=QUEUED, provider=section), []
    for _ in range(5):
        coordinator.now += 3600
        coordinator.run(20)
        asked.append({each["name"].split("/")[3] for each in tpu.requests.values()})
        coordinator.now += 1000
        tpu.expire_queue()
        coordinator.run(10)
    assert asked == [{zone} for zone in (tpu.zones * 2)[:5]]


@pytest.mark.parametrize(
    ("policy", "seconds"),
    [({}, 3600), ({"validUntilDuration": "60s"}, 60), ({"validAfterDuration": "7200s"}, 7200 + 3600)],
)
def test_a_request_gets_an_hour_from_when_it_may_be_served_unless_it_names_an_end(tpu, policy, seconds):
    _, machine = launched(tpu, worker={"queuedResource": {"queueingPolicy": policy} if policy else {}})
    (request,) = tpu.requests.values()
    assert machine.due_at - machine.created_at == pytest.approx(seconds + CREATE_SECONDS)
    assert request["queueingPolicy"] == (policy or {"validUntilDuration": "3600s"})


def test_a_type_that_may_have_no_slices_needs_no_role(tpu, monkeypatch):
    file = cluster_file(tpu)
    types = file["available_node_types"]
    types |= {"parked": types[WORKER] | {"max_workers": 0}, WORKER: {"node_config": tpu.node_config()}}
    assert (on_head(tpu, resolved(file), monkeypatch).machines() != [], tpu.calls[tpu.list_call]) == (True, 0)


def test_slices_are_found_after_the_file_has_dropped_their_type_and_after_the_head_has_gone(tpu, monkeypatch):
    plain = cluster_file(tpu)
    plain["available_node_types"][WORKER]["node_config"] = tpu.node_config()
    (head,) = resolved(plain).launch(LaunchRequest("head", HEAD, 1, is_head=True)).machines
    assert tpu.calls[tpu.list_call] == 0
    tpu.capacity[tpu.zones[0]] = 0
    with monkeypatch.context() as own:  # The head has only the roles that `up` has granted.
        client = on_head(tpu, resolved(cluster_file(tpu)), own)
        made = client.launch(LaunchRequest("a", WORKER, 1, tried=tpu.zones[:1])).machines
    assert ids(connect(read(**plain).spec).machines()) == {head.id, *ids(made)}
    tpu.destroy(head.id)
    tpu.closed_zones.add("asia-east1-a")
    (sighting,) = plugin_called("gcp").discover(["lab-project"], pytest.fail)
    assert connect(read(**sighting.config).spec).machines()[0].id == made[0].id


@pytest.mark.parametrize(
    ("accelerator", "spot", "hourly"),
    [("v6e-16", False, 16 * CHIP_HOUR), ("v6e-16", True, 8.64), ("v4-16", True, 7.728), ("v2-8", False, 4.5)],
)
def test_a_price_is_for_the_whole_slice(tpu, accelerator, spot, hourly):
    client = connect(read(**cluster_file(tpu, spot=spot, worker={"acceleratorType": accelerator})).spec)
    assert client.prices([WORKER]).found[WORKER].hourly == pytest.approx(hourly)


def test_check_and_plan_speak_of_slices_and_create_nothing(tpu):
    def checked(**worker):
        checks = connect(read(**cluster_file(tpu, 1, worker=worker)).spec).check()
        return {
            (each.topic, each.result): f"{each.detail}; {each.fix}"
            for each in checks
            if each.subject == WORKER
        }

    assert "v6e-16 is offered in" in checked()["type", "ok"]
    assert {result for _, result in checked()} == {"ok"}
    assert "v5p-64 is not offered" in checked(acceleratorType="v5p-64")["type", "failed"]
    assert "does not list the runtime" in checked(runtimeVersion="other")["image", "warning"]
    assert connect(read(**cluster_file(tpu)).spec).outline().machine_types[WORKER] == "v6e-16, of 4 hosts"
    tpu.disabled_apis.add("tpu")
    assert "gcloud services enable tpu.googleapis.com" in checked()["type", "failed"]
    assert (tpu.instances(), tpu.accounts) == ([], set())


def test_an_api_that_is_off_for_these_credentials_is_never_taken_for_no_slices(tpu):
    provider, _ = launched(tpu)
    tpu.disabled_apis.add("tpu")
    with pytest.raises(ProviderError, match="gcloud services enable"):
        provider.machines()


def test_a_zone_without_tpus_holds_up_no_listing_while_the_heads_roles_are_new(tpu, monkeypatch):
    tpu.closed_zones.add(tpu.zones[1])
    assert len(on_head(tpu, resolved(cluster_file(tpu)), monkeypatch).machines()) == 1

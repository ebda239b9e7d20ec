"""Azure, with the real engine and Microsoft's SDK. test_cloud_faults.py has what holds everywhere."""

import json
import sys
import time
from dataclasses import replace
from importlib import metadata

import pytest

from orchestrator.config.diagnostics import Severity
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import LaunchRequest, ProviderError, Refusal
from orchestrator.providers.azure import provider as azure_provider
from orchestrator.providers.azure.api import Api, error_in
from orchestrator.providers.key_files import ensure_key, public_key
from orchestrator.providers.registry import connect, plugin_called
from tests.clouds.azure import GROUP
from tests.clouds.azure_subscription import SPOT_SHARE, SUBSCRIPTION
from tests.clouds.files import HEAD, WORKER, cluster_file, resolved
from tests.contract.coordinator import Coordinator, ids
from tests.contract.test_teardown import User
from tests.reading import read, said

NO_CACHE = {"cache_stopped_nodes": False}
THE_HEAD = LaunchRequest("head", HEAD, 1, is_head=True)


@pytest.fixture
def kind():
    return "azure"


@pytest.fixture
def azure(bare_cloud, monkeypatch):
    monkeypatch.setattr(azure_provider, "WAIT_SECONDS", 0)
    return bare_cloud


def with_parameters(azure, spot=False, **parameters):
    return {"azure_arm_parameters": azure.node_config(spot=spot)["azure_arm_parameters"] | parameters}


def client_of(azure, *arguments, **keys):
    return connect(read(**cluster_file(azure, *arguments, **keys)).spec)


def launch(client, count=1, token="a"):
    reply = client.launch(LaunchRequest(token, WORKER, count, tried=("stopped machines",)))
    return reply.error or reply.machines


def test_the_first_up_makes_what_ray_would_the_second_nothing_and_the_last_down_removes_it(
    azure, monkeypatch
):
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda seconds: None)
    azure.principal_lag = 2
    client = resolved(cluster_file(azure, cluster_name="lab", provider={"unique_id": "ab12"}))
    names = {each["name"] for each in azure.things.values()}
    assert {GROUP, *(f"ray-lab-ab12-{ending}" for ending in ("msi", "nsg", "vnet"))} < names
    assert client.spec.node_types[WORKER].detected == {"CPU": 2, "memory": int(8 * 2**30 * 0.7)}
    azure.calls.clear()
    resolved(cluster_file(azure, cluster_name="lab", provider={"unique_id": "ab12"}))
    assert [name for name in azure.calls if name.endswith(("put", "delete"))] == []
    client.clean_up()
    assert [each["name"] for each in azure.things.values()] == [GROUP]


def test_the_head_waits_for_its_new_role_and_then_does_all_within_its_group(azure, monkeypatch, tmp_path):
    launcher = resolved(cluster_file(azure, provider=NO_CACHE))
    (head,) = launcher.launch(THE_HEAD).machines
    monkeypatch.setenv("IDENTITY_HEADER", head.id)
    client, azure.roles_lag = connect(launcher.spec, HeadFiles(tmp_path), head), 1
    with pytest.raises(ProviderError, match="takes up to 10 minutes") as raised:
        client.machines()
    client.release(launch(client, 2))
    assert (raised.value.is_awaited, ids(azure.instances()), len(azure.parts())) == (True, {head.id}, 3)


@pytest.mark.parametrize(
    ("of_provider", "own", "asked"),
    [
        (None, {}, ["1", "2"]),
        ("2", {}, ["2"]),
        (2, {"availability_zone": "2, 1"}, ["2", "1"]),
        ("none", {"availability_zone": "auto"}, ["1", "2"]),
        ("1", {"availability_zone": "None"}, [""]),
        ("1", {"availability_zone": None}, [""]),
        (None, {"zones": ["None"]}, [""]),
        (None, {"vmSize": "Standard_A1_v2"}, [""]),
    ],
)
def test_zones_are_tried_as_the_file_says(azure, of_provider, own, asked):
    keys = {
        "provider": NO_CACHE | {"availability_zone": of_provider},
        "worker": with_parameters(azure, **own),
    }
    client, request = resolved(cluster_file(azure, **keys)), LaunchRequest("a", WORKER, 1)
    while (reply := client.launch(request)).has_more:
        request = request.in_next_place(f"{request.token}+", reply.place, 1)
    assert [each.zone for each in azure.instances()] == asked


def test_rays_parameters_reach_the_vm(azure):
    own = with_parameters(
        azure, spot=True, osDiskSize=99, billingProfile={"maxPrice": 0.5}, imageId="/subscriptions/i"
    )
    inside = {"use_internal_ips": True, "use_external_head_ip": True}
    client = resolved(cluster_file(azure, provider=inside | NO_CACHE, worker=own | {"tags": {"team": 7}}))
    (worker,), (head,) = launch(client), client.launch(THE_HEAD).machines
    vm = azure.vm(worker.id)
    properties, storage = vm["properties"], vm["properties"]["storageProfile"]
    assert (properties["evictionPolicy"], properties["billingProfile"]) == ("Delete", {"maxPrice": 0.5})
    assert (storage["osDisk"]["diskSizeGB"], storage["imageReference"]) == (99, {"id": "/subscriptions/i"})
    assert (vm["tags"]["team"], worker.is_spot, worker.public_ip, bool(head.public_ip)) == (
        "7",
        True,
        None,
        True,
    )


@pytest.mark.parametrize(("stays", "cascades"), [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize("is_slow", [False, True])
def test_a_failed_launch_leaves_no_part_and_leads_to_the_next_zone(azure, stays, cascades, is_slow):
    coordinator = Coordinator(azure, min_workers=2, provider=NO_CACHE)
    azure.failed_vms_stay, azure.cascades, azure.is_slow = stays, cascades, is_slow
    azure.capacity["1"] = 1
    coordinator.run(20)
    azure.is_slow = False
    azure.finish()
    coordinator.run(60)
    assert sorted(each.zone for each in azure.instances()) == ["1", "2"]
    assert (coordinator.nodes(), len(azure.parts())) == (ids(azure.running()), 6)
    assert coordinator.engine.view.bars == {}


@pytest.mark.parametrize(("policy", "cascades"), [("Delete", True), ("Delete", False), ("Deallocate", True)])
def test_an_evicted_machine_is_replaced_and_leaves_no_part(azure, policy, cascades):
    coordinator = Coordinator(
        azure, min_workers=1, worker=with_parameters(azure, True, evictionPolicy=policy)
    )
    coordinator.run(7)
    (old,), azure.cascades, azure.reserves_nics = azure.running(), cascades, 1
    azure.give_notice(old.id)
    coordinator.run(40)
    (new,) = azure.instances()
    assert [name.startswith(new.id) for name in azure.parts()] == [True] * 3
    assert (new.id != old.id, coordinator.engine.view.bars) == (True, {})


@pytest.mark.parametrize("heeds", [True, False])
def test_a_repeat_while_it_is_being_made_makes_no_other(azure, heeds):
    client, azure.is_slow, azure.heeds_if_none_match = resolved(cluster_file(azure)), True, heeds
    assert launch(client).is_awaited
    launch(client)
    azure.finish()
    assert (len(launch(client)), len(azure.instances()), len(azure.parts())) == (1, 1, 3)


def test_the_parts_of_a_vm_that_ray_made_go_with_it_and_nothing_else_does(azure):
    client, other = (
        resolved(cluster_file(azure, cluster_name=name, provider=NO_CACHE)) for name in ("a.b", "a-b")
    )
    (ours,), (theirs,) = launch(client), launch(other)
    azure.cascades = False
    azure.destroy(theirs.id)
    azure.make_as_ray_would(ours.id)
    for _ in range(2):
        client.release(client.machines())
    assert (client.machines(), [name.startswith(theirs.id) for name in azure.parts()]) == ([], [True] * 3)


def test_after_a_takeover_an_eviction_leaves_no_part_of_rays_either(azure):
    (machine,) = launch(resolved(cluster_file(azure, spot=True)))
    azure.make_as_ray_would(machine.id)
    client = resolved(cluster_file(azure, spot=True))
    azure.give_notice(machine.id)
    assert len(azure.parts()) == 3
    client.release(client.machines())
    assert azure.parts() == []


def test_worker_nodes_admit_the_heads_key_after_a_teammates_up(azure, tmp_path, monkeypatch):
    def up_with(name):
        ensure_key(tmp_path / name)
        user = User(cluster_file(azure, auth={"ssh_user": "ubuntu", "ssh_private_key": str(tmp_path / name)}))
        (head,) = user.up()
        return user.bill.client.for_head(head), head

    up_with("first")
    spec, head = up_with("second")
    monkeypatch.setenv("IDENTITY_HEADER", head.id)
    (worker,) = launch(connect(spec, HeadFiles(tmp_path), head))
    assert azure.keys_of(worker.id) == [public_key(tmp_path / name).strip() for name in ("second", "first")]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"unique_id": "zz11"}, "the cluster is in ray-.*-subnet, not in ray-.*-zz11-subnet"),
        ({"resource_group": GROUP.lower()}, "the cluster is in ray-.*-subnet, not in"),
        ({"location": "eastus"}, "the cluster is in westus2"),
        ({"msi_name": "own", "msi_resource_group": GROUP}, "it lacks the identity own"),
    ],
)
def test_a_file_that_would_part_the_head_from_its_network_or_identity_is_refused(azure, change, words):
    User(cluster_file(azure)).up()
    before = set(azure.things)
    with pytest.raises(ProviderError, match=f"{words}.*put back"):
        client_of(azure, provider=change).resolve()
    assert set(azure.things) == before


def test_up_starts_a_head_that_was_shut_down_from_within(azure):
    (head,) = User(cluster_file(azure)).up()
    azure.shut_down(head.id)
    for _ in range(2):
        User(cluster_file(azure)).up()
    assert (ids(azure.running()), azure.calls["virtualMachines.start"]) == ({head.id}, 1)


def test_parts_are_not_taken_from_a_vm_that_the_listing_only_lacks(azure):
    client = resolved(cluster_file(azure))
    (machine,) = launch(client)
    azure.late_listings = 5
    azure.hide(machine.id)
    assert client.machines() == []
    for part in (*azure.all_of("disks"), *azure.all_of("networkInterfaces")):  # As before they are attached.
        part.pop("managedBy", None) or part["properties"].pop("virtualMachine")
    client.release(client.machines())
    assert len(azure.parts()) == 3


def test_a_listing_costs_a_call_for_each_page_of_four_lists_whatever_state_the_machines_are_in(azure):
    client = resolved(cluster_file(azure))
    machines = launch(client, 30)
    client.release(machines[:10])
    azure.is_slow = True
    client.release(machines[10:20])
    azure.calls.clear()
    phases = {machine.id: machine.phase for machine in client.machines()}
    assert [phases[each.id] for each in machines] == ["stopped"] * 10 + ["stopping"] * 10 + ["up"] * 10
    assert list(azure.calls.values()) == [2] * 4


def test_a_head_that_fails_slowly_in_one_zone_is_made_in_the_next(azure):
    user, azure.is_slow, azure.capacity["1"] = User(cluster_file(azure, provider=NO_CACHE)), True, 0
    azure.hooks[azure.list_call].append(lambda: user.waited > 100 and azure.finish())
    (head,) = user.up()
    assert (head.zone, ids(azure.instances()), len(azure.parts())) == ("westus2-2", {head.id}, 3)


def test_a_stopped_head_that_cannot_start_keeps_its_disk(azure):
    client = resolved(cluster_file(azure, provider={"availability_zone": "1"}))
    (head,) = client.launch(replace(THE_HEAD, tried=("stopped machines",))).machines
    client.release([head])
    azure.capacity["1"] = 0
    assert "cannot be started" in str(client.launch(replace(THE_HEAD, token="again")).error)
    assert client.release(client.machines())[head.id].is_kept
    azure.capacity.clear()
    assert ids(client.launch(replace(THE_HEAD, token="third")).machines) == ids(azure.running()) == {head.id}


@pytest.mark.parametrize(
    ("status", "error", "refusal"),
    [
        (
            409,
            {"code": "OperationNotAllowed", "message": "exceeding approved LowPriorityCores quota"},
            "QUOTA",
        ),
        (409, {"code": "OperationNotAllowed", "message": "The disk cannot shrink."}, "FATAL"),
        (200, {"code": "DeploymentFailed", "details": [{"code": "PublicIPCountLimitReached"}]}, "QUOTA"),
        (200, {"code": "OverconstrainedZonalAllocationRequest"}, "ELSEWHERE"),
        (409, {"code": "SkuNotAvailable"}, "ELSEWHERE"),
        (429, {"code": "OperationNotAllowed", "message": "Too many requests for this quota."}, "RETRY"),
        (409, {"code": "AnotherOperationInProgress"}, "RETRY"),
        (503, {}, "RETRY"),
        (403, {"code": "RequestDisallowedByPolicy"}, "FATAL"),
    ],
)
def test_errors_are_sorted_by_what_to_do(status, error, refusal):
    assert error_in(error, status).refusal is Refusal[refusal]


def test_another_subscription_is_an_error_and_not_an_empty_one(azure):
    with pytest.raises(ProviderError, match="SubscriptionNotFound"):
        client_of(azure, provider={"subscription_id": "other"}).machines()
    with pytest.raises(ProviderError, match="a link to another server"):
        Api(SUBSCRIPTION).call("GET", f"https://127.0.0.1/subscriptions/{SUBSCRIPTION}")


def test_the_login_and_the_subscription_of_the_az_command_are_used(azure, monkeypatch, tmp_path):
    monkeypatch.setenv("IDENTITY_HEADER", "nobody")
    with pytest.raises(ProviderError, match=r"no Azure credentials work .*run `az login`"):
        client_of(azure).machines()
    token = json.dumps({"accessToken": "launcher", "expires_on": int(time.time()) + 3600})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho '{token}'\n")
    (tmp_path / "az").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / ".azure").mkdir()
    profile = {"subscriptions": [{"id": "other"}, {"id": SUBSCRIPTION, "isDefault": True}]}
    (tmp_path / ".azure/azureProfile.json").write_text(json.dumps(profile), encoding="utf-8-sig")
    client = client_of(azure, provider={"subscription_id": None})
    assert (client.machines(), client.account()) == ([], SUBSCRIPTION)


def test_prices_are_those_for_linux(azure):
    found = client_of(azure, spot=True).prices([HEAD, WORKER]).found
    assert (found[HEAD].hourly, found[WORKER].hourly) == (0.096, 0.096 * SPOT_SHARE)
    unknown = client_of(azure, worker=with_parameters(azure, vmSize="Other")).prices([WORKER]).why_unknown
    assert "no price for Other in westus2" in unknown[WORKER]


def failures(client):
    return [f"{each.topic}: {each.detail}" for each in client.check() if each.result != "ok"]


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"vmSize": "Standard_Z1"}, "type: Standard_Z1 is not offered to this subscription in westus2"),
        ({"availability_zone": "3"}, "type: Standard_D2s_v3 is not offered in zone 3 of westus2"),
        (
            {"imageSku": "old"},
            "image: the image Canonical:ubuntu-24_04-lts:old:latest is retired, or does not exist",
        ),
    ],
)
def test_check_and_up_name_the_same_fault_before_anything_is_made(azure, parameters, words):
    client = client_of(azure, 1, worker=with_parameters(azure, **parameters))
    assert failures(client) == [words]
    with pytest.raises(ProviderError, match=words.partition(": ")[2]):
        client.resolve()
    assert azure.things == {}


def test_check_knows_quotas_and_roles_and_plan_what_would_be_made(azure):
    assert failures(client_of(azure, 2)) == []
    azure.limits["standardDSv3Family"] = 4
    azure.launcher_may = [
        "Microsoft.Compute/*",
        "Microsoft.Network/*",
        "Microsoft.Resources/*",
        "Microsoft.M*",
        "*/read",
    ]
    client = client_of(azure, 2)
    assert failures(client) == [
        "permission: it lacks Microsoft.Authorization/roleAssignments/write",
        "quota: 4 of 4 are left for this cluster, whose minimum takes 6",
    ]
    outline = client.outline()
    assert (outline.open_ports, outline.machine_types[WORKER]) == (
        ["tcp 22 from anywhere"],
        "Standard_D2s_v3",
    )
    assert azure.things == {}
    with pytest.raises(ProviderError, match="ask an Owner for an identity"):
        client.resolve()
    given = {"msi_name": azure.all_of("userAssignedIdentities")[0]["name"], "msi_resource_group": GROUP}
    (warning,) = resolved(cluster_file(azure, provider=given)).warnings
    assert "has that role" in warning
    assert client.outline().open_ports == ["tcp 22 from anywhere"]


def test_a_cluster_is_discovered_and_reached_from_its_tags_alone(azure, monkeypatch):
    client = resolved(cluster_file(azure, provider=NO_CACHE))
    made = (*client.launch(THE_HEAD).machines, *launch(client))
    monkeypatch.setenv("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION)
    assert plugin_called("azure").discover(["eastus"], pytest.fail) == []
    (sighting,) = plugin_called("azure").discover([], pytest.fail)
    found = connect(read(**sighting.config).spec)
    assert (ids(found.machines()), found.for_head(made[0]).auth) == (ids(made), client.spec.auth)


def test_rays_own_defaults_are_a_valid_file():
    path = metadata.distribution("ray").locate_file("ray/autoscaler/azure/defaults.yaml")
    assert read(path.read_bytes()).for_launch().provider.type == "azure"


def test_without_the_sdk_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    with pytest.raises(ProviderError, match=r"pip install 'rayfleet\[azure\]'"):
        connect(read(provider={"type": "azure", "location": "westus2"}).for_launch())


@pytest.mark.parametrize(
    ("provider", "config", "severity", "words"),
    [
        ({"location": None}, None, Severity.BLOCKER, "provider.location: this key is required"),
        ({"resource_group": "a/../b"}, None, Severity.BLOCKER, "Azure takes no such name"),
        ({"msi_name": "own"}, None, Severity.BLOCKER, "needs both"),
        ({}, {"InstanceType": "m5.large"}, Severity.BLOCKER, "azure_arm_parameters: this key is required"),
        ({}, {"azure_arm_parameters": {"vmSize": "S' or 1"}}, Severity.BLOCKER, "Azure takes no such name"),
        (
            {},
            {"azure_arm_parameters": {"vmSize": "S", "priorty": "Spot"}},
            Severity.WARNING,
            "mean `priority`",
        ),
    ],
)
def test_a_wrong_file_is_named(provider, config, severity, words):
    types = {"available_node_types": {HEAD: {"node_config": config}}} if config else {}
    assert words in said(
        read(provider={"type": "azure", "location": "westus2"} | provider, **types), severity
    )

"""Accounts as people have them: retired images and types, second networks, scopes, and late roles."""

import json
import re
import time
from pathlib import Path

import boto3
import pytest
import yaml

from orchestrator.model.machines import LaunchRequest, ProviderError, Refusal
from orchestrator.policy.rollout import rollout
from orchestrator.providers.cloud import STOPPED_MACHINES
from orchestrator.providers.registry import connect, plugin_called
from tests.clouds.files import HEAD, WORKER, cluster_file, on_head, resolved
from tests.clouds.google_project import DEFAULT_SCOPES, PROJECT, UBUNTU
from tests.contract.coordinator import Coordinator
from tests.contract.test_accounts import NO_CACHE, ec2, launch, on_aws, on_gcp
from tests.reading import read

DEEP_LEARNING = "projects/deeplearning-platform-release/global/images/family"
WRITES = re.compile(r"^(Create|Import|Authorize|Add|Attach|Run)|\.(set|create|insert|bulk)")


def writes(cloud):
    return [name for name in cloud.calls if WRITES.search(name)]


def with_head(config, **node_config):
    config["available_node_types"][HEAD]["node_config"] |= node_config
    return config


def image(cloud, name, **more):
    if cloud.kind == "aws":
        return {"ImageId": name}
    return {"disks": [{"boot": True, "initializeParams": {"sourceImage": name, **more}}]}


def retired_type(cloud):
    return {"InstanceType": "p2.xlarge"} if cloud.kind == "aws" else {"machineType": "a0-standard-1"}


@on_gcp
def test_the_minimal_file_and_the_starter_get_an_image_that_exists_and_a_disk_that_holds_it(bare_cloud):
    starter = yaml.safe_load(plugin_called("gcp").starter())
    starter["provider"]["project_id"] = PROJECT
    for config in ({"provider": bare_cloud.provider()}, starter):
        provider = resolved(config)
        for name in provider.spec.node_types:
            is_head = name == provider.spec.head_node_type
            reply = provider.launch(LaunchRequest(f"{name}-token", name, 1, is_head=is_head))
            assert (reply.error, len(reply.machines), provider.warnings) == (None, 1, [])


@on_gcp
def test_rays_retired_default_image_is_replaced_with_a_word_where_a_file_names_it(bare_cloud):
    provider = resolved(cluster_file(bare_cloud, worker=image(bare_cloud, f"{DEEP_LEARNING}/common-cpu")))
    assert len(launch(provider, 2)) == 2
    assert "common-cpu is retired, so common-cu129" in provider.warnings[0]


def test_an_image_that_is_gone_stops_a_first_up_before_anything_is_made_and_no_later_one(bare_cloud):
    def retire():
        bare_cloud.backend.deregister_image(name) if bare_cloud.kind == "aws" else bare_cloud.families.clear()

    name = bare_cloud.image if bare_cloud.kind == "aws" else UBUNTU
    config = with_head(cluster_file(bare_cloud, provider=NO_CACHE), **image(bare_cloud, name))
    config["available_node_types"][WORKER]["node_config"] |= image(bare_cloud, name)
    launch(resolved(config), is_head=True)
    retire()
    assert [name in warning for warning in resolved(config).warnings] == [True, True]
    bare_cloud.calls.clear()
    with pytest.raises(ProviderError, match=f"node type {HEAD}: .*{name}"):
        resolved(config | {"cluster_name": "another"})
    assert writes(bare_cloud) == []


@on_aws
def test_a_stopped_cluster_comes_back_though_its_image_is_gone(bare_cloud):
    own = {"ImageId": bare_cloud.image}
    config = with_head(cluster_file(bare_cloud, 2, worker=own), **own)
    provider, fresh = resolved(config), {"tried": (STOPPED_MACHINES,)}
    provider.launch(LaunchRequest("a", HEAD, 1, is_head=True, **fresh))
    provider.launch(LaunchRequest("b", WORKER, 2, **fresh))
    provider.release(provider.machines())
    bare_cloud.backend.deregister_image(bare_cloud.image)
    provider = resolved(config)
    assert (len(provider.warnings), len(launch(provider, is_head=True)), len(launch(provider, 2))) == (
        2,
        1,
        2,
    )


def test_a_type_that_is_not_sold_stops_only_an_up_that_needs_it(bare_cloud):
    gone = retired_type(bare_cloud)
    (name,) = gone.values()
    for config in (cluster_file(bare_cloud, 1, worker=gone), with_head(cluster_file(bare_cloud), **gone)):
        with pytest.raises(ProviderError, match=name):
            resolved(config)
    assert writes(bare_cloud) == []
    provider = resolved(cluster_file(bare_cloud, provider=NO_CACHE, worker=gone))
    (warning,) = provider.warnings
    assert (WORKER in warning, name in warning, len(launch(provider, is_head=True))) == (True, True, 1)
    assert provider.spec.node_types[HEAD].all_resources == {"CPU": 2}


def test_worker_nodes_join_the_network_of_the_head_that_runs(bare_cloud):
    if bare_cloud.kind == "aws":
        vpc = ec2().create_vpc(CidrBlock="172.30.0.0/16")["Vpc"]["VpcId"]
        made = ec2().create_subnet(VpcId=vpc, CidrBlock="172.30.0.0/24", AvailabilityZone="us-west-2b")
        place = {"SubnetId": made["Subnet"]["SubnetId"]}
        ec2().modify_subnet_attribute(MapPublicIpOnLaunch={"Value": True}, **place)
    else:
        bare_cloud.networks.insert(0, "alpha")
        place = {"networkInterfaces": [{"subnetwork": "regions/us-west1/subnetworks/alpha"}]}
    launch(resolved(with_head(cluster_file(bare_cloud, provider=NO_CACHE), **place)), is_head=True)
    (worker,) = launch(resolved(cluster_file(bare_cloud, provider=NO_CACHE)), 2)[:1]
    if bare_cloud.kind == "aws":
        instance = bare_cloud.backend.get_instance(worker.id)
        assert {instance.vpc_id, *(group.vpc_id for group in instance.security_groups)} == {vpc}
    else:
        assert bare_cloud.vms[worker.id]["networkInterfaces"][0]["network"].endswith("/alpha")


@on_gcp
def test_worker_nodes_join_the_subnet_that_a_new_heads_type_names(bare_cloud):
    bare_cloud.networks.append("alpha")
    place = {"networkInterfaces": [{"subnetwork": "regions/us-west1/subnetworks/alpha"}]}
    (worker,) = launch(resolved(with_head(cluster_file(bare_cloud), **place)))
    assert worker.network.endswith("subnetworks/alpha")


@on_gcp
def test_a_head_that_is_alone_or_exists_keeps_an_account_without_the_scope_and_is_warned_of(bare_cloud):
    own = {"serviceAccounts": [{"email": "own@x", "scopes": DEFAULT_SCOPES}]}
    bare_cloud.templates["t"] = bare_cloud.node_config() | own
    for node_config in (bare_cloud.templates["t"], {"sourceInstanceTemplate": "t"}):
        config = cluster_file(bare_cloud)
        config["available_node_types"][HEAD]["node_config"] = node_config
        (head,) = launch(alone := resolved(config | {"max_workers": 0}), is_head=True)
        assert (len(alone.warnings), len(resolved(config).warnings), bare_cloud.accounts) == (1, 1, set())
        bare_cloud.destroy(head.id)
        bare_cloud._by_request.clear()


@on_gcp
def test_a_head_from_an_ordinary_template_can_launch_worker_nodes(bare_cloud, monkeypatch):
    ordinary = [{"email": "1-compute@developer.gserviceaccount.com", "scopes": DEFAULT_SCOPES}]
    bare_cloud.templates["t"] = bare_cloud.node_config() | {"serviceAccounts": ordinary}
    config = cluster_file(bare_cloud)
    config["available_node_types"][HEAD]["node_config"] = {"sourceInstanceTemplate": "t"}
    assert len(launch(on_head(bare_cloud, resolved(config), monkeypatch), 2)) == 2
    monkeypatch.setenv(name := "GOOGLE_APPLICATION_CREDENTIALS", bare_cloud.in_process_environment()[name])
    assert resolved(config).warnings == []


@on_gcp
def test_a_templates_account_stays_where_it_serves_or_the_head_has_other_credentials(bare_cloud):
    token = {"gcp_credentials": {"type": "credentials_token", "credentials": "lab-token"}}
    for scopes, provider in ((["https://www.googleapis.com/auth/compute"], {}), (DEFAULT_SCOPES, token)):
        own = {"serviceAccounts": [{"email": "own@x", "scopes": scopes}]}
        bare_cloud.templates["t"] = bare_cloud.node_config() | own
        config = cluster_file(bare_cloud, provider=provider)
        config["available_node_types"][HEAD]["node_config"] = {"sourceInstanceTemplate": "t"}
        assert (resolved(config).warnings, bare_cloud.accounts) == ([], set())


@on_gcp
def test_a_list_of_one_stands_for_an_object_and_the_reverse(bare_cloud):
    own = {"email": "own@x", "scopes": "https://www.googleapis.com/auth/compute"}
    config = with_head(
        cluster_file(bare_cloud), serviceAccounts=own, tags=[{"items": ["a"]}], resourcePolicies="p"
    )
    assert "failed" not in [each.result for each in connect(read(**config).spec).check()]
    assert len(launch(resolved(config), is_head=True)) == 1


@on_gcp
def test_a_head_whose_own_scopes_leave_out_compute_is_refused_before_anything_is_made(bare_cloud):
    config = with_head(cluster_file(bare_cloud), serviceAccounts=[{"email": "a@b", "scopes": DEFAULT_SCOPES}])
    with pytest.raises(ProviderError, match="auth/cloud-platform"):
        resolved(config)
    assert writes(bare_cloud) == []
    own_key = {"head_setup_commands": ["echo export GOOGLE_APPLICATION_CREDENTIALS=~/k >> ~/.bashrc"]}
    assert len(resolved(config | own_key).warnings) == 1


@on_aws
def test_a_head_that_may_not_pass_the_workers_profile_is_warned_of(bare_cloud, monkeypatch):
    iam = boto3.session.Session().client("iam", "us-west-2")
    iam.create_instance_profile(InstanceProfileName="data")
    iam.create_role(RoleName="data", AssumeRolePolicyDocument="{}")
    iam.add_role_to_instance_profile(InstanceProfileName="data", RoleName="data")
    config = cluster_file(bare_cloud, provider=NO_CACHE, worker={"IamInstanceProfile": {"Name": "data"}})
    launcher = resolved(config)
    head = on_head(bare_cloud, launcher, monkeypatch)
    assert "iam:PassRole" in str(head.launch(LaunchRequest("a", WORKER, 1)).error)

    (warning,) = launcher.warnings
    policy = re.search(r"--role-name ray-autoscaler-v1 .*--policy-document '(.*)'", warning)[1]
    assert json.loads(policy)["Statement"][0]["Resource"] == ["arn:aws:iam::123456789012:role/data"]
    iam.put_role_policy(RoleName="ray-autoscaler-v1", PolicyName="pass", PolicyDocument=policy)
    assert len(launch(head)) == 1
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    assert resolved(config).warnings == []


@on_gcp
@pytest.mark.parametrize("first_refused", ["listing", "launch"])
def test_up_waits_for_roles_that_it_has_just_granted_and_says_why(bare_cloud, monkeypatch, first_refused):
    config = cluster_file(bare_cloud, 2)
    launch(resolved(config), is_head=True)  # The `up` that granted them was interrupted.
    coordinator = Coordinator(bare_cloud, min_workers=2)
    coordinator.provider = on_head(bare_cloud, coordinator.provider, monkeypatch)
    if first_refused == "listing":
        bare_cloud.roles_lag = 10**6
    else:
        bare_cloud.denied = {bare_cloud.bulk_call}
    for _ in range(42):
        coordinator.run(10)
        assert (rollout(coordinator.engine.view), coordinator.engine.view.bars) == ("working", {})
    assert any(
        "roles that `up` has just granted" in each.text for each in coordinator.journal.events(None, 99)
    )
    bare_cloud.roles_lag, bare_cloud.denied = 0, set()
    coordinator.run(35)
    assert len(coordinator.nodes()) == 2

    bare_cloud.roles_lag, later = 10**6, time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(ProviderError) as refusal:
        coordinator.provider.machines()
    assert refusal.value.refusal is Refusal.FATAL


@on_gcp
@pytest.mark.parametrize("policy", ["close", f"projects/{PROJECT}/regions/us-west1/resourcePolicies/close"])
def test_a_placement_policy_goes_to_each_call_in_the_form_that_it_takes(bare_cloud, policy):
    provider = resolved(cluster_file(bare_cloud, worker={"resourcePolicies": [policy]}))
    assert [len(launch(provider, count)) for count in (1, 2)] == [1, 2]


def test_the_documented_permissions_serve_a_first_run(bare_cloud):
    page = (Path(__file__).parents[2] / "docs" / f"{bare_cloud.kind}.md").read_text()
    bare_cloud.launcher_may, prefix = [], ""
    for word in re.findall(r"`([\w.:]+)`", page.partition("## Least permissions")[2].partition("`check`")[0]):
        if word.endswith((".", ":")):
            prefix = word
        else:
            bare_cloud.launcher_may.append(word if re.search("[.:]", word) else prefix + word)
    more = {"tags": {"items": ["ray"]}} if bare_cloud.kind == "gcp" else {}
    provider = resolved(cluster_file(bare_cloud, spot=True, worker=more, provider=NO_CACHE))
    machines = [*launch(provider, is_head=True), *launch(provider, 2)]
    assert [outcome.error for outcome in provider.release(machines).values()] == [None] * 3


def test_up_needs_no_permission_for_the_look_ups_that_only_warn(bare_cloud):
    bare_cloud.denied = {"DescribeImages", "images.getFromFamily", "acceleratorTypes.get"}
    name = bare_cloud.image if bare_cloud.kind == "aws" else UBUNTU
    config = with_head(cluster_file(bare_cloud, worker=image(bare_cloud, name)), **image(bare_cloud, name))
    assert resolved(config).warnings == []


def test_a_throttled_first_listing_ends_no_up(bare_cloud, monkeypatch):
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda seconds: None)
    bare_cloud.throttled[bare_cloud.list_call] = 20
    assert connect(read(**cluster_file(bare_cloud)).spec).resolve().resolved

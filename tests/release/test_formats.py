"""What a release stored opens in every later one. The folders hold each format as it was; never edit them."""

import json
import sqlite3
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import pytest

from orchestrator.coordinator.engine import Engine
from orchestrator.coordinator.journal import Journal
from orchestrator.launcher.trust import Trust
from orchestrator.model.control import Status
from orchestrator.model.deployment import Deployment, NewerFormat
from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.model.ray_state import RayOutage
from orchestrator.model.recipes import launch_digest, setup_recipe, start_recipe
from orchestrator.providers.claims import Claims
from orchestrator.providers.registry import plugin_called, plugin_of
from orchestrator.remote.calls import CallFailed
from tests.clouds.files import HEAD, WORKER, cluster_file, resolved
from tests.contract.test_steps import Node
from tests.reading import read
from tests.release.interface import broken

KEPT = Path(__file__).parent / "1"


def deployment(name="deployment"):
    return Deployment.parse((KEPT / f"{name}.json").read_bytes())


def _lay_out(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return files.values()


@pytest.fixture
def node(tmp_path):
    """With the kept record, as if this host had written it since its last boot."""
    node = Node(tmp_path)
    node.machine, node.deployment = Machine("10.0.0.2", "local.cluster.node", "10.0.0.2"), deployment()
    ((_, identity, boot),) = node.session().run('find_identity; find_boot; reply is "$me" "$booted"')
    text = (KEPT / "node.json").read_text().replace("HOST-KEY", identity.split(" ")[2]).replace("BOOT", boot)
    _lay_out(json.loads(text), tmp_path)
    return node


def test_a_node_repeats_no_setup_and_its_start_still_stands(node):
    record = node.prepare()
    assert not (node.home / "runs").exists()
    assert (record.start.state, record.start.digest) == (
        "done",
        start_recipe(node.deployment, node.machine.host).digest,
    )


def test_the_digests_in_records_and_tags_mean_what_they_did():
    kept = deployment("cloud-deployment")
    setup, node_type = setup_recipe(kept, kept.head), kept.spec.node_types[kept.head.node_type]
    assert (setup.digest, setup.container[1].key) == ("f86949bcbf6eab29", "container-f9d5dacc5d3f9360")
    assert (start_recipe(kept, kept.head.host).digest, launch_digest(node_type)) == (
        "c44afd90bd99047d",
        "28d621a2acc2ed39",
    )


def test_the_journal_opens_whole(tmp_path):
    sqlite3.connect(tmp_path / "journal.db").executescript(
        (KEPT / "journal.sql").read_text()
    ).connection.close()
    journal = Journal(tmp_path / "journal.db")
    assert [
        (each.request.token, each.request.hosts, each.since, each.withdrawn_at) for each in journal.launches()
    ] == [("token", ("10.0.0.2",), 100, None)]
    assert [(event.node, event.state) for event in journal.events(None, 9)] == [("10.0.0.2", "booting")]
    engine = Engine(deployment(), journal, Mock(), RayOutage(0, "", True), 0)
    engine._machines.admit([Machine("10.0.0.4", "local.cluster.node", "10.0.0.4", token="old")], 0)
    view, (leaving,) = engine.view, engine.view.workers
    assert (leaving.state.value, leaving.reason, leaving.lease.only_if_idle) == (
        "draining",
        "idle for 5 min",
        True,
    )
    assert journal.host_key("10.0.0.2") == "ssh-ed25519 AAAA"
    assert (view.bars["big"].reason, view.shapes["key"].resources, view.failed_hosts) == (
        "no capacity",
        {"CPU": 2},
        {"10.0.0.3": 5},
    )


def test_a_newer_record_or_deployment_is_refused_and_left_as_it_is(node):
    (record,) = node.home.rglob("record")
    record.write_text("2 of a later release\n")
    with pytest.raises(CallFailed, match="written by a newer rayfleet"):
        node.prepare()
    assert record.read_text() == "2 of a later release\n"
    with pytest.raises(NewerFormat, match="needs a newer rayfleet"):
        Deployment.parse(b'{"format": 2}')


def test_host_key_pins_and_claims_of_hosts_are_found(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pin, claim = _lay_out(json.loads((KEPT / "files.json").read_text()), tmp_path)
    assert Trust(read(cluster_name="kept 1").spec).keys_of(
        Machine("me@10.0.0.1:22", "t", "10.0.0.1").host
    ) == (pin,)
    (machine,) = Claims(tmp_path / "claims").machines()
    assert broken(json.loads(claim), json.loads(json.dumps(asdict(machine)))) == []


@pytest.mark.parametrize("name", ["deployment", "cloud-deployment"])
def test_no_field_of_a_deployment_is_lost(name):
    kept = json.loads((KEPT / f"{name}.json").read_text())
    assert broken(kept, deployment(name).model_dump(mode="json")) == []


@pytest.mark.parametrize("provider", ["aws", "gcp", "local", "sandbox"])
def test_a_deployment_gets_the_plugin_and_the_traits_of_its_provider(provider):
    kept = json.loads((KEPT / "deployment.json").read_text())
    kept["spec"]["provider"]["type"] = provider
    spec, plugin = Deployment.parse(json.dumps(kept)).spec, plugin_called(provider)
    assert (plugin_of(spec), spec.traits) == (plugin, plugin.traits)


def test_the_status_of_a_coordinator_that_still_runs_is_understood():
    sent = json.loads((KEPT / "status.json").read_text())
    read_back = Status.model_validate(sent).model_dump(mode="json")
    assert (
        broken(
            sent | {"nodes": dict(enumerate(sent["nodes"]))},
            read_back | {"nodes": dict(enumerate(read_back["nodes"]))},
        )
        == []
    )


def test_a_clouds_tags_are_read_and_written_as_they_were(bare_cloud):
    kept = json.loads((KEPT / "tags.json").read_text())[bare_cloud.kind]
    provider = resolved(cluster_file(bare_cloud, provider={"cache_stopped_nodes": False}))
    for node_type in (HEAD, WORKER):
        provider.launch(LaunchRequest(node_type[4:8], node_type, 1, is_head=node_type == HEAD))
    for vm, tags in zip(bare_cloud.instances(), kept.values(), strict=True):
        changing = {"rayfleet-launch", "rayfleet-closing", "rayfleet-node-config", "ray-launch-config"}
        assert {key for key in tags if vm.tags[key] != tags[key]} <= changing
        bare_cloud.retag(vm.id, tags)
    found = [(m.is_head, m.node_type, m.token, m.launch_digest, m.closing_since) for m in provider.machines()]
    assert found == [
        (True, HEAD, "token", kept["head"]["rayfleet-node-config"], 1700000000),
        (False, WORKER, "token", kept["worker"]["rayfleet-node-config"], None),
    ]

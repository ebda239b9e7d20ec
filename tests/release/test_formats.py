"""What a release stored opens in every later one. The folders hold each format as it was; never edit them."""

import json
import sqlite3
from pathlib import Path

import pytest

from orchestrator.coordinator.experience import Experience
from orchestrator.coordinator.journal import Journal
from orchestrator.model.deployment import Deployment, NewerFormat
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import launch_digest, setup_recipe, start_recipe
from orchestrator.model.view import View
from orchestrator.remote.calls import CallFailed
from tests.contract.test_steps import Node

KEPT = Path(__file__).parent / "1"


def deployment(name="deployment"):
    return Deployment.parse((KEPT / f"{name}.json").read_bytes())


@pytest.fixture
def node(tmp_path):
    """With the kept record, as if this host had written it since its last boot."""
    node = Node(tmp_path)
    node.machine, node.deployment = Machine("10.0.0.2", "local.cluster.node", "10.0.0.2"), deployment()
    ((_, identity, boot),) = node.session().call("eval", 'reply is "$(identity)" "$(boot)"')
    for name, text in json.loads((KEPT / "node.json").read_text()).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.replace("HOST-KEY", identity.split(" ")[2]).replace("BOOT", boot))
    return node


def test_a_node_repeats_no_setup_and_its_start_still_stands(node):
    record = node.prepare()
    assert not (node.home / "runs").exists()
    assert (record.start.state, record.start.digest) == (
        "done",
        start_recipe(node.deployment, node.machine).digest,
    )


def test_the_digests_in_records_and_tags_mean_what_they_did():
    kept = deployment("cloud-deployment")
    setup, node_type = setup_recipe(kept, kept.head), kept.spec.node_types[kept.head.node_type]
    assert (setup.digest, setup.container[1].key) == ("f86949bcbf6eab29", "container-f9d5dacc5d3f9360")
    assert (start_recipe(kept, kept.head).digest, launch_digest(node_type)) == (
        "c44afd90bd99047d",
        "28d621a2acc2ed39",
    )


def test_the_journal_opens_whole(tmp_path):
    sqlite3.connect(tmp_path / "journal.db").executescript(
        (KEPT / "journal.sql").read_text()
    ).connection.close()
    journal, view = Journal(tmp_path / "journal.db"), View(deployment())
    Experience(view, journal, print)
    assert [(request.token, request.hosts, at) for request, at in journal.launches()] == [
        ("token", ("10.0.0.2",), 100)
    ]
    assert [(event.node, event.state) for event in journal.events(None, 9)] == [("10.0.0.2", "booting")]
    assert [(each.token, each.is_draining) for each in view.farewells.values()] == [("old", True)]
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

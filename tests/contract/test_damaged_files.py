"""A small file of ours that is damaged stops nothing."""

import json
from pathlib import Path

import pytest

from orchestrator.jobs.record import read_record
from orchestrator.launcher.trust import Trust
from orchestrator.model.deployment import Deployment
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.inspection import Record
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import setup_recipe
from orchestrator.providers.registry import connect
from orchestrator.providers.sandbox import plugin as sandbox
from tests.contract.test_steps import node  # noqa: F401
from tests.lab.hosts import new_key
from tests.reading import read

DAMAGE = {
    "empty": lambda text: "",
    "cut short": lambda text: text[: len(text) * 2 // 3],
    "other": lambda text: "[1]",
}
pytestmark = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def spoil(path, damage):
    path.write_text(damage(path.read_text()))


def test_a_host_key_pin_is_set_aside_and_made_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    trust, host, key = Trust(read().spec), Machine("head", "t", "10.0.0.1").host, new_key()[1]
    trust.pin(host, key)
    (pin,) = tmp_path.rglob("head")
    inode = pin.stat().st_ino, pin.stat().st_mtime_ns
    trust.pin(host, key)
    assert (pin.stat().st_ino, pin.stat().st_mtime_ns) == inode
    spoil(pin, damage)
    assert (trust.keys_of(host), pin.with_suffix(".damaged").read_text()) == ((), damage(key))
    trust.pin(host, key)
    assert trust.keys_of(host) == (key,)


def test_a_deployment_counts_as_none(damage):
    assert (
        Deployment.parse(damage((Path(__file__).parents[1] / "release/1/deployment.json").read_text()))
        is None
    )


def test_a_nodes_start_counts_as_none_and_reading_the_record_changes_nothing(damage, node):  # noqa: F811
    node.describe(worker_start_ray_commands=["true"]).prepare()
    recipe, started = setup_recipe(node.deployment, node.machine), node.start()
    assert read_record(node.session(), recipe) == Record(True, started)
    spoil(*node.home.rglob("start"), damage)
    assert read_record(node.session(), recipe) == node.prepare() == Record(True, None)
    (record,) = node.home.rglob("record")
    spoil(record, damage)
    spoiled = record.read_text()
    assert (read_record(node.session(), recipe), record.read_text()) == (Record(False), spoiled)


def test_what_was_borrowed_from_a_container_counts_as_nothing(damage, tmp_path):
    files = HeadFiles(tmp_path)
    files.borrowed.parent.mkdir()
    files.borrowed.write_text(damage(json.dumps({"AWS_REGION": "here"})))
    assert files.borrowed_environment() == {}


def test_a_sandboxs_ports_are_picked_again(damage, tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "sandbox_root", lambda cluster: tmp_path / "private" / cluster)
    spec = read(provider={"type": "sandbox"}).spec
    connect(spec).resolve()
    spoil(*tmp_path.rglob("ports.json"), damage)
    assert "--port=" in connect(spec).resolve().head_commands.start[0]

"""Clusters by name, in accounts with machines but no hosts."""

import json
import os
import threading

import pytest
import yaml

from orchestrator.access import clusters
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.known import all_known, remember
from orchestrator.launcher.loading import locate, read
from orchestrator.model.machines import LaunchRequest
from orchestrator.providers.registry import connect
from tests.clouds.files import WORKER, cluster_file
from tests.clouds.google_project import PROJECT
from tests.contract.test_accounts import NO_CACHE, on_aws
from tests.contract.test_first_run import writes
from tests.unit.cli.test_starting_out import run


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def save(config, file="cluster.yaml"):
    with open(file, "w") as stream:
        yaml.safe_dump(config, stream)
    return read(file)


def launched(config, file="cluster.yaml", is_known=True):
    """A worker node alone, so that `ls` has no head to log in to."""
    reading = save(config | {"provider": config["provider"] | NO_CACHE}, file)
    client = connect(reading.spec.model_copy(update={"owner": "Ana@her.laptop"}))
    client.resolve()
    client.launch(LaunchRequest(reading.spec.name, WORKER, 1))
    (machine,) = client.machines()
    return remember(reading.spec, reading.given, "launched", machine) if is_known else None


def rows(*arguments):
    result = run("ls", "--json", *arguments)
    assert result.exit_code == 0, result.output
    return {row["full_name"]: row for row in json.loads(result.stdout)["clusters"]}


def test_a_name_means_the_file_while_that_is_the_cluster_and_then_the_copy(tmp_path, monkeypatch):
    config = {"cluster_name": "c", "provider": {"type": "sandbox"}, "rayfleet": {"workdir": "."}}
    reading = save(config | {"max_workers": 1})
    remember(reading.spec, reading.given, "launched")
    save(config | {"max_workers": 2})
    (tmp_path / "c").mkdir()
    assert read("c").spec.max_workers == 2
    save(config | {"cluster_name": "other", "max_workers": 3})
    assert read("c").spec.max_workers == 1
    (tmp_path / "cluster.yaml").unlink()
    monkeypatch.chdir(tmp_path / "c")
    assert (spec := read("c").spec).max_workers == 1
    assert spec.settings.workdir == f"{tmp_path}/."
    save(config | {"cluster_name": "the-files"}, "c")
    assert locate("c").spec.name == "the-files"


@on_aws
def test_namesakes_are_refused_and_each_has_a_longer_name(bare_cloud):
    for region in ("us-west-2", "us-east-1"):
        reading = save(cluster_file(bare_cloud, provider={"region": region}))
        remember(reading.spec, reading.given, "launched")
    with pytest.raises(
        UsageError, match=r"2 clusters are called Lab.1.*\n  Lab.1@us-east-1\n  Lab.1@us-west-2"
    ):
        locate("Lab.1")
    assert locate("Lab.1@us-east-1").spec.provider.region == "us-east-1"
    assert list(rows("--forget", "Lab.1@us-east-1")) == ["Lab.1"]


@on_aws
def test_another_accounts_credentials_never_make_a_cluster_seem_down(bare_cloud):
    known = launched(cluster_file(bare_cloud))
    known.forget()
    known.model_copy(update={"account": "999999999999"}).save()
    with pytest.raises(UsageError, match="is in the account 999999999999"):
        locate("Lab.1")
    assert rows()["Lab.1"]["state"] == "unreachable"


def test_discovery_finds_the_others_by_their_tags(bare_cloud):
    launched(cluster_file(bare_cloud, cluster_name="mine"))
    launched(cluster_file(bare_cloud, cluster_name="theirs"), "theirs.yaml", is_known=False)
    assert list(rows()) == ["mine"]
    found = rows(
        "--discover",
        bare_cloud.kind,
        *(["--region", "us-west-2"] if bare_cloud.kind == "aws" else ["--project", PROJECT]),
    )
    assert {name: (row["state"], row["machines"]) for name, row in found.items()} == dict.fromkeys(
        ("mine", "theirs"), ("unmanaged", 1)
    )
    assert found["theirs"]["owner"] == "ana@her-laptop"  # As a label can hold it.
    assert [each.how for each in all_known()] == ["launched", "discovered"]
    with pytest.raises(UsageError, match="needs its cluster file"):
        read("theirs")
    bare_cloud.expired = True
    assert {row["state"] for row in rows().values()} == {"unreachable"}


def test_clusters_are_asked_side_by_side_and_one_that_hangs_stands_as_unreachable(monkeypatch):
    for name in ("a", "b", "hangs"):
        reading = save({"cluster_name": name, "provider": {"type": "sandbox"}})
        remember(reading.spec, reading.given, "launched")
    together, ended = threading.Barrier(3), threading.Event()

    def once_all_ask(spec):
        together.wait(30)
        if spec.name == "hangs" and ended.wait(60):
            raise UsageError("too late")
        return connect(spec)

    monkeypatch.setattr(clusters, "connect", once_all_ask)
    listed = clusters.list_clusters(seconds=3)
    ended.set()
    assert [row.state for row in listed] == ["down", "down", "unreachable"]


def test_a_damaged_entry_costs_only_itself():
    for name in ("a", "b"):
        reading = save({"cluster_name": name, "provider": {"type": "sandbox"}})
        known = remember(reading.spec, reading.given, "launched")
    known.path.write_text("{")
    assert list(rows()) == ["a"]


@pytest.mark.parametrize("verb", [["down", "-y"], ["plan"]])
def test_a_bare_command_names_the_sandbox_and_warns_of_what_else_may_be_meant(verb):
    reading = save({"cluster_name": "train", "provider": {"type": "aws", "region": "us-west-2"}})
    remember(reading.spec, reading.given, "launched")
    result = run(*verb)
    assert (result.exit_code, "sandbox" in result.stdout) == (0, True)
    assert all(words in result.stderr for words in ("warning", "cluster.yaml", "train")), result.stderr


def test_the_plan_of_a_new_cluster_says_where_what_as_whom_and_what_is_open(bare_cloud):
    save(cluster_file(bare_cloud, 2, spot=True, max_workers=4))
    said = " ".join(run("plan", "cluster.yaml").stdout.split())
    outline = json.loads(run("plan", "cluster.yaml", "--json").stdout)["new_cluster"]
    facts = {
        "aws": (
            "account 123456789012",
            "region us-west-2",
            "2 to 4 x ray.worker.default (m5.large spot, $0.04",
        ),
        "gcp": (f"account the project {PROJECT}", "region us-west1", "(n1-standard-2 spot, $0.04"),
    }
    assert [words for words in facts[bare_cloud.kind] if words not in said] == []
    assert (outline["open_ports"], "which `up` makes" in outline["identity"]) == (
        ["tcp 22 from anywhere"],
        True,
    )
    assert (writes(bare_cloud), all_known()) == ([], [])

    launched(cluster_file(bare_cloud, cluster_name="earlier"), "earlier.yaml")
    assert "which `up` makes" not in run("plan", "cluster.yaml").stdout


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_cluster_is_remembered_from_any_current_folder(tmp_path, monkeypatch, is_deleted):
    reading = save({"cluster_name": "c", "provider": {"type": "sandbox"}}, str(tmp_path / "c.yaml"))
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    monkeypatch.chdir(folder)
    if is_deleted:
        folder.rmdir()
    remember(reading.spec, reading.given, "launched")
    assert [each.folder for each in all_known()] == [str(folder) * (not is_deleted)]
    assert read("c").spec.name == "c"

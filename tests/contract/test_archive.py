"""The head's own program for the archive, with no Ray, and what stands by while it runs."""

import json
import sys

import pytest

from orchestrator.access.stopping import require_deployed_archive
from orchestrator.jobs.archive import Wanted, keep_results
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import Head
from orchestrator.launcher.update import Update
from orchestrator.model.audience import Audience
from orchestrator.model.history import Entry
from orchestrator.model.machines import Machine
from tests.contract.nodes import Node
from tests.contract.test_accounts import on_aws
from tests.reading import read
from tests.trees import write
from tests.waiting import until


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    node.head = Head(node.session())
    yield node
    node.head.stop_coordinator()


def give_program(node, text):
    node.head.write(node.head.files.program, f"#!/bin/sh\n{text}".encode(), "700")


@on_aws
def test_the_files_outputs_and_bucket_count_too_and_a_dead_ray_leaves_its_jobs_logs(bare_cloud, node):
    home, files, bucket = node.home, node.head.files, bare_cloud.make_bucket("results")
    start = {"head_start_ray_commands": [f"ray start --head --temp-dir={home}/ray"]}
    node.describe(rayfleet={"archive": f"{bucket}-misspelt", "outputs": ["out"]}, **start)
    variables = " ".join(f"{name}={value}" for name, value in bare_cloud.environment().items())
    give_program(node, f'{variables} exec {sys.executable} -m orchestrator "$@"')
    files.deployment.write_text(node.deployment.model_dump_json())
    told = [
        Entry(at=1, kind="job", job="earlier", text="began", command="true"),
        Entry(at=2, kind="up", text="`up` started the cluster"),
        Entry(at=3, kind="job", job="train", text="began", command="python train.py"),
        Entry(at=4, kind="job", job="train", text="failed", exit_status=9),
    ]
    files.history.write_text("".join(f"{each.line()}\n" for each in told))
    for name in ("out/a", "workdir/out/b", "ray/session_latest/logs/job-driver-train.log"):
        write(home / name, name)

    def keep(wanted):
        return keep_results(node.head.session, files, Audience(), wanted)

    assert "bucket does not exist" in keep(Wanted())
    assert not files.archived.exists()
    assert keep(Wanted.by(read(rayfleet={"archive": bucket, "outputs": ["out"], "workdir": "."}).spec)) == ""
    kept = {name.split("/", 2)[-1]: content for name, content in bare_cloud.objects("results").items()}
    assert [kept[name] for name in sorted(kept) if name.startswith("outputs/")].count(b"workdir/out/b") == 1
    assert (kept["outputs/out/a"], kept["jobs/train.log"][-9:]) == (b"out/a", b"train.log")
    assert [(each["id"], each["exit_status"]) for each in json.loads(kept["jobs.json"])] == [("train", 9)]


@pytest.mark.parametrize("is_called_off", [False, True])
def test_a_coordinator_starts_once_nothing_archives_unless_the_launcher_goes_on(node, is_called_off):
    head = node.head
    give_program(node, 'echo "$2" >started')
    head.stop_coordinator()
    head.start_coordinator_after_archive(60 if is_called_off else 1)
    until(lambda: not head.files.archiving.exists())
    if is_called_off:
        head.stop_coordinator()
    until(lambda: not head._is_supervised())
    assert head.read(head.files.root / "started") == (None if is_called_off else b"supervise\n")
    assert head.files.stopped.exists() == is_called_off


def test_stop_is_refused_while_the_head_would_keep_less_than_the_file_says():
    deployed = {"archive": "s3://results", "outputs": ["a", "b"]}

    def require(**changed):
        require_deployed_archive(read(rayfleet=deployed | changed).spec, read(rayfleet=deployed).spec)

    require(outputs=["~/a/"])
    for changed in ({"outputs": ["c"]}, {"archive": "s3://other"}, {"workdir": "."}):
        with pytest.raises(UsageError, match="Run `up` first"):
            require(**changed)


def test_a_head_that_was_stopped_in_between_begins_a_run_of_its_own(node):
    def deployment(token, at):
        return node.deployment.model_copy(update={"head": Machine("i", "t", "", token=token), "began_at": at})

    began = [Update().applied_to(deployment(token, 2), deployment("a", 1)).began_at for token in "ab"]
    assert began == [1, 2]

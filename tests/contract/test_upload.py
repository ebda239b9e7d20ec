"""From the launching machine's store to the head's, through the head's real program."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from orchestrator.content import receive
from orchestrator.jobs.mounts import snapshots_on_head
from orchestrator.launcher import upload
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.launcher.mounts import Mounts, drop_local_store
from orchestrator.launcher.runtime.install import Program
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import NodeError
from tests.contract.nodes import Node, counting, lab_node
from tests.lab.hosts import PLAIN
from tests.reading import read
from tests.trees import contents, write

LARGE = random.Random(0).randbytes(24 << 20)


class Launcher(Audience):
    def __init__(self, node, python=sys.executable):
        self.node, self.said, self._program = node, [], Program((python,))
        self.say = self.said.append

    def send(self, source, meanwhile=lambda: None):
        """Gives the deployment, and the bytes that went."""
        spec = read(cluster_name="c", file_mounts={"~/app": str(source)}).spec
        self.node.deployment = self.node.deployment.model_copy(update={"spec": spec})
        self.head = Head(self.node.session())
        with Mounts.read(spec, self) as mounts, counting() as moved:
            meanwhile()
            upload.Upload(self.head, self._program.command, self).run(mounts.refs)
            return Deployment(
                id="d", spec=spec, head=self.node.deployment.head, mounts=mounts.listed
            ), moved.bytes

    def apply(self, deployment):
        self.head.write(self.head.files.deployment, deployment.model_dump_json().encode())

    def delivered(self, deployment):
        """What a new node then gets."""
        shutil.rmtree(self.node.home / "app", ignore_errors=True)
        self.node.deployment = deployment
        self.node.snapshots = lambda: snapshots_on_head(self.head.files, deployment)
        self.node.prepare()
        return contents(self.node.home / "app")


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "laptop"))
    write(tmp_path / "source/large", LARGE)
    write(tmp_path / "source/small", "small")
    return tmp_path / "source"


@pytest.fixture
def launcher(tmp_path, source):
    (tmp_path / "head").mkdir()
    return Launcher(Node(tmp_path / "head"))


def only_listed(spec):
    with Mounts.looked_at(spec) as mounts:
        return mounts.listed


def test_what_was_hashed_is_what_is_sent(launcher, source):
    before, listed = contents(source), only_listed(read(file_mounts={"~/app": str(source)}).spec)
    deployment, _ = launcher.send(
        source, lambda: ((source / "large").unlink(), write(source / "small", "later"))
    )
    assert (launcher.delivered(deployment), deployment.mounts) == (before, listed)
    assert launcher.said == [f"~/app: 2 files, 25 MB, from {source}", "sending ~/app to the head: 25 MB"]


@pytest.mark.parametrize("is_another_laptop", [False, True])
def test_only_missing_pieces_travel(launcher, source, is_another_laptop):
    shutil.copy(source / "large", source / "the same")
    deployment, sent = launcher.send(source)
    assert sent == pytest.approx(len(LARGE), rel=0.01)
    launcher.apply(deployment)
    write(source / "large", LARGE[:9_000_000] + b"inserted" + LARGE[9_000_000:])
    if is_another_laptop:
        drop_local_store(launcher.head.spec)
    deployment, sent = launcher.send(source)
    assert (launcher.delivered(deployment), sent < len(LARGE) / 20) == (contents(source), True)
    assert launcher.send(source)[1] < 1000


def test_an_upload_that_is_cut_says_so_and_goes_on_where_it_was(launcher, source, monkeypatch):
    send, frames = upload._send_objects, []

    def send_or_cut(line, store, batch):
        frames.append(len(batch))
        if len(frames) == 9:
            line.send(receive.frame(receive.LACKS, receive.Packed(False, b"")))
            list(line.replies())
            line._stream.shutdown(2)
        send(line, store, batch)

    monkeypatch.setattr(upload, "_send_objects", send_or_cut)
    with pytest.raises(LaunchError, match="did not reach the head: the connection was lost in mid-transfer"):
        launcher.send(source)
    deployment, sent = launcher.send(source)
    assert (launcher.delivered(deployment), sent < len(LARGE) / 2) == (contents(source), True)


def test_an_up_that_pauses_keeps_its_files_while_others_pass_and_replaced_ones_go(launcher, source, tmp_path):
    paused, _ = launcher.send(source)
    for number in range(4):
        write(tmp_path / "other/file", random.Random(number + 1).randbytes(5 << 20))
        launcher.apply(launcher.send(tmp_path / "other")[0])
    assert launcher.delivered(paused) == contents(source)
    kept = sum(path.stat().st_size for path in launcher.head.files.content.rglob("*"))
    assert kept < len(LARGE) + (11 << 20)


@pytest.mark.parametrize("damage", ["piece", "missing piece", "database"])
def test_damage_on_the_head_reaches_no_node_and_the_next_up_mends_it(launcher, source, damage):
    deployment, _ = launcher.send(source)
    launcher.apply(deployment)
    root = launcher.head.files.content
    for path in [root / "objects.db"] if damage == "database" else sorted(root.glob("pieces/*"))[:3]:
        path.unlink() if damage == "missing piece" else path.write_bytes(bytes([7]) * path.stat().st_size)
    with pytest.raises(
        NodeError, match="the head's copy of your files is damaged; `rayfleet up` sends it again"
    ):
        launcher.delivered(deployment)
    assert not (launcher.node.home / "app/large").exists()
    assert launcher.delivered(launcher.send(source)[0]) == contents(source)


def test_damage_on_the_launching_machine_is_cleared_away(launcher, source, tmp_path):
    def damage():
        for path in (tmp_path / "laptop").rglob("pieces/*"):
            path.write_bytes(bytes(path.stat().st_size))

    with pytest.raises(LaunchError, match="run this again"):
        launcher.send(source, damage)
    assert launcher.delivered(launcher.send(source)[0]) == contents(source)


def test_an_archive_of_the_first_release_serves_nodes_and_spares_the_upload(launcher, source, tmp_path):
    write(tmp_path / "empty/file", "")
    deployment, _ = launcher.send(tmp_path / "empty")
    spec, files = deployment.spec, launcher.head.files
    old = deployment.model_copy(
        update={"mounts": only_listed(spec.model_copy(update={"file_mounts": {"~/app": str(source)}}))}
    )
    files.archives.mkdir()
    subprocess.run(
        ["tar", "-czf", files.archive(old.mounts[0].digest), "-C", source, *os.listdir(source)], check=True
    )
    launcher.apply(old)
    assert launcher.delivered(old).items() > {each for each in contents(source).items() if each[0] != "."}
    write(source / "small", "edited")
    assert launcher.send(source)[1] < 100_000


def test_a_full_disk_on_the_head_or_here_is_named_and_not_left_full(lab, source):
    with lab_node(lab) as node:
        node.host.as_root("cd ~tester; mkdir .rayfleet; mount -t tmpfs -o size=8m,uid=4242 lab .rayfleet")
        launcher = Launcher(node, f"{PLAIN}/bin/python")
        with pytest.raises(LaunchError, match=r"cannot be kept on the head: .*(No space left|disk is full)"):
            launcher.send(source)
        assert int(node.host.sh("du -sk .rayfleet").split()[0]) < 200
        node.host.sh("head -c 20M /dev/urandom > large")
        node.host.write("cluster.yaml", "{provider: {type: sandbox}, file_mounts: {~/large: large}}")
        refused = node.host.rayfleet("up", "cluster.yaml")
        assert (refused.returncode, "no copy of large can be kept in" in refused.stderr) == (2, True)
        assert int(node.host.sh("du -sk .rayfleet").split()[0]) < 400

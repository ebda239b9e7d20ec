"""Copies in both directions, against real rsync."""

import io
import os
import shutil
import subprocess
import tarfile

import pytest

from orchestrator.model.machines import Machine
from orchestrator.remote import transfer
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.local import LocalShell
from orchestrator.remote.session import Line, Session
from orchestrator.remote.trees import Selection, Tree
from procs.worker import JobContext
from tests.reading import read

EXCLUDES, FILTERS = ["*.pyc", "/src/top", "/top2", "cache/"], [".gitignore"]
FILES = {
    "a.py": 0o644,
    "run $(x) 'é'\n.sh": 0o775,
    "-dash": 0o400,
    "a.pyc": 0o644,
    "top": 0o644,
    "top2": 0o644,
    "sub/top": 0o600,
    "sub/cache/x": 0o644,
    "sub/secret.env": 0o644,
    "secret.env": 0o666,
}


@pytest.fixture
def session(tmp_path):
    line = Line(lambda _: LocalShell({"HOME": str(tmp_path), "PATH": os.defpath}))
    return Session(read().spec, Machine("n", "t", "").host, line, (), JobContext(), patience=0)


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "src"
    for name, mode in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
        (root / name).chmod(mode)
    (root / "sub/.gitignore").write_text("*.env\n")
    (root / "empty").mkdir(mode=0o700)
    (root / "link").symlink_to("sub")
    (root / "dangling").symlink_to("/nowhere")
    os.link(root / "a.py", root / "hard")
    for path in Tree(str(root)).entries.values():
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
    return root


def contents(root):
    tree = Tree(str(root))
    return tree.looks(), tree.manifest


def copy(session, direction, source, target):
    selection = Selection(EXCLUDES, FILTERS)
    if direction == "down":
        return transfer.download(session, source, target, selection)
    return transfer.upload(session, Tree(source, selection, as_entry=not source.endswith("/")), target)


@pytest.mark.skipif(not shutil.which("rsync"), reason="rsync is not installed")
@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("target", ["new", "new/", "old", "old/"])
@pytest.mark.parametrize("name", ["", "/", "/a.py", "/link", "/link/", "/sub", "/empty"])
@pytest.mark.thorough
def test_the_result_is_rsyncs(session, source, tmp_path, direction, name, target):
    for side in ("ours", "theirs"):
        (tmp_path / side / "old").mkdir(parents=True)
        for kept in ("a.py", "extra"):
            (tmp_path / side / "old" / kept).write_text("was here")
            os.utime(tmp_path / side / "old" / kept, (5e8, 5e8))
    rules = [f"--exclude={each}" for each in EXCLUDES] + [f"--filter=dir-merge,- {each}" for each in FILTERS]
    subprocess.run(["rsync", "-a", *rules, f"{source}{name}", f"{tmp_path}/theirs/{target}"], check=True)
    copy(session, direction, f"{source}{name}", f"{tmp_path}/ours/{target}")
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")


@pytest.mark.parametrize("direction", ["up", "down"])
def test_only_what_differs_is_sent(session, source, tmp_path, direction):
    assert copy(session, direction, str(source), f"{tmp_path}/copy") > 10
    (source / "sub/top").write_text("changed")
    assert copy(session, direction, str(source), f"{tmp_path}/copy") == 1
    assert (tmp_path / "copy/src/sub/top").read_text() == "changed"


@pytest.mark.parametrize("name", ["../outside", "link/inside", "unasked"])
def test_a_node_cannot_write_outside_the_target(tmp_path, name):
    root, file = tmp_path / "target", io.BytesIO()
    root.mkdir()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name))
    file.seek(0)
    with pytest.raises(CallFailed, match="not a place that it may write"):
        transfer._extract(file, root, {each: root / each for each in ("link", "link/inside")})
    assert os.listdir(tmp_path) == ["target"]

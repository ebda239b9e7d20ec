"""Mounts and the workdir in a whole cluster. The tests run in order."""

import random

import pytest

from tests.lab.cluster import Cluster, read_until
from tests.trees import contents

pytestmark = pytest.mark.light


@pytest.fixture(scope="module")
def cluster(shared_lab):
    shared_lab.lighten()
    cluster = Cluster(
        shared_lab,
        3,
        min_workers=1,
        file_mounts={"/tmp/data": "data"},
        setup_commands=["cat workdir/code.py >> setups"],
        rayfleet={"workdir": "project"},
    )
    files = {"code.py": "N = 1\n", "old.py": "", ".gitignore": "*.log\n", "run.log": "", ".git/HEAD": ""}
    for name, text in files.items():
        cluster.laptop.write(f"project/{name}", text)
    for name in ("version", "unused"):
        cluster.laptop.write(f"data/{name}", "1")
    cluster.laptop.write("data/large", random.Random(0).randbytes(5 << 20).hex())
    cluster.first_up = cluster.up()
    return cluster


def running(cluster):
    return [host for host in (cluster.head, *cluster.workers) if host.raylet()]


def work(cluster):
    return [(host.name, host.raylet(), host.read("setups")) for host in running(cluster)]


def workdirs(cluster):
    return {tuple(sorted(contents(host.home / "workdir"))[1:]) for host in running(cluster)}


def versions(cluster):
    return [host.sh("cat /tmp/data/version") for host in running(cluster)]


def test_up_tells_what_it_sends_and_the_workdir_is_there_before_setup(cluster):
    assert "/tmp/data: 3 files, 10 MB, from data" in cluster.first_up
    assert "~/workdir: 3 files, 12 B, from project" in cluster.first_up
    assert workdirs(cluster) == {(".gitignore", "code.py", "old.py")}
    assert [setups for *_, setups in work(cluster)] == ["N = 1\n"] * 2


def test_sync_up_and_submit_mirror_it_and_restart_nothing(cluster):
    before = work(cluster)
    for host in running(cluster):
        host.write("workdir/result", "")
    cluster.laptop.sh("mv project/old.py project/new.py")
    assert "~/workdir is up to date on 2 nodes" in cluster.rayfleet("sync").stdout
    assert workdirs(cluster) == {(".gitignore", "code.py", "new.py", "result")}

    cluster.laptop.sh("rm project/new.py")
    assert "nothing restarts" in cluster.rayfleet("up").text
    assert workdirs(cluster) == {(".gitignore", "code.py", "result")}

    cluster.laptop.write("project/code.py", "N = 2\n")
    cluster.laptop.write("project/jobs/run me.py", "import sys; print(open('code.py').read(), sys.argv[1])")
    assert cluster.rayfleet("submit", "project/jobs/run me.py", "a b").stdout == "N = 2\n a b\n"
    cluster.laptop.sh("sed 's|workdir: project|workdir: project/jobs|' cluster.yaml > slip.yaml")
    assert "run this from where you ran `up`" in cluster.laptop.rayfleet("sync", "slip.yaml").stderr
    assert {host.read("workdir/code.py") for host in running(cluster)} == {"N = 2\n"}
    assert work(cluster) == before


def test_watch_keeps_sending_and_names_a_node_that_cannot_take_it_until_it_can(cluster):
    worker, before = running(cluster)[1], work(cluster)
    watch = cluster.laptop.start("exec rayfleet sync cluster.yaml --watch")
    read_until(watch, "watching for changes")
    cluster.laptop.write("saved", "N = 3\n")
    cluster.laptop.sh("mv saved project/code.py")  # Written in place, it could be sent while it is empty.
    read_until(watch, "up to date on 2 nodes")
    assert worker.read("workdir/code.py") == "N = 3\n"

    worker.write("workdir/data/result", "")
    cluster.laptop.write("project/data", "")
    read_until(watch, f"{worker.ip}: ~/workdir cannot be written")
    assert "a directory there holds other files" in cluster.rayfleet("sync", expect=1).stderr
    worker.sh("rm -r workdir/data")
    cluster.head.signal("KILL", cluster.peek()["coordinator"]["pid"])
    read_until(watch, "up to date on 2 nodes")
    cluster.laptop.signal("INT", *cluster.laptop.processes("--watch"))
    assert (watch.wait(), (worker.home / "workdir/data").is_file(), work(cluster)) == (130, True, before)


def test_rsync_up_renews_what_later_nodes_get_and_warns_where_it_does_not(cluster):
    cluster.laptop.write("data/version", "2")
    assert "-A sends to them too" in cluster.rayfleet("rsync-up").stderr
    assert versions(cluster) == ["2", "1"]
    assert cluster.rayfleet("rsync-up", "-A").stderr == ""
    worker = running(cluster)[1]
    earlier = cluster.node(worker)["ray_node_id"]
    worker.power_off()
    worker.boot()
    cluster.until_ready(worker, other_than=earlier)
    assert (versions(cluster), worker.read("setups")) == (["2", "2"], "N = 1\n")
    assert "this writes below /tmp/data" in cluster.rayfleet("rsync-up", "key", "/tmp/data/").stderr
    assert cluster.rayfleet("rsync-up", "key", "/tmp/").stderr == ""


def test_new_nodes_get_the_same_from_their_peers_and_up_names_what_lingers_on_old_ones(cluster):
    (old,) = running(cluster)[1:]
    cluster.laptop.sh("rm data/unused")
    cluster.edit(min_workers=3)
    said = cluster.up("--no-restart")
    assert (
        f"{old.ip}: /tmp/data keeps 1 file that you no longer have, and new nodes will lack: unused" in said
    )
    assert (versions(cluster), {host.read("workdir/code.py") for host in running(cluster)}) == (
        ["2"] * 4,
        {"N = 3\n"},
    )


def test_a_slow_copy_shows_its_progress_on_a_terminal(cluster):
    cluster.head.block("tcp dport 22 limit rate over 100 kbytes/second drop")
    terminal = cluster.laptop.on_terminal("rayfleet rsync-up cluster.yaml data/large large")
    terminal.expect(r"sending data/large: [\d.]+ [kM]B/s, [\d.]+ [kM]B of 10 MB, [01] of 1 file")
    cluster.head.unblock()
    terminal.expect("1 copied")


def test_down_leaves_no_copy_on_the_launching_machine(cluster):
    cluster.down()
    assert cluster.laptop.run("ls .rayfleet/content").returncode

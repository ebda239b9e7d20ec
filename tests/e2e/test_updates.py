"""A second `up`, and what `plan` says of it. The tests of the shared cluster run in order."""

import json
import os

import pytest

from tests.lab.cluster import Cluster
from tests.waiting import until

pytestmark = pytest.mark.light
HOLD = """
import ray
ray.init(namespace="n")
@ray.remote(num_cpus=1)
class Holder:
    def ping(self):
        return 1
print([ray.get(Holder.options(name="h", lifetime="detached").remote().ping.remote())])
"""
WORK = """
import os, time, ray
ray.init()
@ray.remote(max_retries=0)
def work():
    open("began", "w").write("x")
    while not os.path.exists("go"):
        time.sleep(0.1)
ray.get(work.remote())
"""
# As Train and Serve read them.
DAYS_LEFT = """
import time, ray
ray.init()
print([(ms / 1000 - time.time()) / 86400 for ms in ray._private.state.state.get_draining_nodes().values()])
"""


@pytest.fixture(scope="module")
def cluster(shared_lab):
    cluster = Cluster(
        shared_lab,
        1,
        file_mounts={"~/code": "code"},
        rsync_exclude=["ignored"],
        initialization_commands=["cat code/version > initialized"],
        setup_commands=["cat code/version >> setups"],
    )
    cluster.laptop.write("code/version", "1\n")
    cluster.laptop.write("code/large", os.urandom(2**21).hex())
    cluster.laptop.sh(
        "touch -d 2020-01-01 code/large; "
        "mkdir code/ignored; cd code/ignored; mkfifo pipe; touch $(seq 2000); chmod 0 ."
    )
    cluster.hosts = [cluster.head, *cluster.workers]
    return cluster


def plan(cluster, *flags):
    changes = json.loads(cluster.rayfleet("plan", "--json", *flags).stdout)["changes"]
    return [(each["action"], each["node"] or each["count"]) for each in changes]


def state(cluster):
    return [(host.raylet(), host.read("code/version"), host.read("setups")) for host in cluster.hosts]


def test_plan_changes_nothing_and_a_file_may_come_from_a_url(cluster):
    assert plan(cluster) == [("set-up", 1), ("create", 1)]
    assert "create 1 node" in cluster.up("--dry-run")
    assert cluster.head.sh("ls -A") == ".bashrc\n.profile\n.ssh"
    server = cluster.laptop.start("exec timeout 100 python -um http.server -b 127.0.0.1 8000")
    server.stdout.readline()
    assert "the head and 0 worker nodes" in cluster.laptop.sh(
        "rayfleet up -y http://127.0.0.1:8000/cluster.yaml --min-workers 0"
    )
    assert plan(cluster) == [("create", 1)]
    cluster.up()
    assert (plan(cluster), plan(cluster, "--max-workers=0")) == ([], [("remove", cluster.workers[0].ip)])


def test_no_restart_sends_only_what_changed_and_sets_up_again_beside_running_work(cluster):
    cluster.python(HOLD)
    raylets = [host.raylet() for host in cluster.hosts]
    untouched = cluster.workers[0].sh("stat -c %z code/large")
    cluster.laptop.write("code/version", "2\n")
    refused = cluster.rayfleet("up", expect=2).text
    assert f"{cluster.workers[0].ip} holds work now: detached actor Holder 'h' of job" in refused
    assert "sending 1 change in ~/code" in cluster.rayfleet("up", "--no-restart").text
    assert state(cluster) == [(raylet, "2\n", "1\n2\n") for raylet in raylets]
    assert cluster.workers[0].sh("stat -c %z code/large") == untouched
    assert plan(cluster) == []


def test_restart_only_sends_files_and_runs_no_setup_until_a_plain_up_or_force(cluster):
    before = state(cluster)
    cluster.laptop.write("code/version", "3\n")
    assert "cannot go with" in cluster.up("--restart-only", "--no-restart", expect=2)
    cluster.up("--restart-only")
    assert [(now[0] == was[0], *now[1:]) for now, was in zip(state(cluster), before, strict=True)] == [
        (False, "3\n", "1\n2\n")
    ] * 2
    assert {action for action, _ in plan(cluster)} == {"set-up"}
    cluster.up("--no-restart")
    before = state(cluster)
    cluster.up("--force")
    assert [(now[0] == was[0], now[2]) for now, was in zip(state(cluster), before, strict=True)] == [
        (False, "1\n2\n3\n3\n")
    ] * 2
    assert plan(cluster) == []


def test_a_start_command_that_no_restart_held_back_is_still_planned(cluster):
    before = state(cluster)
    cluster.edit(worker_start_ray_commands=["true", *cluster.config["worker_start_ray_commands"]])
    cluster.up("--no-restart")
    assert (state(cluster), plan(cluster)) == (before, [("restart", cluster.workers[0].ip)])


def test_a_changed_mount_asks_first_and_then_repeats_all_setup(cluster):
    before = state(cluster)
    cluster.laptop.write("code/version", "4\n")
    assert "nothing was changed" in cluster.rayfleet("up", expect=2).stderr
    assert state(cluster) == before
    cluster.up()
    for host, (raylet, _, setups) in zip(cluster.hosts, before, strict=True):
        assert host.raylet() not in (raylet, None)
        assert (host.read("initialized"), host.read("setups")) == ("4\n", f"{setups}4\n")


def test_continuous_sync_follows_the_head_and_job_output_restarts_nothing(cluster):
    cluster.edit(file_mounts_sync_continuously=True, cluster_synced_files=["~/results"])
    before = state(cluster)
    cluster.up()
    for path in ("code/__pycache__/a.pyc", "code/ignored/a", "results/first"):
        cluster.head.write(path, "one")
    worker = cluster.workers[0]
    until(lambda: worker.read("code/__pycache__/a.pyc") == worker.read("results/first") == "one")
    cluster.head.write("results/first", "two")
    until(lambda: worker.read("results/first") == "two")
    assert "nothing restarts" in cluster.up()
    assert (state(cluster), worker.read("code/ignored/a")) == (before, "")


def test_a_host_taken_off_the_list_finishes_its_work_while_another_joins_and_its_log_outlives_it(cluster):
    old, new = cluster.workers[0], cluster.lab.host("w2")
    head, driver = cluster.head.raylet(), cluster.begin_python(WORK)
    until(lambda: old.read("began"))
    cluster.edit(provider=cluster.config["provider"] | {"worker_ips": [new.ip]}, idle_timeout_minutes=0.05)
    assert plan(cluster) == [("remove", old.ip), ("create", 1)]
    cluster.up()
    assert (new.read("setups"), cluster.head.raylet()) == ("4\n", head)
    until(lambda: "goes when it is empty: tasks or actors use {CPU: 1}" in cluster.rayfleet("why").stdout)
    (days_left,) = until(lambda: cluster.python(DAYS_LEFT))
    assert 3650 < days_left < 36500
    old.write("go", "")
    assert driver.wait() == 0, driver.stdout.read()
    until(lambda: not cluster.node(old))
    assert old.raylet() is None
    assert "cat code/version" in cluster.rayfleet("logs", old.ip).stdout


def test_damage_restarts_nothing_unasked_and_neither_it_nor_a_frozen_coordinator_stops_down(cluster):
    head, worker = cluster.head, cluster.lab.hosts["w2"]
    record, raylet = f".rayfleet/clusters/lab/nodes/{worker.ip}", worker.raylet()

    worker.sh(f"truncate -s -20 {record}/start")
    assert (
        f"restart {worker.ip}: its record of Ray's start is lost or damaged"
        in cluster.rayfleet("up", expect=2).text
    )
    worker.sh(f"echo garbage > {record}/record")
    assert f"set-up {worker.ip}: its record is lost or damaged" in cluster.rayfleet("up", expect=2).text
    head.sh("truncate -s 500 .rayfleet/clusters/lab/head/deployment.json")
    assert "deployment.json is damaged" in cluster.rayfleet("up", expect=2).text
    assert worker.raylet() == raylet

    cluster.laptop.sh("truncate -s 0 .rayfleet/host_keys/lab/*")
    head.signal("STOP", *head.processes("internal supervise"), *head.processes("internal coordinate"))
    assert "lab is down: nothing of it runs on 2 machines" in cluster.down()
    assert (head.raylet(), worker.raylet(), head.processes("rayfleet internal")) == (None, None, {})
    assert head.sh("ls .rayfleet/clusters") == ""


def test_hosts_that_share_a_home_get_its_mounts_once_and_set_up_one_at_a_time(lab):
    setup = "mkdir busy && stat -c %z code/file >> seen && sleep 1 && echo $HOSTNAME >> order && rmdir busy"
    cluster = Cluster(lab, 2, file_mounts={"~/code": "code", "/tmp/own": "code"}, setup_commands=[setup])
    cluster.laptop.write("code/file", "text")
    for host in cluster.workers:
        host.as_root("mount --bind /run/lab/disks/head/home /home/tester")
    cluster.up()
    order = cluster.head.read("order").split()
    assert (order[0], sorted(order)) == ("head", ["head", "w1", "w2"])
    assert len(set(cluster.head.read("seen").splitlines())) == 1
    assert [host.sh("cat /tmp/own/file") for host in cluster.workers] == ["text"] * 2
    assert "exited with status" not in cluster.log()
    cluster.down()
    assert [host.raylet() for host in (cluster.head, *cluster.workers)] == [None] * 3


@pytest.mark.slow  # The test of the Python API has two rounds.
def test_rounds_of_up_and_down_each_bring_every_host(lab):
    cluster, rounds = Cluster(lab, 1), 10
    for number in range(rounds):
        assert "the head and 1 worker node" in cluster.up()
        if number % 3 == 0:
            cluster.laptop.sh("rm -rf .rayfleet .ray")
        cluster.down()
    assert cluster.workers[0].read("starts") == "start\n" * rounds

"""One cluster of three hosts, from `up` to `down`. The tests run in order and leave it healthy."""

import json
import re

import pytest

from tests.lab.cluster import Cluster, Launcher
from tests.lab.hosts import ONLY_RAY, PLAIN, PROJECT
from tests.waiting import until

pytestmark = pytest.mark.light
ALL = ["head", "w1", "w2"]


@pytest.fixture(scope="module")
def cluster(shared_lab):
    cluster = Cluster(
        shared_lab,
        workers=2,
        host_options={"programs": ONLY_RAY},
        file_mounts={"~/app": "./app", "/tmp/one file.txt": "~/single.txt"},
        rsync_exclude=["*.log"],
        rayfleet={"processes": 2},
        cluster_synced_files=["~/made-on-head"],
        initialization_commands=["echo init >> ~/steps"],
        setup_commands=["cat ~/app/data.txt >> ~/steps  # a trailing comment", "command -v ray"],
        head_setup_commands=["echo from-head > ~/made-on-head"],
        worker_setup_commands=['echo "$(cat ~/made-on-head) $RAY_HEAD_IP" >> ~/steps'],
    )
    del cluster.config["head_start_ray_commands"], cluster.config["worker_start_ray_commands"]
    cluster.edit(
        provider=cluster.config["provider"] | {"worker_ips": ["w1", *(w.ip for w in cluster.workers[1:])]}
    )
    cluster.laptop.write("app/data.txt", "mounted\n")
    cluster.laptop.write("app/noise.log", "excluded")
    cluster.laptop.write("single.txt", "single")
    # test_plugin.py has a head that lacks rayfleet.
    cluster.head.write(".bashrc", cluster.head.read(".bashrc").replace(ONLY_RAY, f"{PLAIN}/bin"))
    for host in (cluster.head, cluster.workers[0]):
        host.use_rays_own_start()
    cluster.first_up = cluster.up()
    for host in (cluster.head, cluster.workers[0]):
        host.use_rays_own_start(False)
    return cluster


def raylets(cluster):
    return [host.raylet() for host in (cluster.head, *cluster.workers)]


def test_when_up_returns_every_node_is_alive_and_prepared(cluster):
    assert [node["state"] for node in cluster.status()["nodes"]] == ["ready"] * 3
    assert cluster.hosts_that_run_tasks() == ALL
    for host in cluster.workers:
        assert host.read("steps") == f"init\nmounted\nfrom-head {cluster.head.ip}\n"
        assert host.sh("ls app; cat '/tmp/one file.txt'") == "data.txt\nsingle"
    assert "lab is ready: the head and 2 worker nodes" in cluster.first_up
    assert "rayfleet exec cluster.yaml" in cluster.first_up
    assert "\x1b" not in cluster.first_up


def test_status_json_has_the_promised_fields_and_no_secret(cluster):
    printed = cluster.rayfleet("status", "--json").stdout
    status = json.loads(printed)
    assert (status["cluster"], status["demand"]) == ("lab", [])
    pids = [status["coordinator"]["pid"], *(each["pid"] for each in status["coordinator"]["processes"])]
    assert len(pids) == 3
    assert set(pids) <= set(cluster.head.processes())
    assert all({"id", "ip", "type", "state", "reason"} <= node.keys() for node in status["nodes"])
    token = cluster.laptop.read(".ray/auth_token")
    assert len(token) == 64
    assert token not in printed + cluster.rayfleet("logs").stdout + str(cluster.head.processes())
    private = "control.sock auth_token ssh_key deployment.json ~/.ray/auth_token"
    assert set(cluster.head.sh(f"cd .rayfleet/clusters/lab/head; stat -c %a {private}").split()) == {"600"}


def test_exec_gives_clean_streams_and_the_true_exit_status(cluster):
    result = cluster.rayfleet("exec", "cat; command -v ray; echo oops >&2; exit 7", text_in="in\n", expect=7)
    assert (result.stdout, result.stderr) == (f"in\n{PLAIN}/bin/ray\n", "oops\n")


def test_logs_and_status_work_from_the_launcher_and_on_the_head(cluster):
    assert "setup command 2/3: command -v ray\n/run/lab/only-ray/ray" in cluster.rayfleet("logs", "w1").stdout
    assert "Ray runtime started" in cluster.rayfleet("logs", "head").stdout
    assert "w1: ready" in cluster.rayfleet("logs").stdout
    assert "the nodes are" in cluster.rayfleet("logs", "w9", expect=2).stderr
    assert "lab: 3 ready" in cluster.rayfleet("exec", "rayfleet status").stdout


def test_a_second_up_repeats_nothing(cluster):
    before = (
        raylets(cluster),
        [host.read("steps") for host in cluster.workers],
        cluster.peek()["coordinator"],
    )
    cluster.laptop.sh("touch -d tomorrow app/data.txt; echo more >> app/noise.log")
    cluster.head.sh("echo output > app/job-output; echo newer > made-on-head")
    cluster.edit(idle_timeout_minutes=30)
    said = cluster.up()
    assert "nothing restarts" in said
    assert "start command 1" not in said  # Nor does it tell the first `up`'s news again.
    after = (
        raylets(cluster),
        [host.read("steps") for host in cluster.workers],
        cluster.peek()["coordinator"],
    )
    assert after[:2] == before[:2]
    assert after[2]["pid"] == before[2]["pid"]
    assert cluster.workers[0].read("made-on-head") == "newer\n"


def test_a_new_process_count_disturbs_no_node(cluster):
    before = raylets(cluster)
    assert cluster.up("--processes", "1").count(" started\n") == 1  # Earlier coordinators are old news.
    assert len(cluster.peek()["coordinator"]["processes"]) == 1
    assert raylets(cluster) == before


def test_the_log_of_a_launch_and_an_orderly_stop_holds_no_false_alarm(cluster):
    log = cluster.log()
    assert len(re.findall(r"coordinator \d+ started", log)) == 2
    assert not re.search("was killed|old news|Warning|Traceback", log), log


def test_up_after_a_dead_coordinator_tells_only_new_events(cluster):
    head = cluster.head
    head.signal("KILL", *head.processes("internal supervise"), *head.processes("internal coordinate"))
    until(lambda: not head.processes("rayfleet internal") and not head.processes("multiprocessing"))
    assert cluster.up("--processes", "1").count(" started\n") == 1


@pytest.mark.slow  # test_upgrade.py replaces a coordinator too.
def test_a_newer_launcher_replaces_the_coordinator_and_touches_no_node(cluster):
    before = [(host.raylet(), host.read("starts")) for host in (cluster.head, *cluster.workers)]
    cluster.laptop.sh(
        f"mkdir newer; cp -r {PROJECT}/orchestrator {PROJECT}/procs newer; "
        "echo '__version__ = \"99.0\"' >> newer/orchestrator/__init__.py; "
        "PYTHONPATH=newer rayfleet up cluster.yaml"
    )
    assert cluster.peek()["coordinator"]["version"] == "99.0"
    assert [(host.raylet(), host.read("starts")) for host in (cluster.head, *cluster.workers)] == before


def test_the_coordinator_comes_back_after_its_supervisor_is_killed(cluster):
    before, (supervisor,) = raylets(cluster), cluster.head.processes("internal supervise")
    old = cluster.peek()["coordinator"]["pid"]
    cluster.head.signal("KILL", supervisor)
    until(lambda: set(cluster.head.processes("internal coordinate")) - {old})
    until(lambda: cluster.peek()["rollout"] == "ready")
    assert len(cluster.head.processes("internal supervise")) == 1
    assert raylets(cluster) == before


def test_the_coordinator_outlives_ray_stop_and_up_brings_the_same_nodes_back(cluster):
    pid, steps = cluster.peek()["coordinator"]["pid"], cluster.workers[0].read("steps")
    cluster.rayfleet("exec", "ray stop --force")
    until(lambda: cluster.node(cluster.head)["state"] == "failed")
    assert cluster.peek()["coordinator"]["pid"] == pid
    assert "`rayfleet up` starts it again" in cluster.rayfleet("status").stdout
    assert cluster.head.raylet() is None
    cluster.up("--processes", "1")
    assert cluster.hosts_that_run_tasks() == ALL
    assert cluster.workers[0].read("steps") == steps
    assert [node["restarts"] for node in cluster.peek()["nodes"]] == [0] * 3


def test_down_from_a_launcher_with_no_state_leaves_nothing(cluster):
    stranger = Launcher(cluster.lab, "other-laptop")
    stranger.write(cluster.config)
    assert "nothing was changed" in stranger.rayfleet("down", expect=2).stderr
    stranger.down()
    for host in (cluster.head, *cluster.workers):
        until(lambda host=host: not host.processes("sshd"))
        assert host.ray_processes() == {}
        host.until_no_processes()
        assert host.sh("ls .rayfleet/clusters") == ""
    assert "lab is not running" in stranger.rayfleet("status", expect=1).stderr
    stranger.down()

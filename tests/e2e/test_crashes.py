"""Our own processes die, and a host is released and used again; no step runs twice."""

import pytest

from tests.lab.cluster import Cluster
from tests.lab.hosts import START_UP, WITH_EXTRAS
from tests.waiting import until

TASK = """
import json, ray, socket
ray.init()
print(json.dumps(ray.get(ray.remote(lambda: socket.gethostname()).remote())))
"""
SETUP = "echo began >> runs; until [ -e go ]; do sleep 0.1; done; echo ended >> runs"


@pytest.mark.light
def test_a_step_runs_once_though_the_coordinator_its_worker_processes_and_the_line_all_die(lab):
    cluster = Cluster(lab, workers=2, min_workers=1, worker_setup_commands=[SETUP, "echo next >> runs"])
    first, spare = cluster.workers
    up = cluster.begin_up()
    until(lambda: first.read("runs") and cluster.node(cluster.head)["state"] == "ready", seconds=120)
    driver = cluster.begin_python(TASK)
    until(lambda: cluster.peek()["demand"])

    old = cluster.peek()["coordinator"]
    cluster.head.signal("KILL", old["pid"])
    until(lambda: cluster.peek()["coordinator"]["pid"] != old["pid"])
    until(lambda: cluster.node(first).get("state") == "setting-up")
    assert not {each["pid"] for each in old["processes"]} & set(cluster.head.processes())

    def reattached(old):
        return until(lambda: set(first.processes("sshd")) - old and first.processes("rayfleet-call"))

    sessions = set(first.processes("sshd"))
    first.signal("KILL", *sessions)
    reattached(sessions)

    sessions = set(first.processes("sshd"))
    cluster.head.signal("KILL", *(each["pid"] for each in cluster.peek()["coordinator"]["processes"]))
    reattached(sessions)

    sessions = set(first.processes("sshd"))
    first.block("tcp dport 22 drop")
    until(lambda: "no answer" in cluster.node(first)["output"], "the silent line to be given up")
    first.unblock()
    reattached(sessions)

    first.write("go", "")
    assert up.wait() == 0, up.stdout.read()
    assert '"w1"' in driver.stdout.read()
    assert (first.read("runs"), spare.read("runs")) == ("began\nended\nnext\n", "")
    assert cluster.launched() == {"local.cluster.node": 1}


@pytest.mark.light
def test_a_released_host_is_used_again_and_its_release_commands_run_each_time(lab):
    settings = {"release_commands": ['echo "left $RAY_HEAD_IP" >> releases', "false"]}
    cluster = Cluster(
        lab,
        1,
        min_workers=0,
        idle_timeout_minutes=0.05,
        setup_commands=["echo setup >> setups"],
        rayfleet=settings,
    )
    (worker,) = cluster.workers
    plain = worker.read(".bashrc")
    # The first time with the agents of ray[default], which are busy, and must not hold the host.
    worker.write(".bashrc", f"{plain}export PATH={WITH_EXTRAS}:$PATH PYTHONPATH={START_UP}\n")
    cluster.up()
    for times in (1, 2):
        assert cluster.python(TASK) == "w1"
        until(lambda: not cluster.workers_now())
        assert worker.read("releases") == f"left {cluster.head.ip}\n" * times
        assert worker.ray_processes() == {}
        worker.write(".bashrc", plain)
    worker.until_no_processes()  # An SSH connection ends a moment later, or when it has been idle.
    assert worker.read("setups") == "setup\n"
    assert "release command 2/2 exited with status 1" in cluster.log()

"""Raylets that die, freeze or are merely busy, and machines that reboot. The tests run in order."""

import pytest

from tests.lab.cluster import Cluster
from tests.lab.hosts import USER
from tests.waiting import until

pytestmark = pytest.mark.light
RECORDS = ".rayfleet/clusters/lab/nodes"


@pytest.fixture(scope="module")
def cluster(shared_lab):
    cluster = Cluster(
        shared_lab,
        workers=2,
        file_mounts={"~/app": "./app"},
        setup_commands=["echo setup >> setups"],
        auth={"ssh_user": USER},
        rayfleet={"ready_commands": ["test ! -e unplugged"]},
    )
    cluster.laptop.write("app/data.txt", "mounted")
    cluster.head.sh("echo '# my own line' | crontab -")
    cluster.use_agent()  # So the head has no key of the user's to repair with.
    cluster.first_up = cluster.up()
    return cluster


def signal_raylet(cluster, host, name):
    old = cluster.node(host)["ray_node_id"]
    host.signal(name, host.raylet())
    return cluster.until_ready(host, other_than=old)


@pytest.mark.parametrize(("name", "number"), [("KILL", 0), ("STOP", 1)])
def test_a_killed_or_frozen_raylet_is_restarted_without_setup(cluster, name, number):
    victim, bystander = cluster.workers[number], cluster.workers[1 - number]
    untouched, setups = bystander.raylet(), victim.read("setups")
    assert signal_raylet(cluster, victim, name)["restarts"] == 1
    assert len(victim.processes("/raylet/raylet ")) == 1
    assert (bystander.raylet(), victim.read("setups")) == (untouched, setups)
    cause = "the raylet refuses connections" if name == "KILL" else "Ray lists the raylet as dead"
    assert cause in cluster.rayfleet("logs").stdout


def test_a_raylet_that_is_silent_for_a_while_is_left_alone_until_the_gcs_agrees(cluster):
    host = cluster.workers[1]
    raylet = host.raylet()
    host.signal("STOP", raylet)
    until(lambda: "slow to answer" in cluster.node(host)["reason"])
    host.signal("CONT", raylet)
    until(lambda: "answering" in cluster.node(host)["reason"])
    assert host.raylet() == raylet


@pytest.mark.parametrize("record", ["missing", "copied"])
def test_repair_runs_the_whole_pipeline_without_the_nodes_own_record(cluster, record):
    host, other = cluster.workers
    setups = host.read("setups")
    host.use_rays_own_start(record == "missing")
    host.sh(f"rm -r app {RECORDS}/{host.ip}")
    if record == "copied":
        host.as_root(
            f"cp -a /run/lab/disks/{other.name}/home/{RECORDS}/{other.ip} ~tester/{RECORDS}/{host.ip}"
        )
    signal_raylet(cluster, host, "KILL")
    assert (host.read("app/data.txt"), host.read("setups")) == ("mounted", f"{setups}setup\n")


def test_ready_commands_guard_every_start(cluster):
    host = cluster.workers[1]
    starts = host.read("starts")
    host.write("unplugged", "")
    host.signal("KILL", host.raylet())
    until(lambda: "ready command 1/1 exited with status 1" in cluster.node(host)["reason"])
    assert host.read("starts") == starts
    host.sh("rm unplugged")
    cluster.until_ready(host)


def test_a_rebooted_host_rejoins_without_setup(cluster):
    host = cluster.workers[1]
    old, setups = cluster.node(host)["ray_node_id"], host.read("setups")
    host.power_off()
    host.boot()
    cluster.until_ready(host, other_than=old)
    assert host.read("setups") == setups


def test_after_the_head_reboots_the_same_worker_nodes_rejoin_by_themselves(cluster):
    hosts, old = (cluster.head, *cluster.workers), [cluster.node(host) for host in cluster.workers]
    setups = [host.read("setups") for host in hosts]
    assert "runs no cron" in cluster.first_up
    cluster.head.reboot_with_cron()
    until(lambda: cluster.rayfleet("status", expect=None).returncode == 0)
    for host, node in zip(cluster.workers, old, strict=True):
        cluster.until_ready(host, other_than=node["ray_node_id"])
    assert cluster.hosts_that_run_tasks() == ["w1", "w2"]
    assert [host.read("setups") for host in hosts] == setups
    assert "runs no cron" not in cluster.up()
    cluster.down()
    assert cluster.head.sh("crontab -l") == "# my own line"

"""`start` and `stop`, on the head itself."""

import pytest
import yaml

from tests.lab.cluster import ON_EVERY_NODE, Cluster, printed_json, read_until
from tests.waiting import until

START = "rayfleet start --head --autoscaling-config=cluster.yaml"
pytestmark = pytest.mark.light
FLAGS = "--include-dashboard=false --num-cpus 0"


@pytest.fixture
def cluster(lab):
    cluster = Cluster(lab, workers=1, file_mounts={"~/copy": "key"})
    cluster.head.write("key", lab.private_key)
    cluster.head.write("cluster.yaml", yaml.safe_dump(cluster.config))
    return cluster


def hosts_in_ray(cluster):
    until(lambda: cluster.peek()["rollout"] == "ready")
    assert "lab: 2 ready" in cluster.head.rayfleet("status").stdout
    return printed_json(cluster.head.run("python -", ON_EVERY_NODE))


def our_variables_in_ray(head):
    variables = head.sh(f"cat /proc/{head.raylet()}/environ").split("\0")
    return [each for each in variables if each.startswith(("GRPC_VERBOSITY=", "GRPC_ENABLE_FORK_SUPPORT="))]


def test_start_makes_this_machine_the_head_and_stop_can_leave_ray_running_and_releases_nothing(cluster):
    head, (worker,) = cluster.head, cluster.workers
    head.use_rays_own_start()
    secret = "--set 'rayfleet.secrets=[HIDDEN]' --set 'worker_setup_commands=[printenv HIDDEN > seen]'"
    head.sh(f"HIDDEN=hunter2 {START} --processes 3 {secret} {FLAGS}")
    assert hosts_in_ray(cluster) == ["w1"]
    assert (worker.read("copy"), worker.read("seen")) == (cluster.lab.private_key, "hunter2\n")
    assert "HIDDEN=hunter2" in head.sh(f"cat /proc/{head.raylet()}/environ")
    assert cluster.status()["coordinator"]["process_limit"] == 3
    assert not head.processes("cluster.yaml")
    assert not our_variables_in_ray(head)
    again = head.run(f"{START} {FLAGS}")
    assert (again.returncode, "port 6379 (GCS) is held by" in again.stderr, "--address" in again.stderr) == (
        1,
        True,
        True,
    )
    raylet = head.raylet()
    head.sh("rayfleet stop --keep-ray")
    assert raylet
    assert (head.raylet(), head.processes("rayfleet internal")) == (raylet, {})
    assert "No machine was released" in head.sh("rayfleet stop")
    head.until_no_processes()
    assert worker.raylet()


def test_with_block_it_stays_until_a_signal_and_leaves_nothing(cluster):
    blocking = cluster.head.start(f"exec {START} --block {FLAGS}")
    read_until(blocking, f"{cluster.workers[0].ip}: ready")
    cluster.head.signal("TERM", *cluster.head.processes("--block"))
    assert blocking.wait() == 0
    cluster.head.until_no_processes()


def test_with_address_it_joins_a_head_that_has_no_auth_and_leaves_that_ray_alone(cluster):
    head = cluster.head
    head.write(".ray/auth_token", "f" * 64)
    head.sh(f"RAY_AUTH_MODE=disabled ray start --head {FLAGS}")
    for host in (head, *cluster.workers):
        host.environment["RAY_AUTH_MODE"] = "disabled"
        host.sh("echo 'export RAY_AUTH_MODE=disabled' >> .bashrc")
    raylet = head.raylet()
    head.sh(f"{START} --address {head.ip}:6379")
    assert hosts_in_ray(cluster) == ["w1"]
    head.sh("rayfleet stop")
    assert (head.raylet(), head.processes("rayfleet internal")) == (raylet, {})


def test_in_a_cluster_files_own_commands_it_starts_only_ray(cluster):
    cluster.edit(head_start_ray_commands=["rayfleet stop", f"{START} {FLAGS}"])
    cluster.up()
    assert len(cluster.head.processes("internal coordinate")) == 1
    assert not our_variables_in_ray(cluster.head)
    assert cluster.hosts_that_run_tasks() == ["w1"]

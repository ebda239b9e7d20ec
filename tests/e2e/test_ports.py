"""Ports that are taken when Ray is about to start."""

import pytest

from tests.lab.cluster import COUNT_START, WORKER_START, Cluster


@pytest.mark.light
def test_a_taken_port_is_named_and_moved_and_a_leftover_raylet_is_stopped(lab):
    start = f"{WORKER_START} --min-worker-port=11000 --max-worker-port 11005"
    cluster = Cluster(lab, workers=3, worker_start_ray_commands=[COUNT_START, start])
    squatted, leftover, crowded = cluster.workers
    squatted.use_rays_own_start()
    squatter = squatted.listen(8076)
    crowd = crowded.listen(*range(11000, 11006))
    leftover.sh(
        "RAY_AUTH_MODE=disabled ray start --head --include-dashboard=false --object-manager-port=8076"
    )
    old_raylet = leftover.raylet()

    said = cluster.up()

    note = (
        f"port 8076 (object manager) is held by PID {squatter} (python squatter.py 8076); using 8077 instead"
    )
    assert note in said
    assert note in cluster.rayfleet("status").stdout
    assert f"6 of the 6 worker ports are taken, 11000 by PID {crowd}" in said
    assert squatter in squatted.processes()
    assert "--object_manager_port=8077" in squatted.processes()[squatted.raylet()]
    assert old_raylet not in leftover.processes()
    assert "--object_manager_port=8076" in leftover.processes()[leftover.raylet()]
    assert [host.read("starts") for host in cluster.workers] == ["start\n"] * 3
    assert cluster.hosts_that_run_tasks() == ["w1", "w2", "w3"]


@pytest.mark.light
def test_a_clash_that_is_not_moved_around_is_named_and_holds_the_node_until_the_port_is_free(lab):
    cluster = Cluster(lab, workers=2, rayfleet={"on_port_collision": "fail"})
    host, stranger = cluster.workers
    squatter = host.listen(52365)
    stranger.as_root(
        "setsid -f perl -MIO::Socket -e '$s = IO::Socket::INET->new(Listen => 1, LocalPort => 8076);"
        " sleep 300' >/dev/null 2>&1"
    )
    said = cluster.up(expect=3)
    assert f"port 52365 (dashboard agent) is held by PID {squatter}" in said
    assert "add --dashboard-agent-listen-port=PORT" in said
    assert "port 8076 (object manager) is held by a process of user root, probably PID" in said
    assert [each.read("starts") for each in cluster.workers] == ["", ""]
    host.signal("KILL", squatter)
    cluster.until_ready(host)

    stranger.block("iif eth0 tcp dport 8077 drop")
    cluster.edit(rayfleet={})
    assert "Ray was moved to port 8077, which the head cannot reach" in cluster.up(expect=3)

    # A port in a variable is diagnosed from Ray's log.
    late = lab.host("late")
    squatter = late.listen(8076)
    start = "P=8076; RAY_raylet_start_wait_time_s=5 " + WORKER_START.replace("8076", "$P")
    provider = cluster.config["provider"] | {"worker_ips": [late.ip]}
    cluster.edit(provider=provider, worker_start_ray_commands=[start])
    late.use_rays_own_start()
    assert f"Ray could not bind port 8076, which is held by PID {squatter}" in cluster.up(expect=3)

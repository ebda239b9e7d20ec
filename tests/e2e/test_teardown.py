"""Private hosts with damaged files and a frozen coordinator: `up` asks, and `down` gets through."""

import pytest

from tests.lab.cluster import Cluster

HEAD = ".rayfleet/clusters/lab/head"


@pytest.mark.light
@pytest.mark.long
def test_damage_restarts_nothing_unasked_and_stops_no_down(lab):
    cluster = Cluster(lab, 1)
    cluster.up()
    head, (worker,) = cluster.head, cluster.workers
    record, raylet = f".rayfleet/clusters/lab/nodes/{worker.ip}", worker.raylet()

    worker.sh(f"truncate -s -20 {record}/start")
    assert (
        f"restart {worker.ip}: its record of Ray's start is lost or damaged"
        in cluster.rayfleet("up", expect=2).text
    )
    worker.sh(f"echo garbage > {record}/record")
    assert f"set-up {worker.ip}: its record is lost or damaged" in cluster.rayfleet("up", expect=2).text
    head.sh(f"truncate -s 500 {HEAD}/deployment.json")
    assert "deployment.json is damaged" in cluster.rayfleet("up", expect=2).text
    assert worker.raylet() == raylet

    cluster.laptop.sh("truncate -s 0 .rayfleet/host_keys/lab/*")
    head.signal("STOP", *head.processes("internal supervise"), *head.processes("internal coordinate"))
    assert "lab is down: nothing of it runs on 2 machines" in cluster.down()
    assert (head.raylet(), worker.raylet(), head.processes("rayfleet internal")) == (None, None, {})
    assert head.sh("ls .rayfleet/clusters") == ""

"""`up --check-workers`, on a private host. tests/simulator/test_trials.py has the other cases."""

import pytest

from tests.lab.cluster import Cluster

FROM_PYTHON = """
from orchestrator import sdk
try:
    sdk.create_or_update_cluster("cluster.yaml", check_workers=True)
except sdk.ShortOfWorkers as error:
    print(error)
"""


@pytest.mark.light
def test_a_typo_in_worker_setup_is_met_at_once_and_the_host_is_given_back_either_way(lab):
    cluster = Cluster(lab, workers=1, min_workers=0, max_workers=1, worker_setup_commands=["ehco hello"])
    (host,) = cluster.workers

    said = cluster.up("--check-workers", expect=3)
    failure = f"node type local.cluster.node failed on {host.ip}: setup command 1/1 exited with status 127"
    assert f"error: {failure}\n  $ ehco hello\n  | " in said
    assert said.count("ehco: command not found") == 1
    assert "but no node of type local.cluster.node got ready" in said
    assert cluster.workers_now() == []
    assert cluster.laptop.run("python -", FROM_PYTHON).stdout.startswith(failure)

    cluster.edit(worker_setup_commands=["echo hello"])
    assert "got a node ready: local.cluster.node" in cluster.up("--check-workers")
    assert (host.read("starts"), cluster.workers_now(), host.ray_processes()) == ("start\n", [], {})
    host.until_no_processes()

"""`orphan_minutes` on a cloud: first the head's Ray dies, and then the head vanishes."""

import pytest

from tests.clouds.files import cluster_file
from tests.e2e.test_clouds import LIGHT, launcher, of_kind
from tests.lab.busy import SETTINGS, make_busy
from tests.lab.power import install_stand_ins
from tests.waiting import until


@pytest.mark.light
@pytest.mark.long
@pytest.mark.parametrize("kind", ["gcp"])
def test_no_worker_node_bills_for_long_without_ray_or_without_a_head(cloud):
    settings = {"orphan_minutes": 0.2, "eager_launch": True, **SETTINGS}
    user = launcher(cloud, cluster_file(cloud, 2, **LIGHT, rayfleet=settings, idle_timeout_minutes=0.05))
    said = user.up()
    assert ("taking over 2 nodes" in said, "launching 2 nodes" in said) == (True, False)
    head, quiet, busy = (cloud.hosts[vm.id] for vm in of_kind(cloud, "head") + of_kind(cloud, "worker"))
    assert "cannot power themselves off if the head vanishes" in user.rayfleet("status").stdout
    install_stand_ins(busy)
    make_busy(busy)

    head.signal("KILL", *head.processes("gcs_server"))
    until(lambda: user.peek()["orphaned_at"])
    assert "Ray is not running, so quiet worker nodes are" in user.rayfleet("status").stdout
    until(lambda: not quiet.is_on, "the quiet node to be released", 120)
    until(lambda: ["is busy" in (node["held_by"] or "") for node in user.workers_now()] == [True])
    assert (len(cloud.hosts), busy.read("powered-off")) == (3, "")

    cloud.destroy(head.name)
    busy.as_root(
        f"kill -KILL {' '.join(map(str, {**busy.processes('busy.py'), **busy.processes('ray/')}))} || true"
    )
    until(lambda: busy.read("powered-off"), "the node to power itself off", 120)
    cloud.give_notice(busy.name, "TERMINATED")  # As the cloud then lists it.
    user.down()
    assert cloud.instances() == []

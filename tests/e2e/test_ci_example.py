"""`examples/ci.sh`: the cluster goes down however the run ends."""

import pytest

from tests.clouds.files import cluster_file
from tests.e2e.test_clouds import LIGHT, launcher, on_aws
from tests.e2e.test_team import WITH_DASHBOARD
from tests.lab.cluster import read_until
from tests.lab.hosts import PROJECT, WITH_EXTRAS

SCRIPT = f"{PROJECT}/examples/ci.sh cluster.yaml"


@on_aws
@pytest.mark.long
@pytest.mark.light
def test_neither_a_failing_job_nor_a_cancellation_leaves_a_machine(cloud):
    cloud.host_options = {"programs": WITH_EXTRAS}
    runner = launcher(cloud, cluster_file(cloud, **LIGHT | {"head_start_ray_commands": [WITH_DASHBOARD]}))
    result = runner.laptop.run(f"{SCRIPT} sh -c 'echo trained; exit 4'")
    assert (result.returncode, "\ntrained\n" in result.stdout, cloud.instances()) == (4, True, []), (
        result.text
    )
    assert "failed with exit status 4" in runner.laptop.read("rayfleet-history.html")

    runner.edit(setup_commands=["sleep 300"])
    run = runner.laptop.start(f"echo $$; exec {SCRIPT} true")
    pid = run.stdout.readline().strip()
    read_until(run, "setup command 1/1")
    runner.laptop.signal("TERM", pid)
    said = run.stdout.read()
    assert (run.wait(), cloud.instances()) == (143, []), said

"""Ray 2.9, in short. test_every_demand.py has the long form."""

import pytest

from tests.demands import DEMANDS, NODE_TYPES, PRELUDE
from tests.lab import older_ray
from tests.lab.cluster import Sandbox


@pytest.mark.long
@pytest.mark.timeout(900)  # The first run installs it.
def test_on_ray_2_9_a_job_scales_the_cluster_its_idle_node_goes_and_down_leaves_nothing(lab):
    box = Sandbox(lab, NODE_TYPES, older_ray.host_options("ray-2.9-plain", older_ray.PLAIN))
    box.up()
    assert box.status()["ray"]["version"] == older_ray.VERSION
    program, expected = DEMANDS["actors"]
    assert box.launches_for(PRELUDE + program) == expected
    box.down()
    assert box.laptop.processes() == {}

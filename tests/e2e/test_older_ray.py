"""Ray 2.9, in short. test_every_demand.py has the long form."""

import pytest

from tests.demands import DEMANDS, NODE_TYPES, PRELUDE
from tests.e2e.test_team import by_name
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


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_on_ray_2_9_jobs_are_followed_stopped_and_end_the_cluster(lab):
    options = older_ray.host_options("ray-2.9", older_ray.WITH_LIBRARIES)
    box = Sandbox(lab, NODE_TYPES, options, provider={"type": "sandbox", "dashboard": True})
    box.up()
    assert "hello\n" in by_name(box, "job", "submit", "box", "echo hello; exit 5", expect=5).stdout
    by_name(box, "job", "submit", "box", "--id=waits", "--detach", "sleep 300")
    assert "job waits (sleep 300, " in box.rayfleet("status").stdout
    assert by_name(box, "job", "stop", "box", "waits").stdout == "job waits was stopped\n"
    by_name(box, "job", "submit", "box", "--detach", "--stop", "exit 6")
    box.laptop.until_no_processes()
    assert "exit status 6, and was given --stop" in box.rayfleet("history").stdout

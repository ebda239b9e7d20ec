"""Every kind of demand on real nodes, with the newest Ray and with 2.9. Run with: scripts/test -m slow"""

from importlib import metadata

import pytest

from tests.demands import DEMANDS, LABEL_DEMANDS, LIBRARIES, NODE_TYPES, PRELUDE
from tests.e2e.test_idle import check_holders
from tests.lab import older_ray
from tests.lab.cluster import Sandbox
from tests.lab.hosts import WITH_EXTRAS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
NEWEST = metadata.version("ray")
RELEASES = (NEWEST, older_ray.VERSION)


def host_options(release):
    if release == NEWEST:
        return {"programs": WITH_EXTRAS}
    return older_ray.host_options("ray-2.9", older_ray.WITH_LIBRARIES)


def started(lab, release):
    box = Sandbox(lab, NODE_TYPES, host_options(release))
    box.up()
    assert box.status()["ray"]["version"] == release
    return box


@pytest.mark.parametrize("release", RELEASES)
def test_demand_brings_exactly_the_nodes_needed(lab, release):
    box = started(lab, release)
    for kind, (program, expected) in (DEMANDS | LABEL_DEMANDS if release == NEWEST else DEMANDS).items():
        assert box.launches_for(PRELUDE + program) == expected, kind


@pytest.mark.parametrize("release", RELEASES)
def test_rays_libraries_scale_from_zero(lab, release):
    box = started(lab, release)
    for library, program in LIBRARIES.items():
        launched = box.launches_for(f"{PRELUDE}{program}\nrequest_resources(num_cpus=0)")
        assert launched, library
        assert set(launched) <= {"small", "large"} or release != NEWEST, library


def test_on_ray_2_9_a_node_that_holds_anything_is_never_released(lab):
    check_holders(lab, host_options(older_ray.VERSION))

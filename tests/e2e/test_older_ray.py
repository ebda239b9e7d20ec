"""The autoscaling tests once more, on Ray 2.9. Run with: scripts/test -m slow"""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.e2e.test_demand import DEMANDS, LIBRARIES, NODE_TYPES, launches_for
from tests.e2e.test_idle import check_holders
from tests.lab.cluster import Sandbox
from tests.lab.hosts import PROJECT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.version_info >= (3, 12), reason="Ray 2.9 needs Python 3.11 or earlier"),
]
OF_ITS_TIME = [
    "ray[default,data,serve,tune]==2.9.3",
    "click<8.2",
    "numpy<2",
    "pandas<2.2",
    "pyarrow<15",
    "setuptools<70",
]


@pytest.fixture(scope="module")
def old_ray():
    folder = Path(sys.prefix) / "ray-2.9"
    if not (folder / "bin/rayfleet").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *OF_ITS_TIME, "-e", PROJECT], check=True)
    return {"programs": str(folder / "bin")}


@pytest.fixture(scope="module")
def box(shared_lab, old_ray):
    box = Sandbox(shared_lab, NODE_TYPES, old_ray)
    box.up()
    assert box.status()["ray"]["version"] == "2.9.3"
    return box


@pytest.mark.parametrize("kind", DEMANDS)
def test_demand_brings_exactly_the_nodes_needed(box, kind):
    program, expected = DEMANDS[kind]
    assert launches_for(box, program) == Counter(expected)


@pytest.mark.parametrize("library", LIBRARIES)
def test_rays_libraries_scale_from_zero(box, library):
    assert launches_for(box, f"{LIBRARIES[library]}\nrequest_resources(num_cpus=0)")


def test_a_node_that_holds_anything_is_never_released(lab, old_ray):
    check_holders(lab, old_ray)

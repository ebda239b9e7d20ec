"""Real demand on a sandbox cluster. tests/simulator/test_recorded_demand.py has each kind by itself."""

import pytest

from tests.demands import NODE_TYPES, PRELUDE
from tests.lab.cluster import Sandbox, read_until
from tests.waiting import until

pytestmark = pytest.mark.light
MIXED = """
labelled = actors(1, num_cpus=0, label_selector={'zone': 'in(east,north)'})
ray.get(task.options(num_cpus=0, resources={'disk': 0.5}).remote())
group([{'CPU': 1}], 'PACK', bundle_label_selector=[{'zone': 'east'}])
actors(2, num_cpus=0, num_gpus=0.5)
"""


@pytest.fixture(scope="module")
def box(shared_lab):
    box = Sandbox(shared_lab, NODE_TYPES)
    box.laptop.use_rays_own_start()  # The head's log monitor brings our events to drivers.
    box.up()
    box.laptop.use_rays_own_start(False)
    return box


def test_work_runs_on_the_nodes_that_have_its_labels_and_resources(box):
    assert box.launches_for(PRELUDE + MIXED) == {"special": 1, "gpu": 1}


def test_why_and_rays_own_tools_tell_the_same_story(box):
    box.edit(
        max_workers=1, worker_setup_commands=["until [ -e ../go ]; do sleep 0.1; done; test -e ../mended"]
    )
    box.up()
    program = (
        "waiting = [task.remote(), task.options(num_gpus=1).remote(), task.options(num_gpus=4).remote()]\n"
    )
    driver = box.begin_python(f"{PRELUDE}{program}time.sleep(300)")
    until(lambda: len(box.peek()["demand"]) >= 2 and box.workers_now())
    why = box.rayfleet("why").stdout
    assert "(setting-up)" in why
    assert (
        "no node type has 4 GPU; the most is 1\n    to change it: add a node type with `resources: {GPU: 4}`"
        in why
    )

    def ray_status():
        return box.rayfleet("exec", "ray status").stdout

    until(lambda: "setting-up: setup command 1/1" in ray_status().partition("Pending:")[2])
    box.rayfleet("exec", "touch ../go")
    until(
        lambda: (
            "exited with status 1" in box.rayfleet("exec", "ray status -v").stdout.partition("failures:")[2]
        )
    )
    assert "launching 1 node of type" in read_until(driver, "is failed: setup command 1/1 exited")
    most = box.python(
        f"{PRELUDE}print(json.dumps(ray._private.state.state.get_max_resources_from_cluster_config()))"
    )
    assert (most["CPU"], most["GPU"]) == (6, 1)

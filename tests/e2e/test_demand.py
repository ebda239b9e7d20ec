"""Each kind of Ray's demand, on one sandbox cluster that is empty before and after each test."""

from collections import Counter

import pytest

from tests.lab.cluster import Sandbox, read_until
from tests.lab.hosts import WITH_EXTRAS
from tests.waiting import until

NODE_TYPES = {
    "small": {"resources": {"CPU": 1}},
    "large": {"resources": {"CPU": 3}},
    "gpu": {"resources": {"CPU": 1, "GPU": 1}},
    "special": {"resources": {"CPU": 1, "disk": 1}, "labels": {"zone": "east"}, "priority": -1},
}
PRELUDE = """
import json, os, time, ray
from ray.autoscaler.sdk import request_resources
from ray.util import placement_group
ray.init()

@ray.remote
def task(seconds=0):
    time.sleep(seconds)

@ray.remote
class Actor:
    def ping(self): pass

def actors(count, **options):
    made = [Actor.options(**options).remote() for _ in range(count)]
    ray.get([each.ping.remote() for each in made])
    return made

def group(bundles, strategy, **options):
    assert placement_group(bundles, strategy, **options).wait(120)
"""
CPU = {"CPU": 1}
DEMANDS = {
    "tasks": ("ray.get([task.options(num_cpus=2).remote(8) for _ in range(2)])", {"large": 2}),
    "actors": ("actors(1, num_cpus=1)", {"small": 1}),
    "fractions": ("actors(4, num_cpus=0.25)", {"small": 1}),
    "gpu": ("actors(2, num_cpus=0, num_gpus=0.5)", {"gpu": 1}),
    "custom resource": ("ray.get(task.options(resources={'disk': 0.5}).remote())", {"special": 1}),
    "pack": (f"group([{CPU}] * 3, 'PACK')", {"large": 1}),
    "spread": (f"group([{CPU}, {{'GPU': 1, 'CPU': 1}}], 'SPREAD')", {"small": 1, "gpu": 1}),
    "strict pack": (f"group([{CPU}] * 2, 'STRICT_PACK')", {"large": 1}),
    "strict spread": (f"group([{CPU}] * 3, 'STRICT_SPREAD')", {"small": 3}),
    "request_resources": (
        "request_resources(num_cpus=4)\n"
        "while ray.cluster_resources().get('CPU', 0) < 4: time.sleep(0.2)\n"
        "time.sleep(8); assert ray.cluster_resources()['CPU'] == 4; request_resources(num_cpus=0)",
        {"large": 1, "small": 1},
    ),
}
LABEL_DEMANDS = {
    "label": ("ray.get(task.options(label_selector={'zone': 'in(east,north)'}).remote())", {"special": 1}),
    "bundle label": (f"group([{CPU}], 'PACK', bundle_label_selector=[{{'zone': 'east'}}])", {"special": 1}),
}


@pytest.fixture(scope="module")
def box(shared_lab):
    box = Sandbox(shared_lab, NODE_TYPES)
    box.up()
    return box


def launches_for(box, program):
    """Runs the program, waits until its nodes are gone, and returns what was launched."""
    before = box.launched()
    box.rayfleet("exec", "python -", text_in=PRELUDE + program)
    box.until_empty()
    return box.launched() - before


@pytest.mark.parametrize("kind", DEMANDS | LABEL_DEMANDS)
def test_demand_brings_exactly_the_nodes_needed(box, kind):
    program, expected = (DEMANDS | LABEL_DEMANDS)[kind]
    assert launches_for(box, program) == Counter(expected)


LIBRARIES = {
    "data": "assert ray.data.range(100).map(lambda row: {'id': row['id'] * 2}).sum('id') == 9900",
    "tune": (
        "from ray import tune\n"
        "space = {'x': tune.grid_search([1, 2])}\n"
        "tuner = tune.Tuner(lambda config: {'score': config['x']}, param_space=space)\n"
        "assert tuner.fit().get_best_result('score', 'max').metrics['score'] == 2"
    ),
    "serve": (
        "from ray import serve\n"
        "serve.start(proxy_location='Disabled')\n"
        "handle = serve.run(serve.deployment(lambda x: x + 1, name='add').bind())\n"
        "assert handle.remote(1).result() == 2\n"
        "serve.shutdown()"
    ),
}


@pytest.mark.long
def test_rays_libraries_scale_from_zero(lab):
    box = Sandbox(lab, NODE_TYPES, {"programs": WITH_EXTRAS})
    box.up()
    for library, program in LIBRARIES.items():
        launched = launches_for(box, f"{program}\nrequest_resources(num_cpus=0)")
        assert launched, library
        assert set(launched) <= {"small", "large"}, library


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

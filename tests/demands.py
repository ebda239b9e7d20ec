"""Each kind of Ray's demand as a program, with the nodes that it needs."""

from pathlib import Path

RECORDED = Path(__file__).with_name("demands.json")  # By tests/lab/record_demand.py.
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

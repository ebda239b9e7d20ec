"""What keeps a node that has been idle for longer than its timeout."""

import json

import pytest

from tests.lab import busy
from tests.lab.cluster import Sandbox, read_until
from tests.waiting import until

HOLDERS = {
    "task": "tasks or actors use {task: 1}",
    "actor": "it holds actor Keeper 'keeper' of job 01000000",
    "group": "it holds placement group 'spare' of job 01000000",
    "object": "MiB of objects that are still referenced",
    "process": "busy.py) is busy",
}
DRIVER = f"""
import os, subprocess, time, ray
ray.init()
DONE = os.path.expanduser("~/done")

def wait():
    while not os.path.exists(DONE):
        time.sleep(0.2)

def on(kind, function):
    return ray.remote(num_cpus=0, resources={{kind: 1}})(function).remote()

@ray.remote(num_cpus=0)
class Keeper:
    def ping(self): pass

task = on("task", wait)
group = ray.util.placement_group([{{"group": 1}}], name="spare")
value = on("object", lambda: b"x" * 5_000_000)
busy = on("process", lambda: subprocess.Popen("{busy.START}".split()).pid)
node = ray.get(on("actor", lambda: ray.get_runtime_context().get_node_id()))
pin = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
keeper = Keeper.options(name="keeper", scheduling_strategy=pin).remote()
ray.get([keeper.ping.remote(), group.ready(), busy])
ray.wait([value], fetch_local=False)
ray.get(on("control", lambda: None))
print("placed", flush=True)
wait()
ray.get([task, keeper.ping.remote()])
print("intact", len(ray.get(value)), flush=True)
"""


def check_holders(lab, host_options=None):
    types = {kind: {"resources": {"CPU": 0, kind: 1}, "idle_timeout_s": 8} for kind in (*HOLDERS, "control")}
    box = Sandbox(lab, types, host_options, rayfleet=busy.SETTINGS)
    busy.install(box.laptop)
    box.up()
    driver = box.begin_python(DRIVER)
    busy.favour(box.laptop)
    read_until(driver, "placed")

    # The control node fell idle last, so once it has gone, all of the others are past their timeout.
    until(lambda: "control" not in {node["type"] for node in box.workers_now()})
    nodes = {node["type"]: node["id"] for node in box.workers_now()}
    assert set(nodes) == set(HOLDERS)
    for kind, words in HOLDERS.items():
        assert words in box.rayfleet("why", nodes[kind]).stdout
    assert all(node["held_by"] for node in json.loads(box.rayfleet("why", "--json").stdout)["nodes"])

    box.rayfleet("exec", "touch ~/done")
    assert "intact 5000000" in driver.stdout.read()
    until(lambda: [node["type"] for node in box.workers_now()] == ["process"])
    box.laptop.signal("KILL", *box.laptop.processes("busy.py"))
    box.until_empty()
    assert box.launched() == dict.fromkeys(types, 1)


@pytest.mark.long
@pytest.mark.light
def test_a_node_that_holds_anything_is_never_released_and_why_names_the_holder(lab):
    check_holders(lab)

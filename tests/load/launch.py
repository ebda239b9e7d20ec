"""One measured run: `up` to the last node, or a pending task to its result."""

import time
from dataclasses import asdict

from tests.lab.cluster import printed_json
from tests.load import timeline
from tests.load.meter import Meter
from tests.load.scenario import UP_COMMANDS
from tests.waiting import until

_TASK = """
import json, time, ray
ray.init()
began = time.time()
ray.get(ray.remote(lambda: None).remote())
print(json.dumps([time.time() - began]))
"""


def launch(stage, minimum=None, idle_minutes=60, rest=0):
    scenario, meter = stage.scenario, Meter(stage)
    minimum = scenario.nodes if minimum is None else minimum
    stage.describe(minimum, idle_minutes)
    began, up = time.time(), stage.begin_up(UP_COMMANDS[scenario.launcher])
    joined, returned_at = set(), None

    def is_complete():  # With a bare start command no raylet joins, which `up` would wait for.
        return len(joined) >= minimum and (returned_at is not None or scenario.bare_start)

    while not is_complete() and time.time() - began < scenario.limit:
        time.sleep(0.5)
        joined |= {host for host in stage.workers if host not in joined and timeline.count(host, "joined")}
        if not meter.samples or time.time() - meter.samples[-1]["at"] > 2:
            meter.sample()
        if returned_at is None and up.poll() is not None:
            returned_at = time.time()
            assert up.returncode == 0 or scenario.bare_start, (
                f"`up` exited with {up.returncode}:\n{stage.user.laptop.read('up.log')[-2000:]}"
            )
    calls = dict(stage.cloud.calls) if stage.cloud else {}
    nodes = [timeline.of_host(host, began) for host in stage.workers]
    return {
        "scenario": asdict(scenario),
        "is_complete": is_complete(),
        "joined": len(joined),
        "instances": len(stage.hosts),
        "setups": sum(timeline.count(host, "setup") for host in stage.hosts),
        "starts": sum(timeline.count(host, "start") for host in stage.hosts),
        "unprepared": sum(map(timeline.started_unprepared, stage.hosts)),
        "start_seconds": timeline.spread([node["start"] for node in nodes if "start" in node]),
        "up_seconds": returned_at and returned_at - began,
        "phase_seconds": timeline.phases(nodes),
        "api_calls": calls,
        "cpu_seconds": meter.sample()["cpu_seconds"],
        "peak_memory_mb": max(sample["memory_mb"] for sample in meter.samples),
        "peak_descriptors": max(sample["descriptors"] for sample in meter.samples),
        "at_rest": meter.at_rest(rest) if rest else None,
        "head": timeline.of_host(stage.head, began) if stage.head else {},
        "nodes": nodes,
    }


def tasks_from_zero(stage, runs=3):
    result = launch(stage, minimum=0, idle_minutes=0.05)
    if stage.scenario.launcher.endswith("baked"):
        stage.user.laptop.sh("rayfleet bake -y cluster.yaml worker")
    seconds = []
    for _ in range(runs):
        until(lambda: len(stage.cloud.running()) == 1, "the worker node to go", stage.scenario.limit)
        time.sleep(5)  # Ray's autoscaler is still starting when its `up` returns.
        seconds += printed_json(stage.head.run("python -", _TASK))
    return result | {"task_seconds": timeline.spread(seconds)}

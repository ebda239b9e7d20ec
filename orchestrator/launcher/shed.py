"""`down --workers-only`: the coordinator releases the worker nodes, and the head stays."""

import time

from orchestrator.config.frozen import FrozenDict
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.launcher.watching import Audience
from orchestrator.model.text import counted

_DEADLINE_SECONDS = 900.0


def release_workers(head: Head, keep_minimum: bool, audience: Audience) -> None:
    head.status()
    deployment = head.deployment()
    assert deployment is not None
    if not keep_minimum:  # Or they would be launched again at once.
        types = {
            name: each.model_copy(update={"min_workers": 0})
            for name, each in deployment.spec.node_types.items()
        }
        spec = deployment.spec.model_copy(update={"node_types": FrozenDict(types)})
        head.write(
            head.files.deployment, deployment.model_copy(update={"spec": spec}).model_dump_json().encode()
        )
    leaving = {node["id"] for node in head.status("shed")["nodes"] if node["state"] == "releasing"}
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while left := [n for n in head.status()["nodes"] if n["id"] in leaving and n["state"] == "releasing"]:
        if time.monotonic() > deadline:
            raise LaunchError(
                f"{left[0]['id']} is not released yet: {left[0]['output'] or left[0]['reason']}"
            )
        time.sleep(0.5)
    minimums = "" if keep_minimum else ", and min_workers is 0 until the next `up`"
    audience.say(f"released {counted(len(leaving), 'worker node')}; new work still launches more{minimums}")

"""Runs a short driver in the head's own Ray. Its placement groups end with it, however it ends."""

import json
import shlex

from orchestrator.jobs.steps import exports
from orchestrator.model.jobs import HoldSlivers
from orchestrator.remote.session import Session

_DRIVER = """
import json, sys, time, ray
ray.init(address="auto", namespace="_ray_internal_rayfleet", log_to_driver=False, logging_level="ERROR")
groups = [ray.util.placement_group([bundle] * count) for bundle, count in json.loads(sys.argv[1])]
deadline = time.monotonic() + 5
for group in groups:
    group.wait(max(deadline - time.monotonic(), 0.01))
time.sleep(2)
"""


def hold_slivers(session: Session, job: HoldSlivers) -> None:
    groups = [({each.resource: each.size, f"node:{each.ip}": 0.0001}, each.count) for each in job.slivers]
    mode = session.spec.auth_mode
    variables = exports({"RAY_AUTH_MODE": mode} if mode else {})
    session.inside.call("in_rays_python", variables, shlex.join(["-c", _DRIVER, json.dumps(groups)]))

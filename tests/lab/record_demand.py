"""Records what a real GCS says of each program of tests/demands.py, on a head that has no CPU.

Run it as root after a change to them or to Ray's version: python -m tests.lab.record_demand [KIND...]
"""

import base64
import contextlib
import json
import sys
import time

import grpc
from ray.core.generated import autoscaler_pb2

from tests.demands import DEMANDS, LABEL_DEMANDS, LIBRARIES, PRELUDE, RECORDED
from tests.lab.cluster import HEAD_START
from tests.lab.hosts import PLAIN, WITH_EXTRAS, Lab
from tests.waiting import until

_STATE = "/ray.rpc.autoscaler.AutoscalerStateService/GetClusterResourceState"
_SETTLING_SECONDS = 4


def has_demand(reply):
    state = autoscaler_pb2.GetClusterResourceStateReply.FromString(reply).cluster_resource_state
    requests = [*state.pending_resource_requests]
    requests += [each for floor in state.cluster_resource_constraints for each in floor.resource_requests]
    return any(each.request.resources_bundle for each in requests) or state.pending_gang_resource_requests


def record(program, programs):
    with contextlib.closing(Lab()) as lab:
        lab.lighten()
        variables = {"RAY_AUTH_MODE": "disabled", "RAY_enable_autoscaler_v2": "1"}
        head = lab.host("head", programs=programs, environment=variables)
        head.sh(f"{HEAD_START} --no-monitor")
        head.write("driver.py", PRELUDE + program)
        driver = head.start("python driver.py")
        with lab.inside(), grpc.insecure_channel(f"{head.ip}:6379") as channel:
            ask = channel.unary_unary(_STATE)
            until(lambda: has_demand(ask(b"")) or driver.poll() is not None, "demand", 180)
            time.sleep(_SETTLING_SECONDS)
            assert driver.poll() is None, driver.stdout.read()
            return base64.b64encode(ask(b"")).decode()


if __name__ == "__main__":
    texts = {kind: text for kind, (text, _) in (DEMANDS | LABEL_DEMANDS).items()} | LIBRARIES
    replies = json.loads(RECORDED.read_text()) if sys.argv[1:] else {}
    for kind in sys.argv[1:] or texts:
        replies[kind] = record(texts[kind], WITH_EXTRAS if kind in LIBRARIES else f"{PLAIN}/bin")
        RECORDED.write_text(json.dumps(replies, indent=1) + "\n")

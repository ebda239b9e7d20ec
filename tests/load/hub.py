"""Speaks for all stand-in raylets: registers them with the real GCS, and answers its calls and our probes.

It runs as a process inside the lab, and uses Ray's own message classes, so it shares no codec with rayfleet.
"""

import ast
import contextlib
import functools
import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from ray.core.generated import gcs_pb2, gcs_service_pb2, node_manager_pb2

from tests.load.stand_in_ray import CALLS_PORT, HUB, JOIN_PORT

BUSY, DRAINED = Path("/run/lab/busy"), Path("/run/lab/drained")  # A file for each host, by its name.
ASKED = Path("/run/lab/asked")  # Where it exists, each host's file gets the times of the GCS's calls.
_SERVING = b"\x08\x01"
_IDLE_DRAIN = 1
_ORPHAN_SECONDS = 30  # A raylet exits once the GCS has called it dead, and so has stopped asking.
raylets = {}


@functools.cache
def _channel(address):
    return grpc.insecure_channel(address)


class Raylet:
    def __init__(self, lifeline, name, gcs, token, port, object_port, environment):
        self.lifeline, self.gcs, self.token = lifeline, gcs, token
        self.name, self.ip = name, lifeline.getpeername()[0]
        self.busy_at = self.asked_at = time.time()
        self.is_draining = False
        resources = {"CPU": 1, **json.loads(environment.get("RAY_OVERRIDE_RESOURCES", "{}"))}
        self.info = gcs_pb2.GcsNodeInfo(
            node_id=os.urandom(28),
            node_manager_address=self.ip,
            node_manager_hostname=self.name,
            node_name=self.ip,
            node_manager_port=port,
            object_manager_port=object_port,
            resources_total=resources | {f"node:{self.ip}": 1},
            instance_id=environment.get("RAY_CLOUD_INSTANCE_ID", ""),
            node_type_name=environment.get("RAY_NODE_TYPE_NAME", ""),
            start_time_ms=int(time.time() * 1000),
        )

    def tell_gcs(self, method, request):
        call = _channel(self.gcs).unary_unary(f"/ray.rpc.NodeInfoGcsService/{method}")
        metadata = [("authorization", f"Bearer {self.token}")] if self.token else []
        call(request.SerializeToString(), timeout=20, metadata=metadata)

    def is_busy(self):
        return (BUSY / self.name).exists()

    def load(self, _):
        self.asked_at, is_busy = time.time(), self.is_busy()
        self.busy_at = self.asked_at if is_busy else self.busy_at
        with contextlib.suppress(FileNotFoundError), (ASKED / self.name).open("a") as times:
            print(self.asked_at, file=times)
        total = dict(self.info.resources_total)
        usage = gcs_pb2.ResourcesData(
            node_id=self.info.node_id,
            node_manager_address=self.ip,
            resources_total=total,
            resources_available=total | ({"CPU": 0} if is_busy else {}),
            idle_duration_ms=int((self.asked_at - self.busy_at) * 1000),
            is_draining=self.is_draining,
        )
        return node_manager_pb2.GetResourceLoadReply(resources=usage).SerializeToString()

    def drain(self, request):
        is_refused = node_manager_pb2.DrainRayletRequest.FromString(request).reason == _IDLE_DRAIN
        is_refused = is_refused and self.is_busy()
        if not is_refused and not self.is_draining:
            self.is_draining = True
            (DRAINED / self.name).touch()
            threading.Timer(0.2, self.leave).start()
        return node_manager_pb2.DrainRayletReply(is_accepted=not is_refused).SerializeToString()

    def leave(self):
        self.tell_gcs("UnregisterNode", gcs_service_pb2.UnregisterNodeRequest(node_id=self.info.node_id))
        self.hang_up()

    def hang_up(self):
        with contextlib.suppress(OSError):
            self.lifeline.shutdown(socket.SHUT_RDWR)


def _from_its_host(answer):
    def handle(request, context):
        return answer(raylets[context.peer().split(":")[1]], request)

    return grpc.unary_unary_rpc_method_handler(handle)


def _check_health(request, context):
    raylet = raylets[context.peer().split(":")[1]]
    if request and not request.endswith(raylet.info.node_id.hex().encode()):
        context.abort(grpc.StatusCode.NOT_FOUND, "another raylet has this port now")
    return _SERVING


def _attend(lifeline):
    with lifeline, contextlib.suppress(OSError):
        raylet = Raylet(lifeline, **ast.literal_eval(lifeline.makefile().readline()))
        raylets[raylet.ip] = raylet
        try:
            raylet.tell_gcs("RegisterNode", gcs_service_pb2.RegisterNodeRequest(node_info=raylet.info))
        except grpc.RpcError as error:
            lifeline.sendall(error.details().encode())
            return
        lifeline.sendall(b"joined")
        lifeline.settimeout(5)
        while time.time() - raylet.asked_at < _ORPHAN_SECONDS:
            with contextlib.suppress(TimeoutError):
                if not lifeline.recv(1):
                    return


def main():
    node_manager = {
        "GetResourceLoad": _from_its_host(Raylet.load),
        "DrainRaylet": _from_its_host(Raylet.drain),
    }
    health = {"Check": grpc.unary_unary_rpc_method_handler(_check_health)}
    handlers = [
        grpc.method_handlers_generic_handler("ray.rpc.NodeManagerService", node_manager),
        grpc.method_handlers_generic_handler("grpc.health.v1.Health", health),
    ]
    server = grpc.server(ThreadPoolExecutor(2), handlers)
    server.add_insecure_port(f"{HUB}:{CALLS_PORT}")
    server.start()
    listener = socket.create_server((HUB, JOIN_PORT), backlog=1024)
    print("ready", flush=True)
    while True:
        threading.Thread(target=_attend, args=(listener.accept()[0],), daemon=True).start()


if __name__ == "__main__":
    main()

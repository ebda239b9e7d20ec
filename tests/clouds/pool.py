"""Ray's own coordinator server, in this process, behind a relay that injects faults."""

import functools
import http.client
import json
import logging
import threading
from http.server import HTTPServer
from unittest import mock

from ray.autoscaler._private.local import node_provider

from tests.clouds.emulator import ADDRESS, Dropped, Emulator, Vm

with mock.patch.object(logging, "basicConfig"):  # It would take over this process's log.
    from ray.autoscaler.local.coordinator_server import runner_handler

HOSTS = [f"10.77.1.{n}" for n in range(1, 13)]


class Pool(Emulator):
    kind, zones = "pool", ("only",)
    create_call = bulk_call = "create_node"
    list_call, price_call = "non_terminated_nodes", None

    def __init__(self, lab, **options):
        paths = str(lab.disk / "pool.lock"), str(lab.disk / "pool.state")
        state = node_provider.OnPremCoordinatorState(*paths, HOSTS)
        with mock.patch.object(node_provider, "OnPremCoordinatorState", return_value=state):  # Not in /tmp.
            self.hosts_lent = node_provider.LocalNodeProvider({"list_of_node_ips": HOSTS}, None)
        with lab.inside(), mock.patch("socket.getfqdn"):
            self._rays = HTTPServer(("127.0.0.1", 0), runner_handler(self.hosts_lent))
        threading.Thread(target=functools.partial(self._rays.serve_forever, 0.05), daemon=True).start()
        super().__init__(lab, 7000, **options)

    def close(self):
        super().close()
        self._rays.shutdown()
        self._rays.server_close()

    def provider(self, **keys):
        return {"type": "local", "coordinator_address": f"{ADDRESS}:7000", **keys}

    def node_config(self, size=0, spot=False):
        return {}

    def in_process_environment(self):
        return {}

    def instances(self):
        with self.lock:
            lent = self.hosts_lent.non_terminated_nodes({})
            return [Vm(name, "only", "", self.hosts_lent.node_tags(name), "running") for name in lent]

    running = instances

    def destroy(self, name):
        with self.lock:
            self.hosts_lent.terminate_node(name)

    def throttle(self):
        raise Dropped

    def deny(self, name):
        return 403, {}, b"a proxy forbids it"

    def route(self, request):
        def serve():
            connection = http.client.HTTPConnection(*self._rays.server_address)
            try:
                connection.request(request.command, request.path, request.body)
                return 200, {}, connection.getresponse().read()
            except http.client.RemoteDisconnected:
                raise Dropped from None
            finally:
                connection.close()

        return json.loads(request.body)["type"], serve

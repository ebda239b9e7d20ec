"""Reads the GCS on a thread of its own, so that the coordinator's loop never waits for it."""

import threading
from collections.abc import Callable
from typing import Any

from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.gcs.codec import DEAD, read_demand, read_node
from orchestrator.gcs.endpoint import Hints, locate
from orchestrator.model.inspection import Versions
from orchestrator.model.ray_state import RayOutage, RayState

POLL_SECONDS = 0.2


class GcsWatcher:
    def __init__(self, hints: Hints, clock: Callable[[], float]) -> None:
        self.hints = hints
        self._clock = clock
        self.client: GcsClient | None = None
        self._roll: object = None
        self._cluster_id, self._versions = "", Versions("")
        self._infos: list[Any] = []

    def run(self, post: Callable[[RayState | RayOutage], None], stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            post(self.look())

    def look(self) -> RayState | RayOutage:
        at = self._clock()
        try:
            if self.client is None:
                endpoint = locate(self.hints)
                if endpoint is None:
                    return RayOutage(at, "no GCS runs on the head", is_down=True)
                self.client = GcsClient(endpoint)
            return self._read(self.client, at)
        except OSError as error:
            return RayOutage(at, f"its credentials cannot be read: {error}", is_down=False)
        except GcsError as error:
            client, self.client = self.client, None
            if client:
                client.close()
            return RayOutage(at, str(error), error.is_refused)

    def _read(self, client: GcsClient, at: float) -> RayState:
        state = client.state()
        states = {node.id: node for node in state.nodes}
        roll = (client, state.session, {node.id: node.status == DEAD for node in state.nodes})
        if roll != self._roll or not self._versions.python:  # The rest changes only with the nodes.
            self._cluster_id, self._versions, self._infos = (
                client.cluster_id(),
                client.versions(),
                client.nodes(),
            )
            self._roll = roll
        stored = None if state.constraints else client.get(b"autoscaler_resource_request")
        nodes = tuple(read_node(info, states[info.id], at) for info in self._infos if info.id in states)
        demand = read_demand(state, stored)
        return RayState(
            at, self._cluster_id, client.endpoint.address, self._versions, nodes, demand, state.session
        )

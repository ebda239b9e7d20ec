"""Reads the GCS on a thread of its own, so that the coordinator's loop never waits for it."""

import threading
from collections.abc import Callable
from typing import Any

from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.gcs.codec import DEAD, read_demand
from orchestrator.gcs.endpoint import Hints, locate
from orchestrator.gcs.raylets import Raylets
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.demand import Demand
from orchestrator.model.inspection import Versions
from orchestrator.model.ray_state import RayOutage, RayState

POLL_SECONDS = 0.2
_NODES_A_SECOND = 100  # Reading every node is what costs, so in a large cluster that is done less often.
_LONGEST_PAUSE = 2.0
_HASTE = 4


class GcsWatcher:
    def __init__(self, hints: Hints, clock: Callable[[], float]) -> None:
        self.hints = hints
        self._clock = clock
        self.client: GcsClient | None = None
        self._roll: object = None
        self._cluster_id, self._versions = "", Versions("")
        self._raylets = Raylets()
        self._outline: object = None
        self._stored: tuple[GcsClient | None, bytes | None] = None, None
        self._last: RayState | None = None
        self.is_awaited = False  # Set while a node waits to be seen in Ray, or to leave it.

    def run(self, post: Callable[[RayState | RayOutage], None], stop: threading.Event) -> None:
        """New demand and new nodes are posted at once."""
        while not stop.wait(POLL_SECONDS):
            last, seen = self._last, self.look()
            if seen is not last:
                post(seen)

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
            self._last = None
            return RayOutage(at, f"its credentials cannot be read: {error}", is_down=False)
        except GcsError as error:
            client, self.client = self.client, None
            if client:
                client.close()
            return RayOutage(at, str(error), error.is_refused)

    def _read(self, client: GcsClient, at: float) -> RayState:
        state = client.state()
        pause = min(len(state.nodes) / _NODES_A_SECOND, _LONGEST_PAUSE) / (_HASTE if self.is_awaited else 1)
        is_due = self._last is None or at - self._last.at >= pause
        demand = read_demand(state, self._stored_request(client, state, is_due))
        outline = client, state.session, len(state.nodes), demand
        if self._last is None or is_due or outline != self._outline:
            self._last, self._outline = self._read_nodes(client, state, demand, at), outline
        return self._last

    def _stored_request(self, client: GcsClient, state: Any, is_due: bool) -> bytes | None:
        """Just a driver that began before our first report puts it only there, so that can wait a moment."""
        if state.constraints:
            self._stored = None, None
        elif is_due or self._stored[0] is not client:
            self._stored = client, client.get(b"autoscaler_resource_request")
        return self._stored[1]

    def _read_nodes(self, client: GcsClient, state: Any, demand: Demand, at: float) -> RayState:
        states = {node.id: node for node in map(MESSAGES["NodeState"].FromString, state.nodes)}
        roll = (client, state.session, {key: node.status == DEAD for key, node in states.items()})
        if roll != self._roll or not self._versions.python:  # The rest changes only with the nodes.
            self._cluster_id, self._versions = client.cluster_id(), client.versions()
            self._raylets.identify(client.nodes())
            self._roll = roll
        nodes = self._raylets.read(states, at)
        about = self._cluster_id, client.endpoint.address, self._versions
        return RayState(at, *about, nodes, demand, state.session, client.sends_token)

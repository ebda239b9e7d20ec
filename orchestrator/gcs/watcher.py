"""Reads the GCS on a thread of its own, so that the coordinator's loop never waits for it."""

import threading
from collections.abc import Callable
from typing import Any

from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.gcs.endpoint import Endpoint, Hints, locate
from orchestrator.model.inspection import Versions
from orchestrator.model.ray_state import RayNode, RayOutage, RayState

POLL_SECONDS = 0.2
_DEATHS = {1: "it was stopped", 2: "it stopped answering the GCS", 3: "preempted", 4: "drained"}


class GcsWatcher:
    def __init__(self, hints: Hints, clock: Callable[[], float]) -> None:
        self.hints = hints
        self._clock = clock
        self._client: GcsClient | None = None
        self._versions: tuple[str, Versions] | None = None

    @property
    def endpoint(self) -> Endpoint | None:
        client = self._client
        return client.endpoint if client else None

    def run(self, post: Callable[[RayState | RayOutage], None], stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            post(self.look())

    def look(self) -> RayState | RayOutage:
        at = self._clock()
        try:
            if self._client is None:
                endpoint = locate(self.hints)
                if endpoint is None:
                    return RayOutage(at, "no GCS runs on the head", is_down=True)
                self._client = GcsClient(endpoint)
            return self._read(self._client, at)
        except OSError as error:
            return RayOutage(at, f"its credentials cannot be read: {error}", is_down=False)
        except GcsError as error:
            client, self._client = self._client, None
            if client:
                client.close()
            return RayOutage(at, str(error), error.is_refused)

    def _read(self, client: GcsClient, at: float) -> RayState:
        cluster_id = client.cluster_id()
        if self._versions is None or self._versions[0] != cluster_id or not self._versions[1].python:
            self._versions = cluster_id, client.versions()
        nodes = tuple(map(_node, client.nodes()))
        return RayState(at, cluster_id, client.endpoint.address, self._versions[1], nodes)


def _node(info: Any) -> RayNode:
    death = _DEATHS.get(info.death.reason, "")
    return RayNode(
        info.id.hex(),
        info.instance_id,
        info.ip,
        info.port,
        info.state == 0,
        info.is_head,
        info.started_ms,
        death,
    )

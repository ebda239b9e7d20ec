"""How the launcher tells its caller what is going on, and follows a deployment until it is decided."""

import logging
import time
from typing import Protocol

from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, Status
from orchestrator.model.deployment import Deployment

COORDINATOR_PATIENCE = 60.0
_POLL_SECONDS = (0.15, 1.0)
_NODES_A_SECOND = 100  # A status has every node in it, so a large cluster is asked less often.


class Audience(Protocol):
    def say(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def show(self, status: Status) -> None: ...

    def confirm(self, question: str) -> None:
        """Raises if the answer is no."""


class LogAudience:
    """For callers that have no terminal: it writes to the `rayfleet` logger, and answers yes."""

    _log = logging.getLogger("rayfleet")

    def say(self, text: str) -> None:
        self._log.info("%s", text)

    def warn(self, text: str) -> None:
        self._log.warning("%s", text)

    def show(self, status: Status) -> None:
        for event in status["events"]:
            self.say(": ".join(filter(None, (event["node"], event["state"], event["text"]))))

    def confirm(self, question: str) -> None:
        pass


def follow(head: Head, status: Status, deployment: Deployment, audience: Audience) -> Status:
    coordinator = status["coordinator"]["pid"]
    while True:
        if status["deployment"] != deployment.id:
            other = head.deployment()
            if other is None or (other.spec.node_types, other.spec.head_commands, other.mounts) != (
                deployment.spec.node_types,
                deployment.spec.head_commands,
                deployment.mounts,
            ):
                raise LaunchError("another `rayfleet up` has changed this cluster in the meantime")
        audience.show(status)
        if status["rollout"] != "working":
            return status
        after = status["last_event"]
        time.sleep(min(max(len(status["nodes"]) / _NODES_A_SECOND, _POLL_SECONDS[0]), _POLL_SECONDS[1]))
        reply = head.ask("status", after, COORDINATOR_PATIENCE)
        if reply and reply["coordinator"]["pid"] != coordinator:  # A new one does not know that we wait.
            coordinator = reply["coordinator"]["pid"]
            reply = head.ask("apply", after, COORDINATOR_PATIENCE)
        if reply is None:
            raise head.silence()
        status = reply

"""Machines as a provider knows them, and requests for more."""

import enum
from dataclasses import dataclass

from orchestrator.model.text import slug


@dataclass(frozen=True)
class Machine:
    id: str
    node_type: str
    ip: str  # The address that the other nodes use.
    is_head: bool = False
    ssh_port: int = 22
    token: str = ""  # Of the launch that made it. A private host gets a new one each time it is used.
    public_ip: str | None = None
    launch_digest: str = ""  # Of the node_config that it was made from, where that has a meaning.


@dataclass(frozen=True)
class LaunchRequest:
    """Sending the same token again must never make more machines."""

    token: str
    node_type: str
    count: int
    reason: str = ""
    hosts: tuple[str, ...] = ()  # Which ones, where machines come from a list.


class Refusal(enum.Enum):
    RETRY = "retry"  # The outcome is unknown or the trouble passing: ask again with the same token.
    ELSEWHERE = "no capacity"
    QUOTA = "over quota"
    FATAL = "refused"


class ProviderError(Exception):
    def __init__(self, refusal: Refusal, message: str) -> None:
        super().__init__(refusal, message)
        self.refusal, self.message = refusal, message

    def __str__(self) -> str:
        return self.message


def node_marker(cluster: str, machine: Machine) -> str:
    """The value of RAYFLEET_NODE in every process that we start for a node."""
    return f"{slug(cluster)}/{slug(machine.id)}"

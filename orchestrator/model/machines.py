"""Machines as a provider knows them, and requests for more."""

import enum
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.text import slug

Phase = Literal["up", "stopping", "stopped", "ending", "gone"]


@dataclass(frozen=True)
class Machine:
    id: str
    node_type: str
    ip: str  # The address that the other nodes use.
    is_head: bool = False
    ssh_port: int = 22
    token: str = ""  # Of the launch that made it. A private host gets a new one each time it is used.
    public_ip: str | None = None
    ssh_user: str | None = None  # Where it is not `auth.ssh_user`.
    ssh_alias: str = ""  # Its name in the launcher's SSH configuration.

    # The rest is known only on a cloud.
    launch_digest: str = ""  # Of the node_config that it was made from.
    phase: Phase = "up"
    zone: str = ""
    machine_type: str = ""
    created_at: float = 0.0
    is_spot: bool = False
    is_preempted: bool = False  # The cloud is taking it back, or has.
    is_vouched: bool = False  # Ray's launcher made it, and tagged it as set up.
    fault: str = ""  # Why the cloud ended it, where that was no preemption and nobody's wish.
    closing_since: int | None = None
    key_name: str = ""
    spot_request: str = ""
    lasting_disks: tuple[str, ...] = ()


@dataclass(frozen=True)
class LaunchRequest:
    """Sending the same token again must never make more machines."""

    token: str
    node_type: str
    count: int
    reason: str = ""
    hosts: tuple[str, ...] = ()  # Which ones, where machines come from a list.
    is_head: bool = False
    tried: tuple[str, ...] = ()  # Places that earlier requests for the same nodes have asked.
    avoid: tuple[str, ...] = ()  # Places that were sold out lately, to be asked last.
    attempt: int = 0  # How often this very request has been sent before.

    def in_next_place(self, token: str, tried: str, count: int) -> "LaunchRequest":
        """A token holds for one zone only, so each place gets a request of its own."""
        return replace(self, token=token, count=count, tried=(*self.tried, tried), attempt=0)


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


def outside_address(spec: ClusterSpec, machine: Machine) -> str | None:
    """Where the launching machine reaches it."""
    provider = spec.provider
    if provider.type in ("local", "sandbox"):
        return machine.public_ip or machine.ssh_alias or machine.ip
    if spec.auth.ssh_proxy_command and spec.auth.ssh_proxy_use_node_id:
        return machine.id
    is_inside = provider.use_internal_ips and not (machine.is_head and provider.use_external_head_ip)
    return machine.ip if is_inside else machine.public_ip

"""Private hosts, listed in the cluster file. Launching one only claims it."""

import ipaddress
import socket
from collections.abc import Sequence

from orchestrator.config.spec import ClusterSpec, Host
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.providers.claims import Claims


class LocalProvider:
    def __init__(self, spec: ClusterSpec, head_files: HeadFiles | None) -> None:
        self._spec = spec
        self._claims = Claims(head_files.root / "claims") if head_files else None

    def find_head(self) -> Machine:
        host = self._spec.head_host
        assert host is not None
        public = self._spec.provider.external_head_ip
        return Machine(host.id, self._spec.head_node_type, host.name, True, host.port, public_ip=public)

    def resolve(self) -> ClusterSpec:
        return self._spec

    def list_workers(self) -> list[Machine]:
        if self._claims:
            return self._claims.machines()
        # Only the head knows which are in use, so from elsewhere any of them may be.
        return [Machine(host.id, "", host.name, ssh_port=host.port) for host in self._spec.worker_hosts]

    def launch(self, request: LaunchRequest) -> ProviderReply:
        assert self._claims is not None
        hosts = (host for host in self._spec.worker_hosts if host.id in request.hosts)
        return ProviderReply(tuple(self._claims.take(request, (_machine(host, request) for host in hosts))))

    def release(self, machines: Sequence[Machine], discard: bool = False) -> None:
        if self._claims:
            self._claims.give_back(machines)


def _machine(host: Host, request: LaunchRequest) -> Machine:
    return Machine(host.id, request.node_type, address_of(host.name), False, host.port, request.token)


def address_of(name: str) -> str:
    """A host's own name often resolves to loopback on that host. The name then serves others better."""
    try:
        address = socket.gethostbyname(name)
    except (OSError, UnicodeError):
        return name
    return name if ipaddress.ip_address(address).is_loopback else address

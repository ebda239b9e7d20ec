"""Private hosts, listed in the cluster file. Launching one only claims it."""

import ipaddress
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from orchestrator.config.spec import ClusterSpec, ListedHost
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import LaunchRequest, Machine, ProviderError, Refusal
from orchestrator.providers.claims import Claims
from orchestrator.remote.shell import AccessDenied
from orchestrator.remote.ssh_config import settings_for


class LocalProvider:
    def __init__(self, spec: ClusterSpec, head_files: HeadFiles | None) -> None:
        self._spec = spec
        self._claims = Claims(head_files.root / "claims") if head_files else None

    def find_head(self) -> Machine:
        assert self._spec.head_host is not None
        head = _machine(self._configured(self._spec.head_host), self._spec.head_node_type)
        return replace(head, is_head=True, public_ip=self._spec.provider.external_head_ip)

    def resolve(self) -> ClusterSpec:
        with ThreadPoolExecutor(8) as threads:
            return self._spec.model_copy(
                update={"worker_hosts": tuple(threads.map(self._configured, self._spec.worker_hosts))}
            )

    def list_workers(self) -> list[Machine]:
        if self._claims:
            return self._claims.machines()
        # Only the head knows which are in use, so from elsewhere any of them may be.
        return [_machine(host, "") for host in self.resolve().worker_hosts]

    def _configured(self, host: ListedHost) -> ListedHost:
        """With what the launching machine's SSH configuration says, which the head cannot know."""
        if host.alias:
            return host
        try:
            settings = settings_for(host.name)
        except AccessDenied as error:
            raise ProviderError(Refusal.FATAL, str(error)) from error
        # An address, or a name that leads to a tunnel's near end, is what the other nodes must use.
        is_for_us_alone = (
            _as_address(host.name) or settings.host == "localhost" or _is_loopback(settings.host)
        )
        is_redirected = is_for_us_alone and settings.host != host.name
        return host.model_copy(
            update={
                "alias": host.name,
                "name": host.name if is_for_us_alone else settings.host,
                "port": host.port if is_redirected else settings.port_or(host.port),
                "user": host.user or (None if self._spec.auth.ssh_user else settings.user),
            }
        )

    def launch(self, request: LaunchRequest) -> ProviderReply:
        assert self._claims is not None
        hosts = (host for host in self._spec.worker_hosts if host.id in request.hosts)
        machines = (
            replace(_machine(host, request.node_type), ip=address_of(host.name), token=request.token)
            for host in hosts
        )
        return ProviderReply(tuple(self._claims.take(request, machines)))

    def release(self, machines: Sequence[Machine], discard: bool = False) -> None:
        if self._claims:
            self._claims.give_back(machines)


def _machine(host: ListedHost, node_type: str) -> Machine:
    return Machine(
        host.id, node_type, host.name, ssh_port=host.port, ssh_user=host.user, ssh_alias=host.alias
    )


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _as_address(name)
    return address is not None and address.is_loopback


def address_of(name: str) -> str:
    """A host's own name often resolves to loopback on that host. The name then serves others better."""
    try:
        address = socket.gethostbyname(name)
    except (OSError, UnicodeError):
        return name
    return name if _is_loopback(address) else address

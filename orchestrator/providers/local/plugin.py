"""Private hosts, listed in the cluster file. Launching one only claims it."""

import ipaddress
import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from orchestrator.config.defaults import STUB_CONFIG, Defaults
from orchestrator.config.spec import HOST_LIST, ClusterSpec, ListedHost
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Disk, LaunchRequest, Machine, Outcome
from orchestrator.model.outline import Outline
from orchestrator.providers.claims import Claims
from orchestrator.providers.contract import Client, Plugin, fatal
from orchestrator.remote.shell import AccessDenied
from orchestrator.remote.ssh_config import settings_for


class Local(Plugin):
    traits = HOST_LIST
    defaults = Defaults(
        head_node_type="local.cluster.node",
        node_types={"local.cluster.node": {}},
        head_start=(
            "ray stop",
            f"ulimit -c unlimited; ray start --head --port=6379 --autoscaling-config={STUB_CONFIG}",
        ),
        worker_start=("ray stop", "ray start --address=$RAY_HEAD_IP:6379"),
    )

    def for_section(self, provider: Mapping[str, object]) -> Plugin:
        if not provider.get("coordinator_address"):
            return self
        from orchestrator.providers.local.pool import Pool

        return Pool()

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        return LocalProvider(spec, files, head) if spec.head_host else super().connect(spec, files, head)


class LocalProvider(Client):
    def __init__(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> None:
        super().__init__(spec)
        self._claims, self._head = Claims(files.root / "claims") if files else None, head

    def resolve(self) -> ClusterSpec:
        with ThreadPoolExecutor(8) as threads:
            hosts = tuple(threads.map(self._configured, self.spec.worker_hosts))
        self.spec = self.spec.model_copy(update={"worker_hosts": hosts})
        return self.spec

    def machines(self) -> list[Machine]:
        """Only the head knows which hosts are in use."""
        spec = self.spec
        if self._head is None:
            assert spec.head_host is not None
            head = Machine.listed(self._configured(spec.head_host), spec.head_node_type)
            self._head = replace(head, is_head=True, public_ip=spec.provider.external_head_ip)
        return [self._head, *(self._claims.machines() if self._claims else ())]

    def outline(self) -> Outline:
        auth = self.spec.auth
        return Outline(
            login=f"{auth.ssh_user or 'your user'}, with {auth.ssh_private_key or 'your own keys'}"
        )

    def _configured(self, host: ListedHost) -> ListedHost:
        """With what the launching machine's SSH configuration says, which the head cannot know."""
        if host.alias:
            return host
        try:
            settings = settings_for(host.name)
        except AccessDenied as error:
            raise fatal(str(error)) from error
        # An address, or a name that leads to a tunnel's near end, is what the other nodes must use.
        is_tunnel = settings.host == "localhost" or is_loopback(settings.host)
        is_for_us_alone = _as_address(host.name) or is_tunnel
        is_redirected = is_for_us_alone and settings.host != host.name
        name = host.name if is_for_us_alone else settings.host
        port = host.port if is_redirected else settings.port_or(host.port)
        user = host.user or (None if self.spec.auth.ssh_user else settings.user)
        return host.model_copy(update={"alias": host.name, "name": name, "port": port, "user": user})

    def launch(self, request: LaunchRequest) -> ProviderReply:
        assert self._claims is not None
        hosts = (host for host in self.spec.worker_hosts if host.id in request.hosts)
        machines = (
            replace(Machine.listed(host, request.node_type), ip=address_of(host.name), token=request.token)
            for host in hosts
        )
        return ProviderReply(tuple(self._claims.take(request, machines)))

    def release(self, machines: Sequence[Machine], disk: Disk = "usual") -> dict[str, Outcome]:
        if self._claims:
            self._claims.give_back(machines)
        return {machine.id: Outcome() for machine in machines}


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = _as_address(name)
    return address is not None and address.is_loopback


def address_of(name: str) -> str:
    """A host's own name often resolves to loopback on that host. The name then serves others better."""
    try:
        address = socket.gethostbyname(name)
    except (OSError, UnicodeError):
        return name
    return name if is_loopback(address) else address

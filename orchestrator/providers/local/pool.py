"""Hosts that Ray's coordinator server lends to several clusters."""

import http.client
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from orchestrator.config.diagnostics import Findings
from orchestrator.config.spec import POOL, ClusterSpec
from orchestrator.model.checks import Check
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Disk, LaunchRequest, Machine, Outcome, ProviderError, Refusal
from orchestrator.model.outline import Outline
from orchestrator.model.text import counted
from orchestrator.providers import tags
from orchestrator.providers.cloud import tagged, tags_for_node_provider
from orchestrator.providers.contract import Client, Plugin, fatal
from orchestrator.providers.local.plugin import Local, is_loopback
from orchestrator.providers.own_folder import locked, own_folder

_TIMEOUT_SECONDS = 30
_MOST_BYTES = 16 * 2**20
_RESULTS = {"non_terminated_nodes": list, "node_tags": dict, "internal_ip": str}


def _server(spec: ClusterSpec) -> tuple[str, int] | None:
    try:
        parts = urlsplit(f"//{spec.provider.coordinator_address}")
        host = (parts.hostname or "").encode("idna").decode()
        return (
            (host, parts.port) if re.fullmatch(r"[\w.:%-]+", host) and parts.port and not parts.path else None
        )
    except ValueError:
        return None


class Pool(Plugin):
    traits = POOL
    defaults = Local.defaults

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        super().check(spec, findings)
        where = "provider", "coordinator_address"
        if (server := _server(spec)) is None:
            findings.block(where, "expected a host and a port", "write it as 10.0.0.5:7000")
        elif server[0] == "localhost" or is_loopback(server[0]):
            findings.warn(where, "the head must reach the server too", "give an address that all hosts reach")
        for key in ("head_ip", "worker_ips", "external_head_ip"):
            if getattr(spec.provider, key):
                cause = "every host comes from the pool at `coordinator_address`"
                findings.block(("provider", key), cause, "remove one of the two keys")

    def place(self, spec: ClusterSpec) -> str:
        return str(spec.provider.coordinator_address)

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        server = _server(spec)
        return PoolProvider(spec, files, *server) if server else super().connect(spec, files, head)


class PoolProvider(Client):
    """The server frees a host whoever holds it, and lends more at each repeat. So each change looks first."""

    def __init__(self, spec: ClusterSpec, files: HeadFiles | None, host: str, port: int) -> None:
        super().__init__(spec)
        self._host, self._port, self._lock = host, port, own_folder(spec, files) / "pool.lock"
        self._name, self._ours = f"the pool at {spec.provider.coordinator_address}", {tags.CLUSTER: spec.name}
        self._addresses: dict[tuple[str, str], str] = {}

    def check(self) -> list[Check]:
        try:
            lent = counted(len(self._ask("non_terminated_nodes", {})), "host")
        except ProviderError as error:
            return [Check("pool", "", "failed", error.cause, "start Ray's coordinator server there")]
        hosts = Check("login", "", "unknown", "the server does not tell which hosts are free", "run `up`")
        return [Check("pool", "", "ok", f"{self._name} answers, and has lent {lent}"), hosts]

    def outline(self) -> Outline:
        auth = self.spec.auth
        login = f"{auth.ssh_user or 'your user'}, with {auth.ssh_private_key or 'your own keys'}"
        return Outline(account=self._name, login=login)

    def machines(self) -> list[Machine]:
        with locked(self._lock):  # A launch holds more hosts than it keeps, for a moment.
            return self._machines({})

    def launch(self, request: LaunchRequest) -> ProviderReply:
        """The server lends its first free hosts, so those that have failed are taken and given back."""
        own = {tags.TOKEN: request.token}
        try:
            with locked(self._lock):
                held = self._machines(own)
                if (missing := request.count - len(held)) > 0:
                    values = tags_for_node_provider(self.spec, request) | self._ours
                    self._ask("create_node", {}, values, missing + len(request.avoid))
                    # Only these go back: a listing may have shown the others, whose setup has then begun.
                    new = [
                        machine for machine in self._machines(own) if machine.id not in {m.id for m in held}
                    ]
                    new.sort(key=lambda machine: machine.id in request.avoid)
                    if spare := [machine.id for machine in new[missing:]]:
                        self._ask("terminate_nodes", spare)
                    held += new[:missing]
        except ProviderError as error:
            return ProviderReply(error=error)
        if not held:
            return ProviderReply(
                error=ProviderError(Refusal.ELSEWHERE, f"every host of {self._name} is in use")
            )
        return ProviderReply(tuple(held))

    def release(self, machines: Sequence[Machine], disk: Disk = "usual") -> dict[str, Outcome]:
        try:
            with locked(self._lock):
                ours = {machine.use for machine in self._machines({})}
                if due := [machine.id for machine in machines if machine.use in ours]:
                    self._ask("terminate_nodes", due)
        except ProviderError as error:
            return {machine.id: Outcome(error) for machine in machines}
        return {machine.id: Outcome() for machine in machines}

    def tag(self, machine: Machine, values: Mapping[str, str]) -> None:
        with locked(self._lock):
            if machine.id in self._ask("non_terminated_nodes", self._ours):
                self._ask("set_node_tags", machine.id, dict(values))

    def _machines(self, wanted: dict[str, str]) -> list[Machine]:
        found = {
            name: self._ask("node_tags", name)
            for name in self._ask("non_terminated_nodes", self._ours | wanted)
        }
        port = self.spec.auth.ssh_port or 22
        return [
            tagged(values, id=name, ip=self._address(name, values), ssh_alias=name, ssh_port=port)
            for name, values in found.items()
            if values.get(tags.CLUSTER) == self.spec.name
        ]

    def _address(self, name: str, values: Mapping[str, str]) -> str:
        """As the server resolves it. It hangs up on a name that it cannot, which must hide no other host."""
        if (key := (name, values.get(tags.TOKEN, ""))) not in self._addresses:
            try:
                address = self._ask("internal_ip", name)
            except ProviderError:
                return name
            self._addresses = {k: v for k, v in self._addresses.items() if k[0] != name}
            self._addresses[key] = name if is_loopback(address) else address
        return self._addresses[key]

    def _ask(self, method: str, *arguments: object) -> Any:
        connection = http.client.HTTPConnection(self._host, self._port, timeout=_TIMEOUT_SECONDS)
        try:
            connection.request("GET", "/", json.dumps({"type": method, "args": arguments}))
            reply = connection.getresponse()
            if reply.status >= 500:
                raise http.client.HTTPException(f"status {reply.status}")
            result = json.loads(reply.read(_MOST_BYTES))
        except (OSError, http.client.HTTPException) as error:
            cause = str(error) or type(error).__name__
            raise ProviderError(Refusal.RETRY, f"{self._name} does not answer `{method}`: {cause}") from error
        except ValueError:
            result = NotImplemented
        finally:
            connection.close()
        if reply.status != 200 or not isinstance(result, _RESULTS.get(method, type(None))):
            raise fatal(
                f"{self._name} is not Ray's coordinator server", "check `provider.coordinator_address`"
            )
        return result

"""The host list of the `local` provider."""

import ipaddress
import re

from orchestrator.config.diagnostics import Findings, KeyPath
from orchestrator.config.schema import Provider
from orchestrator.config.spec import Host

_NAME = re.compile(r"\w([\w-]*\w)?(\.\w([\w-]*\w)?)*\.?", re.ASCII)
_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+)):(?P<port>\d{1,5})", re.ASCII)


def read_hosts(provider: Provider, ssh_port: int, findings: Findings) -> tuple[Host | None, tuple[Host, ...]]:
    if provider.type != "local" or provider.coordinator_address:
        return None, ()
    if provider.head_ip is None:
        findings.error(("provider", "head_ip"), "this key is required", "give the head's address or name")
    if provider.worker_ips is None:
        fix = "list the worker nodes' addresses, or write `worker_ips: []`"
        findings.error(("provider", "worker_ips"), "this key is required", fix)
    head = _host(provider.head_ip or "head", ssh_port, ("provider", "head_ip"), findings)
    seen = {(head.name.lower(), head.port): head}
    for index, entry in enumerate(provider.worker_ips or ()):
        path = ("provider", "worker_ips", index)
        host = _host(entry, ssh_port, path, findings)
        earlier = seen.setdefault((host.name.lower(), host.port), host)
        if earlier is not host:
            role = "is the head, which already runs tasks" if earlier is head else "is listed twice"
            findings.warn(path, f"{entry} {role}; this entry is skipped", "remove it")
    return head, tuple(seen.values())[1:]


def _host(entry: str, ssh_port: int, path: KeyPath, findings: Findings) -> Host:
    name = entry = entry.strip()
    if match := _WITH_PORT.fullmatch(entry):
        name, ssh_port = match["bracketed"] or match["plain"], int(match["port"])
    if not _is_address_or_name(name) or not 0 < ssh_port < 65536:
        fix = "write one host an item, as `10.0.0.5`, `node5` or `node5:2222`"
        if "@" in entry:
            fix = "put the user in `auth.ssh_user`"
        findings.block(path, f"{entry!r} is not an address or a host name", fix)
    return Host(id=entry, name=name, port=ssh_port)


def _is_address_or_name(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        fits = all(len(label) < 64 for label in text.split("."))
        return fits and bool(_NAME.fullmatch(text)) and not re.fullmatch(r"[\d.]+", text)
    return True

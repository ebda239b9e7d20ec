"""The host list of the `local` provider."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Mapping

from orchestrator.config.diagnostics import Findings, KeyPath, closest
from orchestrator.config.schema import NodeTypeSection, Provider
from orchestrator.config.spec import ListedHost, Traits

_MOST_GUESSES = 3  # Each compares a wrong name with every host.
_NAME = re.compile(r"\w([\w-]*\w)?(\.\w([\w-]*\w)?)*\.?", re.ASCII)
_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+)):(?P<port>\d{1,5})", re.ASCII)


def read_hosts(
    provider: Provider, traits: Traits, ssh_port: int, findings: Findings
) -> tuple[ListedHost | None, tuple[ListedHost, ...]]:
    if not traits.fixed_hosts:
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


def with_node_types(
    hosts: tuple[ListedHost, ...], types: Mapping[str, NodeTypeSection], findings: Findings
) -> tuple[ListedHost, ...]:
    """A host that no type names may run any type that names no hosts."""
    known = dict.fromkeys(name for host in hosts for name in (host.id, host.name))
    named_by: defaultdict[str, set[str]] = defaultdict(set)
    guesses = 0
    for name, each in types.items():
        for index, entry in enumerate(each.hosts):
            named_by[entry].add(name)
            if entry not in known:
                guesses += 1
                guess = closest(entry, known) if guesses <= _MOST_GUESSES else None
                fix = f"did you mean `{guess}`?" if guess else "list it there"
                path = ("available_node_types", name, "hosts", index)
                findings.error(path, f"{entry} is not in `provider.worker_ips`", fix)
    unbound = tuple(name for name, each in types.items() if not each.hosts)
    position = {name: n for n, name in enumerate(types)}

    def types_of(host: ListedHost) -> tuple[str, ...]:
        bound = named_by[host.id] | named_by[host.name]
        return tuple(sorted(bound, key=position.__getitem__)) or unbound

    return tuple(host.model_copy(update={"node_types": types_of(host)}) for host in hosts)


def _host(entry: str, ssh_port: int, path: KeyPath, findings: Findings) -> ListedHost:
    entry = entry.strip()
    user, _, name = entry.rpartition("@")
    if match := _WITH_PORT.fullmatch(name):
        name, ssh_port = match["bracketed"] or match["plain"], int(match["port"])
    if not _is_address_or_name(name) or not 0 < ssh_port < 65536 or re.search(r"[\s,]", user):
        fix = "write one host an item, as `10.0.0.5`, `node5` or `me@node5:2222`"
        findings.block(path, f"{entry!r} is not an address or a host name", fix)
    return ListedHost(id=entry, name=name, port=ssh_port, user=user or None)


def _is_address_or_name(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        fits = all(len(label) < 64 for label in text.split("."))
        return fits and bool(_NAME.fullmatch(text)) and not re.fullmatch(r"[\d.]+", text)
    return True

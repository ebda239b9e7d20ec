"""`ssh-config`: entries for OpenSSH, for the head and through it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.content.store import write_whole
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import Head
from orchestrator.model.machines import Host, outside_address
from orchestrator.model.text import digest, one_line, slug
from orchestrator.remote.login import keys_for
from orchestrator.remote.ssh_config import settings_for


def ssh_entries(head: Head) -> str:
    """The head is called as the cluster is, and a worker node NAME-1, NAME-2 and so on, or NAME-ID."""
    spec = head.spec
    if spec.traits.shares_our_machine:
        raise UsageError(
            "a sandbox's nodes are processes on this machine, and have no SSH; use `rayfleet attach`"
        )
    name, status = _as_host(spec.name), head.ask("status")
    if status is None:
        head.deployed()
    nodes = [node for node in (status.nodes if status else ()) if node.machine and node.ip and not node.head]
    nodes.sort(key=lambda node: (node.launched_at or 0, node.id))
    hosts = {name: (head.machine.host, head.session.shell().host_key)}
    for n, node in enumerate(nodes, 1):
        if node.machine:
            hosts[f"{name}-{n} {name}-{_as_host(node.id)}"] = (
                Host(node.machine, node.host_number),
                node.host_key,
            )
    keys = Path.home() / ".rayfleet" / "ssh" / f"{slug(spec.name)}-{digest(head.machine.id)[:8]}.known_hosts"
    try:
        keys.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(
            keys, "".join(f"{_as_host(host.id)} {key}\n" for host, key in hosts.values() if key).encode()
        )
    except OSError as error:
        raise UsageError(f"the nodes' host keys cannot be kept in {keys.parent}: {error.strerror}") from error
    blocks = [f"# {one_line(spec.name)}, from `rayfleet ssh-config`. Run that again when its nodes change."]
    for aliases, (host, key) in hosts.items():
        options = [*_way_to(head, host, name), ("HostKeyAlias", _as_host(host.id))]
        options += [("UserKnownHostsFile", _quoted(str(keys).replace("%", "%%")))]
        options += [("StrictHostKeyChecking", "yes" if key else "accept-new"), ("CheckHostIP", "no")]
        blocks.append(f"Host {aliases}" + "".join(f"\n  {option} {value}" for option, value in options))
    return "\n\n".join(blocks) + "\n"


def _way_to(head: Head, host: Host, head_alias: str) -> Iterator[tuple[str, str]]:
    """What the user's own configuration says of it is written out, as it would not apply to the new name."""
    spec, machine = head.spec, host.machine
    user = machine.ssh_user or spec.auth.ssh_user
    address = (host.ip if host.number else outside_address(spec, machine)) or host.ip
    settings = settings_for(address, user, machine.ssh_port)
    yield "HostName", _quoted(settings.host if host.is_head else host.ip)
    yield "Port", str(settings.port_or(machine.ssh_port) if host.is_head else machine.ssh_port)
    if user := user or settings.user:
        yield "User", _quoted(user)
    files, only_these = keys_for(spec, settings)
    for option, paths in (("IdentityFile", files), ("CertificateFile", settings.certificate_files)):
        for path in dict.fromkeys(os.path.abspath(os.path.expanduser(each)) for each in paths):
            if os.path.exists(path) or os.path.exists(f"{path}.pub"):
                yield option, _quoted(path.replace("%", "%%"))
    if only_these:
        yield "IdentitiesOnly", "yes"
    if settings.agent_socket and settings.agent_socket != os.environ.get("SSH_AUTH_SOCK"):
        yield "IdentityAgent", _quoted(settings.agent_socket.replace("%", "%%"))
    if not host.is_head:
        yield "ProxyJump", head_alias
    elif proxy := spec.auth.ssh_proxy_command or settings.proxy_command:
        flat = " ".join(proxy.replace("\\\n", " ").splitlines()).removeprefix("exec ")  # ssh adds its own.
        yield "ProxyCommand", re.sub("%.", lambda token: address if token[0] == "%n" else token[0], flat)


def _as_host(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("-.") or "cluster"


def _quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w@%+:,./-]+", value) else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'

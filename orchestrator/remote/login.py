"""A shell on a host, by the way that leads there from where we are."""

import contextlib
import os
from functools import partial

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Host, Machine, outside_address
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import ConnectionLost, Shell
from orchestrator.remote.ssh_config import HostSettings, settings_for


def log_in(
    spec: ClusterSpec, host: Host, host_keys: tuple[str, ...], files: HeadFiles | None, via: Shell | None
) -> Shell:
    """`via` is a shell on the head, which reaches worker nodes that the launching machine may not."""
    if files and host.is_head:
        return LocalShell()
    from orchestrator.remote.ssh import SshShell  # paramiko is slow to import.
    from orchestrator.remote.ssh_connection import Login

    auth, machine = spec.auth, host.machine
    user = machine.ssh_user or auth.ssh_user
    if files:  # The head reaches its worker nodes directly, by their private addresses.
        is_users_key = files.ssh_key.exists() and not files.cluster_public_key.exists()
        usual = HostSettings(host.ip)
        keys = (str(files.ssh_key), *(() if is_users_key else usual.identity_files))
        agent = None if is_users_key else usual.agent_socket
        return SshShell(Login(host.ip, machine.ssh_port, user, keys, is_users_key, host_keys, agent=agent))
    name = host.ip if host.number else outside_address(spec, machine)
    settings = settings_for(name or host.ip, user, machine.ssh_port)
    key_files, only_these = keys_for(spec, settings)
    login = Login(
        settings.host,
        settings.port_or(machine.ssh_port),
        user or settings.user,
        key_files,
        only_these,
        host_keys,
        auth.ssh_proxy_command or settings.proxy_command,
        name or "",
        settings.certificate_files,
        settings.agent_socket,
        _why_refused(spec, machine),
        has_key(spec),
    )
    if via:
        with contextlib.suppress(ConnectionLost):  # The head's sshd may forbid forwarding.
            return SshShell(login, partial(via.dial, host.ip, machine.ssh_port))
    if not name:
        raise ConnectionLost("it has no address that we can reach; see `provider.use_internal_ips`")
    return SshShell(login)


def keys_for(spec: ClusterSpec, settings: HostSettings) -> tuple[tuple[str, ...], bool]:
    """The launching machine's key files, and whether an agent's others are left out."""
    key = spec.auth.ssh_private_key
    if key and not (spec.is_key_found or spec.settings.authorized_keys):
        return (key,), True
    return (*[key or ""] * has_key(spec), *settings.identity_files), settings.identities_only


def has_key(spec: ClusterSpec) -> bool:
    return os.path.isfile(os.path.expanduser(spec.auth.ssh_private_key or ""))


def _why_refused(spec: ClusterSpec, machine: Machine) -> str:
    """Where no waiting can help, as the key that the machine was made with is somebody else's."""
    key = spec.auth.ssh_private_key
    if not key or has_key(spec):
        return ""
    which = f"it uses the key pair {machine.key_name}" if machine.key_name else "it uses another key"
    ask = f"ask {machine.owner}" if machine.owner else "ask its owner"
    return f"{which}. Put that in {key}, or {ask} to add your public key to `rayfleet.authorized_keys`"

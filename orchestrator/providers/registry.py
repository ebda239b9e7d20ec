"""From a spec to its provider, and from a machine to a shell on it."""

import contextlib

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine, ProviderError, Refusal, outside_address
from orchestrator.providers.base import Provider
from orchestrator.providers.credentials import adopt_login_environment
from orchestrator.providers.local.provider import LocalProvider
from orchestrator.providers.sandbox.provider import SandboxProvider, sandbox_environment
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import ConnectionLost, Shell
from orchestrator.remote.ssh_config import HostSettings, settings_for


def create_provider(
    spec: ClusterSpec, head_files: HeadFiles | None = None, head: Machine | None = None
) -> Provider:
    """`head_files` and `head` are given on the head, and None on the launching machine."""
    kind = spec.provider.type
    if kind == "sandbox":
        return SandboxProvider(spec)
    if spec.has_fixed_hosts:
        return LocalProvider(spec, head_files)
    if head_files:
        adopt_login_environment(head_files)
    if kind == "aws" and spec.provider.region:
        from orchestrator.providers.aws.provider import AwsProvider

        return AwsProvider(spec)
    if kind == "gcp" and spec.provider.project_id and spec.provider.zones:
        from orchestrator.providers.gcp.provider import GcpProvider

        return GcpProvider(spec, head)
    raise ProviderError(Refusal.FATAL, "this `provider` section cannot be used; `rayfleet validate` says why")


def open_shell(
    spec: ClusterSpec,
    machine: Machine,
    host_keys: tuple[str, ...],
    head_files: HeadFiles | None = None,
    via: Shell | None = None,
) -> Shell:
    """`via` is a shell on the head, which reaches worker nodes that the launching machine may not."""
    if spec.provider.type == "sandbox" and not (head_files and machine.is_head):
        return LocalShell(sandbox_environment(spec.name, machine))
    if head_files and machine.is_head:
        return LocalShell()
    from orchestrator.remote.ssh import Login, SshShell  # paramiko is slow to import.

    auth = spec.auth
    user = machine.ssh_user or auth.ssh_user
    if head_files:  # The head reaches its worker nodes directly, by their private addresses.
        is_users_key = head_files.ssh_key.exists() and not head_files.cluster_public_key.exists()
        keys = (str(head_files.ssh_key), *(() if is_users_key else HostSettings("").identity_files))
        return SshShell(Login(machine.ip, machine.ssh_port, user, keys, is_users_key, host_keys))
    name = outside_address(spec, machine)
    settings = settings_for(name or machine.ip)
    login = Login(
        settings.host,
        settings.port_or(machine.ssh_port),
        user or settings.user,
        (auth.ssh_private_key,) if auth.ssh_private_key else settings.identity_files,
        bool(auth.ssh_private_key) or settings.identities_only,
        host_keys,
        auth.ssh_proxy_command or settings.proxy_command,
        name or "",
    )
    if via:
        with contextlib.suppress(ConnectionLost):  # The head's sshd may forbid forwarding.
            return SshShell(login, via.dial(machine.ip, machine.ssh_port))
    if not name:
        raise ConnectionLost("it has no address that we can reach; see `provider.use_internal_ips`")
    return SshShell(login)

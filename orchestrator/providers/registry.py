"""From a spec to its provider, and from a machine to a shell on it."""

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine, ProviderError, Refusal, outside_address
from orchestrator.providers.base import Provider
from orchestrator.providers.credentials import adopt_login_environment
from orchestrator.providers.local import LocalProvider
from orchestrator.providers.sandbox import SandboxProvider, sandbox_environment
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import ConnectionLost, Shell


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
        adopt_login_environment()
    if kind == "aws" and spec.provider.region:
        from orchestrator.providers.aws.provider import AwsProvider

        return AwsProvider(spec)
    if kind == "gcp" and spec.provider.project_id and spec.provider.zones:
        from orchestrator.providers.gcp.provider import GcpProvider

        return GcpProvider(spec, head)
    raise ProviderError(Refusal.FATAL, "this `provider` section cannot be used; `rayfleet validate` says why")


def open_shell(
    spec: ClusterSpec, machine: Machine, host_keys: tuple[str, ...], head_files: HeadFiles | None = None
) -> Shell:
    if head_files and machine.is_head:
        return LocalShell()
    if spec.provider.type == "sandbox":
        return LocalShell(sandbox_environment(spec.name, machine))
    from orchestrator.remote.ssh import Login, SshShell  # paramiko is slow to import.

    auth = spec.auth
    if head_files:  # The head reaches its worker nodes directly, by their private addresses.
        key_file = str(head_files.ssh_key) if head_files.ssh_key.exists() else None
        return SshShell(Login(machine.ip, machine.ssh_port, auth.ssh_user, key_file, host_keys))
    host = outside_address(spec, machine)
    if not host:
        raise ConnectionLost("it has no address that we can reach; see `provider.use_internal_ips`")
    return SshShell(
        Login(host, machine.ssh_port, auth.ssh_user, auth.ssh_private_key, host_keys, auth.ssh_proxy_command)
    )

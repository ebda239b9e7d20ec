"""From a spec to its provider, and from a machine to a shell on it."""

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine, ProviderError, Refusal
from orchestrator.providers.base import Provider
from orchestrator.providers.local import LocalProvider
from orchestrator.providers.sandbox import SandboxProvider, sandbox_environment
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import Shell


def create_provider(spec: ClusterSpec, head_files: HeadFiles | None = None) -> Provider:
    """`head_files` is given on the head, and None on the launching machine."""
    if spec.provider.type == "sandbox":
        return SandboxProvider(spec)
    if spec.has_fixed_hosts:
        return LocalProvider(spec, head_files)
    raise ProviderError(Refusal.FATAL, f"this kind of {spec.provider.type} cluster is not supported")


def open_shell(
    spec: ClusterSpec, machine: Machine, host_keys: tuple[str, ...], head_files: HeadFiles | None = None
) -> Shell:
    if head_files and machine.is_head:
        return LocalShell()
    if spec.provider.type == "sandbox":
        return LocalShell(sandbox_environment(spec.name, machine))
    from orchestrator.remote.ssh import Login, SshShell  # paramiko is slow to import.

    if head_files:
        host, key_file = machine.ip, str(head_files.ssh_key) if head_files.ssh_key.exists() else None
    else:
        host, key_file = machine.public_ip or machine.ip, spec.auth.ssh_private_key
    return SshShell(Login(host, machine.ssh_port, spec.auth.ssh_user, key_file, host_keys))

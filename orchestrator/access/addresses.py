"""`get-head-ip` and `get-worker-ips`."""

from orchestrator.access.running import running_nodes
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, machine_of
from orchestrator.model.machines import Machine
from orchestrator.providers.cloud import Cloud
from orchestrator.providers.registry import create_provider


def head_address(spec: ClusterSpec) -> str:
    for machine in _machines(spec):
        if machine.is_head:
            return _address(spec, machine)
    raise LaunchError(f"{spec.name} has no head; `rayfleet up` starts it")


def worker_addresses(spec: ClusterSpec) -> list[str]:
    return [_address(spec, machine) for machine in _machines(spec) if not machine.is_head]


def _machines(spec: ClusterSpec) -> list[Machine]:
    provider = create_provider(spec)
    if isinstance(provider, Cloud):
        return sorted(
            (each for each in provider.machines() if each.phase == "up"), key=lambda each: each.created_at
        )
    head = Head.find(spec)
    return list(map(machine_of, running_nodes(head))) if head and head.deployment() else []


def _address(spec: ClusterSpec, machine: Machine) -> str:
    provider = spec.provider
    is_inside = provider.use_internal_ips and not (machine.is_head and provider.use_external_head_ip)
    return machine.ip if is_inside else machine.public_ip or machine.ip

"""`get-head-ip` and `get-worker-ips`."""

from orchestrator.access.running import running_nodes
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.model.machines import Machine, usual_address


def head_address(spec: ClusterSpec) -> str:
    for machine in _machines(spec):
        if machine.is_head:
            return usual_address(spec, machine) or machine.ip
    raise LaunchError(f"{spec.name} has no head; `rayfleet up` starts it")


def worker_addresses(spec: ClusterSpec) -> list[str]:
    return [usual_address(spec, m) or m.ip for m in _machines(spec) if not m.is_head]


def _machines(spec: ClusterSpec) -> list[Machine]:
    if spec.traits.bills:
        return sorted((m for m in Bill.of(spec).machines() if m.phase == "up"), key=lambda m: m.created_at)
    head = Head.find(spec)
    nodes = running_nodes(head) if head and head.deployment() else []
    return [node.machine for node in nodes if node.machine and not node.host_number]

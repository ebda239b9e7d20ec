"""`get-head-ip` and `get-worker-ips`."""

from orchestrator.access.running import running_nodes
from orchestrator.launcher.cost_words import ending_note
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.loading import Cluster
from orchestrator.model.machines import Machine, usual_address


def head_address(cluster: Cluster) -> str:
    for machine in _machines(cluster):
        if machine.is_head:
            return usual_address(cluster.spec, machine) or machine.ip
    note = ending_note(cluster.client().machines()) if cluster.spec.traits.bills else ""
    raise LaunchError(f"{cluster.spec.name} has no head{f': {note}' * bool(note)}; `rayfleet up` starts it")


def worker_addresses(cluster: Cluster) -> list[str]:
    return [usual_address(cluster.spec, m) or m.ip for m in _machines(cluster) if m.ip and not m.is_head]


def _machines(cluster: Cluster) -> list[Machine]:
    if cluster.spec.traits.bills:
        listed = cluster.client().machines()
        return sorted((m for m in listed if m.phase == "up"), key=lambda m: m.created_at)
    head = cluster.head()
    nodes = running_nodes(head) if head and head.deployment() else []
    return [node.machine for node in nodes if node.machine and not node.host_number]

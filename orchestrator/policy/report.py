"""What Ray's own tools are told: `ray status`, the dashboard, Data and Train."""

from collections import Counter

from orchestrator.config.costs import ROUNDING
from orchestrator.model.nodes import PIPELINE, Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.report import FailedNodes, Group, PendingNode, Report
from orchestrator.model.text import without_command
from orchestrator.model.view import View
from orchestrator.policy.census import census
from orchestrator.policy.node.health import live_raylet
from orchestrator.policy.scaling.shapes import Shapes


def report(view: View, plan: Plan, now: float) -> Report:
    intents = view.intents.values()
    requested = tuple((i.request.node_type, i.since) for i in intents for _ in range(i.outstanding))
    pending = tuple(
        PendingNode(node.machine.node_type, node.id, node.host.ip, f"{node.state.value}: {_why(node)}")
        for node in census(view).nodes(lambda kind: kind.state in PIPELINE and not kind.is_in_ray)
    )
    failed = [
        FailedNodes(node.machine.node_type, f"{node.id}: {_why(node)}", node.lease.created_at, node.since)
        for node in census(view).nodes(lambda kind: kind.state is State.FAILED)
    ]
    barred = ((name, bar) for name, bar in view.bars.items() if now < bar.until)
    failed += [FailedNodes(name, without_command(bar.reason), bar.since, bar.since) for name, bar in barred]
    return Report(requested, pending, tuple(failed), plan.infeasible, _groups(view))


def _why(node: Node) -> str:
    return without_command(node.reason)


def _groups(view: View) -> tuple[Group, ...]:
    """None at all while a type's size is unknown: Train gives up on a cluster that it takes for too small."""
    spec, shapes, head = view.spec, Shapes(view), live_raylet(view, view.head)
    if head is None:
        return ()
    groups = [Group(f"{spec.head_node_type} (head)", head.own_resources, 1, 1)]
    hosts: list[str | None] = [host.id for host in spec.worker_hosts] or [None]
    for name, node_type in spec.node_types.items():
        most = min(node_type.max_workers, spec.max_workers)
        if (cap := spec.settings.max_hourly_cost) and (price := view.prices.of_type(name)):
            most = min(
                most, max(int((cap + ROUNDING - (view.prices.of_machine(view.head.machine) or 0)) / price), 0)
            )
        expected = [shapes.expect(name, host) for host in hosts] if most else []
        if any(not each.is_seen and "CPU" not in each.declared for each in expected):
            return ()
        of_hosts = (each.on_host(n).resources for each in expected for n in range(each.layout.hosts))
        for resources, count in Counter(tuple(each.items()) for each in of_hosts).items():
            least, limit = node_type.min_workers * count, most * count
            if spec.traits.fixed_hosts:
                least, limit = node_type.min_workers, min(count, most)
            groups.append(Group(name, dict(resources), min(least, limit), limit))
    return tuple(groups)

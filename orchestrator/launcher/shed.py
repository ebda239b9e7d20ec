"""`down --workers-only`: the coordinator releases the worker nodes, and the head stays."""

import time

from orchestrator.config.frozen import FrozenDict
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.model.control import NodeRow
from orchestrator.model.text import counted

_DEADLINE_SECONDS = 900.0


def release_workers(head: Head, keep_minimum: bool, audience: Audience) -> None:
    deployment = head.deployment()
    if deployment is None:
        raise head.silence()
    _await(head, set(), _DEADLINE_SECONDS)  # A new coordinator knows no machine until its first listing.
    if not keep_minimum:  # Or they would be launched again at once.
        types = {
            name: each.model_copy(update={"min_workers": 0})
            for name, each in deployment.spec.node_types.items()
        }
        spec = deployment.spec.model_copy(update={"node_types": FrozenDict(types)})
        changed = deployment.model_copy(
            update={"spec": spec}
        )  # No key is added, as an older coordinator may read it.
        head.write(head.files.deployment, changed.model_dump_json(exclude_unset=True).encode())
    leaving = {_lease(node) for node in head.status("shed").nodes if node.state == "releasing"}
    settings = deployment.spec.settings
    seconds = _DEADLINE_SECONDS + len(settings.release_commands) * settings.release_command_minutes * 60
    if left := _await(head, leaving, seconds):
        lines = "".join(f"\n  {node.id}: {node.output or node.reason}" for node in left)
        raise LaunchError(
            f"{counted(len(left), 'worker node')} not released yet; the coordinator goes on trying:{lines}"
        )
    minimums = "" if keep_minimum else ", and min_workers is 0 until the next `up`"
    audience.say(f"released {counted(len(leaving), 'worker node')}; new work still launches more{minimums}")


def _await(head: Head, leaving: set[tuple[str, str]], seconds: float) -> list[NodeRow]:
    """Gives those that the provider has refused, or that took too long."""
    deadline = time.monotonic() + seconds
    while True:
        status, is_late = head.status(), time.monotonic() > deadline
        left = [node for node in status.nodes if _lease(node) in leaving]
        if status.is_listed and (is_late or all(node.is_refused for node in left)):
            return left
        if is_late:
            raise LaunchError(f"no worker node can be released: {status.paused}")
        time.sleep(0.5)


def _lease(node: NodeRow) -> tuple[str, str]:
    return node.id, node.machine.token if node.machine else ""

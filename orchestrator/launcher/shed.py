"""`down --workers-only`: the coordinator releases the worker nodes, and the head stays."""

import json
import time

from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.model.control import NodeRow
from orchestrator.model.text import counted
from orchestrator.policy.node.outcomes import NOT_CLEANED_UP

_DEADLINE_SECONDS = 900.0


def release_workers(head: Head, keep_minimum: bool, audience: Audience) -> None:
    deployment = head.deployed()
    _await(head, set(), _DEADLINE_SECONDS)  # A new coordinator knows no machine until its first listing.
    if not keep_minimum:  # Or they would be launched again at once.
        stored = deployment.model_dump(mode="json", exclude_unset=True)  # An older coordinator may read it.
        for node_type in stored["spec"]["node_types"].values():
            node_type["min_workers"] = 0
        head.write(head.files.deployment, json.dumps(stored).encode())
    status, settings = head.status("shed"), deployment.spec.settings
    leaving = {node.machine.use for node in status.nodes if node.machine and node.state == "releasing"}
    seconds = _DEADLINE_SECONDS + len(settings.release_commands) * settings.release_command_minutes * 60
    left, later = _await(head, leaving, seconds), head.ask("status", status.last_event)
    for event in later.events if later else ():
        if event.node and event.text.startswith(NOT_CLEANED_UP):
            audience.warn(f"{event.node}: {event.text}")
    if left:
        lines = "".join(f"\n  {node.id}: {node.output or node.reason}" for node in left)
        raise LaunchError(f"these are not released yet, and the coordinator goes on trying:{lines}")
    minimums = "" if keep_minimum else ", and min_workers is 0 until the next `up`"
    audience.say(f"released {counted(len(leaving), 'worker node')}; new work still launches more{minimums}")


def _await(head: Head, leaving: set[tuple[str, str]], seconds: float) -> list[NodeRow]:
    """Gives those that the provider has refused, or that took too long."""
    deadline = time.monotonic() + seconds
    while True:
        status, is_late = head.status(), time.monotonic() > deadline
        left = [node for node in status.nodes if node.machine and node.machine.use in leaving]
        if status.is_listed and (is_late or all(node.is_refused for node in left)):
            return left
        if is_late:
            raise LaunchError(f"no worker node can be released: {status.paused}")
        time.sleep(0.5)

"""What a new deployment would do to the nodes that run."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import Machine
from orchestrator.model.nodes import LEAVING, Node, State
from orchestrator.model.recipes import commands_of, has_other_hardware, setup_recipe, start_recipe
from orchestrator.model.text import counted
from orchestrator.model.view import View
from orchestrator.policy.leaving.holders import work_on
from orchestrator.policy.leaving.surplus import is_outdated, surplus
from orchestrator.policy.node.health import live_raylet

Action = Literal["create", "set-up", "sync", "restart", "retry", "replace", "remove"]


@dataclass(frozen=True)
class Change:
    action: Action
    reason: str
    ends_work: bool = False
    node: str | None = None  # None for nodes that are yet to be made.
    node_type: str = ""
    head: bool = False
    count: int = 1
    work: str | None = None  # What the node holds now.


def preview(view: View, new: Deployment) -> list[Change]:
    after = replace(view, deployment=new)
    leaving = surplus(after)
    changes = []
    staying: Counter[str] = Counter()
    for node in (each for each in view.nodes.values() if each.state not in LEAVING):
        if node.id in leaving:
            change: Change | None = Change("remove", f"{leaving[node.id]}, so it goes once it is empty")
        else:
            change = _change_for(view, node, new)
            staying[node.machine.node_type] += not (node.is_head or is_outdated(after, node))
        if change:
            raylet = live_raylet(view, node)
            work = work_on(raylet) if raylet else None
            changes.append(
                replace(change, node=node.id, node_type=node.machine.node_type, head=node.is_head, work=work)
            )
    for intent in view.intents.values():
        staying[intent.request.node_type] += intent.outstanding
    return changes + creations(
        {name: each.min_workers for name, each in new.spec.node_types.items()}, staying
    )


def creations(minimums: dict[str, int], have: Counter[str]) -> list[Change]:
    return [
        Change("create", f"its minimum is {counted(least, 'node')}", node_type=name, count=least - have[name])
        for name, least in minimums.items()
        if least > have[name]
    ]


def _change_for(view: View, node: Node, new: Deployment) -> Change | None:
    start = node.record.start if node.record else None
    change = recipe_change(view.deployment, node.machine, new, start.digest if start else None)
    if change is None and node.state is State.FAILED:
        return Change("retry", f"it has failed, and is tried again: {node.reason}")
    return change


def recipe_change(
    earlier: Deployment, was: Machine, new: Deployment, started_as: str | None = None
) -> Change | None:
    machine = new.head if was.is_head else was
    if was.node_type not in earlier.spec.node_types:
        return Change("set-up", "its node type is back in the cluster file", True)
    before, setup = setup_recipe(earlier, was), setup_recipe(new, machine)
    containers = commands_of(earlier.spec, was).container, commands_of(new.spec, machine).container
    if before.container[1:] != setup.container[1:]:
        what = "is replaced" if all(containers) else "is added or removed"
        return Change("set-up", f"its container {what}, so all setup runs again and Ray restarts", True)
    if before.digest != setup.digest:
        why = "--force is given" if earlier.setup_epoch != new.setup_epoch else "file mounts or setup changed"
        ray = "while Ray goes on" if new.keeps_ray else "and Ray restarts"
        return Change("set-up", f"{why}, so all setup runs again {ray}", not new.keeps_ray)
    if (
        not was.is_head
        and has_other_hardware(new.spec, was)
        and not new.spec.provider.disable_launch_config_check
    ):
        return Change("replace", "its node_config changed, so it is replaced once it is empty")
    if not new.keeps_ray and start_recipe(new, machine).digest != (
        started_as or start_recipe(earlier, was).digest
    ):
        asked = earlier.start_epoch != new.start_epoch
        return Change(
            "restart",
            f"{'--restart-only is given' if asked else 'how Ray is started changed'}, so Ray restarts",
            True,
        )
    return Change("sync", "changed files are sent") if before.mounts != setup.mounts else None

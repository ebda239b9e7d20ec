"""What a new deployment would do to the nodes that run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.config.defaults import given_or
from orchestrator.model.control import Change
from orchestrator.model.deployment import Deployment
from orchestrator.model.inspection import Record
from orchestrator.model.machines import Host, Machine
from orchestrator.model.nodes import LEAVING, Node, State
from orchestrator.model.recipes import (
    commands_of,
    has_other_hardware,
    is_of_old_config,
    mounts_digest,
    setup_recipe,
    start_digest,
)
from orchestrator.model.text import counted
from orchestrator.model.view import View
from orchestrator.policy.leaving.holders import work_on
from orchestrator.policy.leaving.surplus import is_outdated, surplus
from orchestrator.policy.node.health import live_raylet


def preview(view: View, new: Deployment, records: Mapping[str, Record]) -> list[Change]:
    """`records` are those that have just been read: `up` reads them again, and acts on what it finds."""
    after = replace(view, deployment=new)
    leaving = surplus(after)
    changes = []
    staying: Counter[str] = Counter()
    for node in (each for each in view.nodes.values() if each.state not in LEAVING):
        if why := leaving.get(node.machine.id):
            change: Change | None = Change("remove", f"{why}, so it goes once it is empty")
        else:
            change = _change_for(view, node, new, records.get(node.id))
            is_counted = not (node.is_head or node.host.number or is_outdated(after, node))
            staying[node.machine.node_type] += is_counted
        if change:
            change = replace(change, node=node.id, node_type=node.machine.node_type, head=node.is_head)
            raylet = live_raylet(view, node)
            if change.ends_work and _has_no_ray(view, node):
                change = replace(change, reason=change.reason.replace("restarts", "starts"), ends_work=False)
            changes.append(replace(change, work=work_on(view, raylet) if raylet else None))
    for machine in view.stopped if not new.spec.provider.disable_launch_config_check else ():
        is_useless = machine.node_type not in new.spec.node_types or has_other_hardware(new.spec, machine)
        if is_useless and machine.token and not machine.is_head:
            why = "it is stopped and no longer as the file says, so it goes with its disk"
            changes.append(Change("remove", why, node=machine.id, node_type=machine.node_type))
    for intent in view.intents.values():
        staying[intent.request.node_type] += intent.outstanding
    minimums = {name: each.min_workers for name, each in new.spec.node_types.items()}
    return changes + creations(minimums, staying)


def _has_no_ray(view: View, node: Node) -> bool:
    """Surely not: a GCS that only does not answer may well have work."""
    return live_raylet(view, node) is None if view.ray else bool(view.outage and view.outage.is_down)


def creations(minimums: dict[str, int], have: Counter[str]) -> list[Change]:
    return [
        Change("create", f"its minimum is {counted(least, 'node')}", node_type=name, count=least - have[name])
        for name, least in minimums.items()
        if least > have[name]
    ]


def _change_for(view: View, node: Node, new: Deployment, read: Record | None) -> Change | None:
    record = read or node.record
    start = record.start if record else None
    change = recipe_change(view.deployment, node.host, new, start.digest if start else None)
    if read and not (read.prepared and start) and not (change and change.ends_work):
        if read.prepared:
            return Change("restart", "its record of Ray's start is lost or damaged, so Ray restarts", True)
        return Change("set-up", "its record is lost or damaged, so setup runs again and Ray restarts", True)
    if change is None and node.state is State.FAILED:
        return Change("retry", f"it has failed, and is tried again: {node.reason}")
    return change


def _why_set_up(earlier: Deployment, was: Machine, new: Deployment, machine: Machine) -> str:
    if earlier.setup_epoch != new.setup_epoch:
        return "--force is given"

    def parts(deployment: Deployment, of: Machine) -> dict[str, object]:
        commands = commands_of(deployment.spec, of)
        return {
            "file mounts": mounts_digest(given_or(deployment.set_up_mounts, deployment.mounts)),
            "initialization commands": commands.initialization,
            "setup commands": commands.setup,
            "variables": given_or(deployment.set_up_variables, deployment.variables),
        }

    before, after = parts(earlier, was), parts(new, machine)
    return f"{' and '.join(name for name in after if before[name] != after[name]) or 'the container'} changed"


def recipe_change(
    earlier: Deployment, old_host: Host, new: Deployment, started_as: str | None = None
) -> Change | None:
    host = new.head.host if old_host.is_head else old_host
    was, machine = old_host.machine, host.machine
    if was.node_type not in earlier.spec.node_types:
        return Change("set-up", "its node type is back in the cluster file", True)
    before, setup = setup_recipe(earlier, was), setup_recipe(new, machine)
    containers = commands_of(earlier.spec, was).container, commands_of(new.spec, machine).container
    if before.container[1:] != setup.container[1:]:
        what = "is replaced" if all(containers) else "is added or removed"
        return Change("set-up", f"its container {what}, so all setup runs again and Ray restarts", True)
    if before.digest != setup.digest:
        why = _why_set_up(earlier, was, new, machine)
        ray = "while Ray goes on" if new.keeps_ray else "and Ray restarts"
        return Change("set-up", f"{why}, so all setup runs again {ray}", not new.keeps_ray)
    if not was.is_head and is_of_old_config(new.spec, was):
        return Change("replace", "its node_config changed, so it is replaced once it is empty")
    if not new.keeps_ray and start_digest(new, host) != (started_as or start_digest(earlier, old_host)):
        asked = earlier.start_epoch != new.start_epoch
        why = "--restart-only is given" if asked else "how Ray is started changed"
        return Change("restart", f"{why}, so Ray restarts", True)
    return Change("sync", "changed files are sent") if before.mounts != setup.mounts else None

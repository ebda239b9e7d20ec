"""What the flags of a second `up` make of the deployment, and what that would do to the cluster."""

import secrets
import time
from dataclasses import dataclass, replace

from orchestrator.config.defaults import given_or
from orchestrator.config.frozen import FrozenDict
from orchestrator.config.schema import Settings
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import Head
from orchestrator.launcher.who import who_am_i
from orchestrator.model.control import AskPlan, Change, Changes
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import launch_digest
from orchestrator.model.text import counted, duration, names
from orchestrator.policy.preview import recipe_change


@dataclass(frozen=True)
class Update:
    no_restart: bool = False
    restart_only: bool = False
    force: bool = False
    usage_stats: bool = True
    check_workers: bool = False
    env_file: str | None = None
    eager: bool | None = None  # With None, the file decides.

    def __post_init__(self) -> None:
        if self.restart_only and (self.no_restart or self.force):
            other = "--no-restart" if self.no_restart else "--force"
            raise UsageError(f"--restart-only cannot go with {other}")

    def is_eager(self, spec: ClusterSpec) -> bool:
        return spec.traits.bills and given_or(self.eager, spec.settings.eager_launch)

    def applied_to(self, new: Deployment, earlier: Deployment | None) -> Deployment:
        if earlier is None:
            return new
        fields: dict[str, object] = {
            "setup_epoch": secrets.token_hex(4) if self.force else earlier.setup_epoch,
            "start_epoch": secrets.token_hex(4) if self.restart_only else earlier.start_epoch,
            "keeps_ray": self.no_restart,
        }
        if (
            earlier.head.token == new.head.token
        ):  # Otherwise it was stopped in between, and this is a new run.
            fields["began_at"] = earlier.began_at or earlier.head.started_at or new.began_at - 1
        if self.restart_only:
            fields["set_up_mounts"] = given_or(earlier.set_up_mounts, earlier.mounts)
            fields["set_up_variables"] = given_or(earlier.set_up_variables, earlier.variables)
            fields["spec"] = _with_setup_of(earlier.spec, new.spec)
        return new.model_copy(update=fields)


def _with_setup_of(earlier: ClusterSpec, spec: ClusterSpec) -> ClusterSpec:
    if bool(earlier.head_commands.container) != bool(spec.head_commands.container):
        raise UsageError("--restart-only runs no setup, so it cannot add or remove the `docker` section")
    types = {}
    for name, each in spec.node_types.items():
        old = earlier.node_types.get(name, each)
        commands = old.commands.model_copy(update={"start": each.commands.start})
        types[name] = each.model_copy(update={"commands": commands})
    head_commands = earlier.head_commands.model_copy(update={"start": spec.head_commands.start})
    return spec.model_copy(update={"node_types": FrozenDict(types), "head_commands": head_commands})


def last_up_by_another(earlier: Deployment) -> str:
    if earlier.made_by in ("", who_am_i()):
        return ""
    age = duration(time.time() - earlier.made_at)
    return f"the last `up` of {earlier.spec.name} was by {earlier.made_by}, {age} ago"


def changes_on(head: Head, earlier: Deployment, new: Deployment) -> list[Change]:
    if not earlier.manages_head:
        remedy = "run that again, or `rayfleet down` first"
        raise UsageError(f"this head was started with `rayfleet start`; {remedy}")
    # Settings change no node, and an older coordinator would refuse those that it does not know.
    asked = new.model_copy(update={"spec": new.spec.model_copy(update={"settings": Settings()})})
    knows_all = earlier.made_by or not new.variables  # An older one would overlook those.
    if knows_all and (reply := head.request(AskPlan(op="plan", deployment=asked))):
        return Changes.model_validate(reply).changes
    # No coordinator knows the nodes, so one of each type stands for them all.
    machines = [earlier.head]
    for name, each in earlier.spec.node_types.items():
        if name in new.spec.node_types and each.max_workers:
            digest = "" if new.spec.traits.fixed_hosts else launch_digest(each)
            machines.append(Machine(f"nodes of type {name}", name, "", launch_digest=digest))
    return [
        replace(change, node=machine.id, node_type=machine.node_type, head=machine.is_head)
        for machine in machines
        if (change := recipe_change(earlier, machine.host, new))
    ]


def describe(changes: list[Change]) -> list[str]:
    """A block for each kind of change, with the nodes that hold work named one by one."""
    groups: dict[tuple[str, str, bool], list[Change]] = {}
    for change in changes:
        groups.setdefault((change.action, change.reason, change.head), []).append(change)
    blocks = []
    for (action, reason, is_head), group in groups.items():
        who = [each.node or f"{counted(each.count, 'node')} of type {each.node_type}" for each in group]
        lines = [f"{action} {'the head' if is_head else names(who)}: {reason}"]
        lines += ["  that ends all work in the cluster"] * (is_head and group[0].ends_work)
        works = ((each.node, each.work.removeprefix("it holds ")) for each in group if each.work)
        lines += [f"  {node} holds work now: {work}" for node, work in works]
        blocks.append("\n".join(lines))
    return blocks

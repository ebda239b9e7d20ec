"""What the flags of a second `up` make of the deployment, and what that would do to the cluster."""

import secrets
from collections import Counter
from dataclasses import dataclass, replace

from orchestrator.config.frozen import FrozenDict
from orchestrator.config.schema import Settings
from orchestrator.config.spec import ClusterSpec, Commands
from orchestrator.launcher.deploy import new_deployment
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import Head
from orchestrator.launcher.head_launch import is_replaced
from orchestrator.launcher.mounts import Mounts
from orchestrator.model.control import AskPlan, Change, Changes
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import launch_digest
from orchestrator.model.text import counted, names
from orchestrator.policy.preview import creations, recipe_change
from orchestrator.providers.registry import connect


@dataclass(frozen=True)
class Update:
    no_restart: bool = False
    restart_only: bool = False
    force: bool = False
    usage_stats: bool = True

    def __post_init__(self) -> None:
        if self.restart_only and (self.no_restart or self.force):
            raise UsageError(
                f"--restart-only cannot go with {'--no-restart' if self.no_restart else '--force'}"
            )

    def applied_to(self, new: Deployment, earlier: Deployment | None) -> Deployment:
        if earlier is None:
            return new
        fields: dict[str, object] = {
            "setup_epoch": secrets.token_hex(4) if self.force else earlier.setup_epoch,
            "start_epoch": secrets.token_hex(4) if self.restart_only else earlier.start_epoch,
            "keeps_ray": self.no_restart,
        }
        if self.restart_only:
            fields["set_up_mounts"] = (
                earlier.mounts if earlier.set_up_mounts is None else earlier.set_up_mounts
            )
            fields["spec"] = _with_setup_of(earlier.spec, new.spec)
        return new.model_copy(update=fields)


def _with_setup_of(earlier: ClusterSpec, spec: ClusterSpec) -> ClusterSpec:
    def mixed(old: Commands, new: Commands) -> Commands:
        return old.model_copy(update={"start": new.start})

    if bool(earlier.head_commands.container) != bool(spec.head_commands.container):
        raise UsageError("--restart-only runs no setup, so it cannot add or remove the `docker` section")
    types = {
        name: each.model_copy(
            update={"commands": mixed(earlier.node_types.get(name, each).commands, each.commands)}
        )
        for name, each in spec.node_types.items()
    }
    return spec.model_copy(
        update={
            "node_types": FrozenDict(types),
            "head_commands": mixed(earlier.head_commands, spec.head_commands),
        }
    )


def plan(spec: ClusterSpec, update: Update) -> list[Change]:
    """It changes nothing, and so does none of a cloud account's first-run set-up."""
    mounts, head = Mounts.read(spec), Head.find(spec)
    earlier = head.deployment() if head else None
    if head is None or earlier is None:
        reason = "rayfleet has not run this cluster yet"
        first = Change("set-up" if head else "create", reason, node_type=spec.head_node_type, head=True)
        return [
            first,
            *creations({name: each.min_workers for name, each in spec.node_types.items()}, Counter()),
        ]
    if not spec.traits.bills:
        spec = connect(spec).resolve()
    changes = changes_on(
        head, earlier, update.applied_to(new_deployment(spec, head.machine, mounts), earlier)
    )
    if is_replaced(spec, head.machine):
        reason = "its node_config changed, so it is replaced, and its disk is lost"
        replaced = Change("replace", reason, True, head.machine.id, head.machine.node_type, head=True)
        return [replaced, *(each for each in changes if not each.head)]
    return changes


def changes_on(head: Head, earlier: Deployment, new: Deployment) -> list[Change]:
    if not earlier.manages_head:
        raise UsageError(
            "this head was started with `rayfleet start`; run that again, or `rayfleet down` first"
        )
    # Settings change no node, and an older coordinator would refuse those that it does not know.
    asked = new.model_copy(update={"spec": new.spec.model_copy(update={"settings": Settings()})})
    if reply := head.request(AskPlan(op="plan", deployment=asked)):
        return Changes.model_validate(reply).changes
    # No coordinator knows the nodes, so one of each type stands for them all.
    machines = [earlier.head] + [
        Machine(
            f"nodes of type {name}",
            name,
            "",
            launch_digest="" if new.spec.traits.fixed_hosts else launch_digest(each),
        )
        for name, each in earlier.spec.node_types.items()
        if name in new.spec.node_types and each.max_workers
    ]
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
        lines += [f"  {each.node} holds work now: {each.work}" for each in group if each.work]
        blocks.append("\n".join(lines))
    return blocks

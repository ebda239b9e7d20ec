"""What must have been done on a node, worked out from the deployment. Equal digests mean equal work."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.config.defaults import given_or
from orchestrator.config.spec import ClusterSpec, Commands, NodeType
from orchestrator.model.containers import pull_command, run_command
from orchestrator.model.deployment import Deployment, Mount
from orchestrator.model.machines import Host, Machine
from orchestrator.model.text import digest


@dataclass(frozen=True)
class Step:
    key: str
    title: str
    command: str


@dataclass(frozen=True)
class SetupRecipe:
    digest: str
    mounts: tuple[Mount, ...]
    initialization: tuple[Step, ...]
    container: tuple[Step, ...]  # Those that make it, if there is one. Setup then runs inside.
    setup: tuple[Step, ...]

    @property
    def host_keys(self) -> tuple[str, ...]:
        return ("mounts", *(step.key for step in self.initialization + self.container))

    @property
    def keys(self) -> tuple[str, ...]:
        """What the record must show before Ray starts. A container's own shows the host's part as one."""
        return (*(("host",) if self.container else self.host_keys), *(step.key for step in self.setup))


@dataclass(frozen=True)
class StartRecipe:
    digest: str
    commands: tuple[str, ...]
    environment: Mapping[str, str]


def commands_of(spec: ClusterSpec, machine: Machine) -> Commands:
    return spec.head_commands if machine.is_head else spec.node_types[machine.node_type].commands


def launch_digest(node_type: NodeType) -> str:
    return digest(node_type.node_config)


def has_other_hardware(spec: ClusterSpec, machine: Machine) -> bool:
    """It was made from an earlier node_config."""
    node_type = spec.node_types.get(machine.node_type)
    return node_type is not None and machine.launch_digest not in ("", launch_digest(node_type))


def is_of_old_config(spec: ClusterSpec, machine: Machine) -> bool:
    """And is to be replaced for that."""
    return has_other_hardware(spec, machine) and not spec.provider.disable_launch_config_check


def steps(key: str, title: str, commands: tuple[str, ...]) -> tuple[Step, ...]:
    numbered = enumerate(commands, 1)
    return tuple(Step(f"{key}-{n}", f"{title} command {n}/{len(commands)}", text) for n, text in numbered)


def mounts_digest(mounts: tuple[Mount, ...]) -> str:
    return digest([(mount.destination, mount.digest) for mount in mounts])


def setup_recipe(deployment: Deployment, machine: Machine) -> SetupRecipe:
    commands = commands_of(deployment.spec, machine)
    container: tuple[Step, ...] = ()
    if commands.container:
        run = run_command(deployment.spec.name, commands.container, deployment.mounts)
        container = (
            Step("pull", "pulling the image", pull_command(commands.container)),
            Step(f"container-{digest(run)}", "starting the container", run),
        )
    mounts = deployment.mounts if deployment.set_up_mounts is None else deployment.set_up_mounts
    image = commands.container and commands.container.model_dump(exclude={"pull"})
    work = mounts_digest(mounts), commands.initialization, commands.setup, image, deployment.setup_epoch
    variables = _if_any(given_or(deployment.set_up_variables, deployment.variables))
    init = steps("init", "initialization", commands.initialization)
    setup = steps("setup", "setup", commands.setup)
    loan = [machine.token] * deployment.spec.traits.lends_hosts  # Another cluster's setup may have run since.
    return SetupRecipe(digest(*work, *variables, *loan), deployment.mounts, init, container, setup)


def start_digest(deployment: Deployment, host: Host) -> str:
    commands = commands_of(deployment.spec, host.machine).start
    resources = deployment.spec.node_types[host.machine.node_type].resources
    work = commands, _identity(deployment, host), resources, deployment.start_epoch
    return digest(*work, *_if_any(deployment.variables))


def _if_any(variables: str) -> list[str]:
    """A cluster without any keeps the digests that its nodes' records have."""
    return [variables] * bool(variables)


def _identity(deployment: Deployment, host: Host) -> dict[str, str]:
    spec, machine = deployment.spec, host.machine
    environment = {"RAY_CLOUD_INSTANCE_ID": host.id, "RAY_NODE_TYPE_NAME": machine.node_type}
    if labels := spec.node_types[machine.node_type].labels:
        environment["RAY_OVERRIDE_LABELS"] = json.dumps(dict(labels), sort_keys=True)
    if spec.auth_mode:
        environment["RAY_AUTH_MODE"] = spec.auth_mode
    if not machine.is_head:
        environment["RAY_HEAD_IP"] = deployment.head.ip
    return environment


def start_recipe(deployment: Deployment, host: Host) -> StartRecipe:
    spec, machine, environment = deployment.spec, host.machine, _identity(deployment, host)
    node_type = spec.node_types[machine.node_type]
    # What follows is ours, not the user's: a change to it is no reason to restart a running Ray.
    resources = node_type.all_resources
    if has_other_hardware(spec, machine):  # The type no longer describes it, so Ray looks for itself.
        resources = {k: n for k, n in node_type.resources.items() if k not in ("CPU", "GPU", "memory")}
    if resources := node_type.layout.on_host(host.number, resources):
        whole = {name: int(n) if n.is_integer() else n for name, n in resources.items()}
        environment["RAY_OVERRIDE_RESOURCES"] = json.dumps(whole, sort_keys=True)
    environment["RAYFLEET_NODE_IP"] = host.ip
    if machine.machine_type:
        environment["RAY_CLOUD_INSTANCE_TYPE_NAME"] = machine.machine_type
    if not deployment.usage_stats:
        environment["RAY_USAGE_STATS_ENABLED"] = "0"
    if machine.is_head:
        environment |= INERT_AUTOSCALER
    return StartRecipe(start_digest(deployment, host), commands_of(spec, machine).start, environment)


# Ray's tools then read our reports, and its own autoscaler ticks once and sleeps.
INERT_AUTOSCALER = {"RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1000000000"}

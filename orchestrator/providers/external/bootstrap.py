"""The whole config that a class is given before a launch, and what is taken from the one that it returns."""

from typing import Any

from pydantic import ValidationError

from orchestrator.config.frozen import FrozenDict, freeze, thaw
from orchestrator.config.schema import Auth
from orchestrator.config.spec import ClusterSpec, Commands, NodeType
from orchestrator.providers.contract import fatal

Config = dict[str, Any]
_COMMANDS = ("initialization_commands", "setup_commands", "head_setup_commands", "worker_setup_commands")
_TAKEN = {"provider", "auth", "available_node_types", "head_node", "worker_nodes", *_COMMANDS}
_TAKEN |= {"head_start_ray_commands", "worker_start_ray_commands"}


def as_rays_config(spec: ClusterSpec) -> Config:
    """As Ray has it by then, with the common setup merged into the head's and the worker nodes'."""
    head, container = spec.head_commands, spec.head_commands.container
    worker = next(
        (e for e in spec.node_types.values() if e.max_workers), spec.node_types[spec.head_node_type]
    )
    usual = worker.commands
    return {
        "cluster_name": spec.name,
        "provider": spec.provider.model_dump(mode="json", exclude_unset=True),
        "auth": spec.auth.model_dump(mode="json", exclude_defaults=True),
        "max_workers": spec.max_workers,
        "upscaling_speed": spec.upscaling_speed,
        "idle_timeout_minutes": worker.idle_timeout_s / 60,
        "docker": {"image": container.image, "container_name": container.name} if container else {},
        "head_node_type": spec.head_node_type,
        "available_node_types": {name: _type(each, head, usual) for name, each in spec.node_types.items()},
        "head_node": {},
        "worker_nodes": {},
        "file_mounts": dict(spec.file_mounts),
        "cluster_synced_files": list(spec.cluster_synced_files),
        "initialization_commands": list(head.initialization),
        "setup_commands": [],
        "head_setup_commands": list(head.setup),
        "worker_setup_commands": list(usual.setup),
        "head_start_ray_commands": list(head.start),
        "worker_start_ray_commands": list(usual.start),
    }


def _type(node_type: NodeType, head: Commands, usual: Commands) -> Config:
    own = node_type.commands
    section = {
        "node_config": thaw(node_type.node_config),
        "resources": {name: int(n) if n.is_integer() else n for name, n in node_type.resources.items()},
        "labels": dict(node_type.labels),
        "min_workers": node_type.min_workers,
        "max_workers": node_type.max_workers,
    }
    if own.initialization != head.initialization:
        section["initialization_commands"] = list(own.initialization)
    return section | ({"worker_setup_commands": list(own.setup)} if own.setup != usual.setup else {})


def left_out(given: Config, returned: Config) -> list[str]:
    """Keys that the class has changed, and that are read before it is asked."""
    return sorted(key for key in given.keys() - _TAKEN if returned.get(key, given[key]) != given[key])


def with_config(spec: ClusterSpec, config: Config) -> ClusterSpec:
    """A type's own node_config stays as written, so that only the user's changes replace its nodes."""
    try:
        return _with_config(spec, config)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        what = error.errors()[0]["loc"] if isinstance(error, ValidationError) else repr(error)
        raise fatal(f"the provider's `bootstrap_config` has not returned a whole config: {what}") from error


def _with_config(spec: ClusterSpec, config: Config) -> ClusterSpec:
    def commands(old: Commands, own: Config, role: str) -> Commands:
        key = f"{role}_setup_commands"
        return Commands(
            initialization=(config | own)["initialization_commands"],
            setup=own.get(key, config["setup_commands"] + config[key]),
            start=config[f"{role}_start_ray_commands"],
            container=old.container,
        )

    sections, types = config["available_node_types"], {}
    for name, each in spec.node_types.items():
        detected = {
            k: float(n) for k, n in sections[name].get("resources", {}).items() if k not in each.resources
        }
        changes = {
            "detected": FrozenDict(detected),
            "commands": commands(each.commands, sections[name], "worker"),
        }
        types[name] = each.model_copy(update=changes)
    configs = {name: sections[name]["node_config"] for name in types}
    head = configs[spec.head_node_type] | config.get("head_node", {})
    auth = Auth.model_validate(
        {key: value for key, value in config["auth"].items() if key in Auth.model_fields}
    )
    is_inside = bool(config["provider"].get("use_internal_ips"))
    return spec.model_copy(
        update={
            "auth": auth,
            "is_key_found": not spec.auth.ssh_private_key,
            "provider": spec.provider.model_copy(update={"use_internal_ips": is_inside}),
            "node_types": FrozenDict(types),
            "head_commands": commands(spec.head_commands, {}, "head"),
            "resolved": freeze({"provider": config["provider"], "types": configs, "head": head}),
        }
    )

"""Reads the formats of earlier Ray releases, and shows today's form."""

from typing import Any

import yaml

from orchestrator.config.defaults import Defaults
from orchestrator.config.diagnostics import Findings
from orchestrator.config.frozen import thaw

HEAD_TYPE = "ray-legacy-head-node-type"
WORKER_TYPE = "ray-legacy-worker-node-type"

_RETIRED = {
    "initial_workers": "set `min_workers` for nodes that must be there from the start",
    "autoscaling_mode": "remove it: known demand is always launched at once",
    "target_utilization_fraction": "remove it: scaling follows Ray's pending work",
    "worker_default_node_type": "remove it: the type is chosen to fit the work",
    "restart_only": "remove it",
}


def upgrade(values: dict[str, Any], defaults: Defaults, findings: Findings) -> None:
    """Rewrites `values` in place. Anything of the wrong shape is left for the schema to report."""
    for key in [key for key in values if key.startswith("x-")]:
        del values[key]  # Holders for anchors.
    for key, fix in _RETIRED.items():
        if key in values:
            del values[key]
            findings.warn((key,), "this key is from an old Ray release and has no effect", fix)
    docker = values.get("docker")
    if isinstance(docker, dict) and "pull" in docker:
        docker.setdefault("pull_before_run", docker.pop("pull"))
        findings.warn(("docker", "pull"), "this key has a new name", "write `pull_before_run`")
    sections = {key: value or {} for key, value in values.items() if key in ("head_node", "worker_nodes")}
    if not sections or not all(isinstance(section, dict) for section in sections.values()):
        return
    if values.get("available_node_types") or len(defaults.node_types) != 2:
        _fold_into_types(values, sections, findings)
    else:
        _convert_to_types(values, sections, defaults, findings)


def _convert_to_types(
    values: dict[str, Any], sections: dict[str, Any], defaults: Defaults, findings: Findings
) -> None:
    default_head, default_worker = defaults.node_types.values()
    head = _as_type(sections.get("head_node"), default_head)
    worker = _as_type(sections.get("worker_nodes"), default_worker)
    if sections.get("worker_nodes") and isinstance(values.get("min_workers"), int | str):
        worker["min_workers"] = values.pop("min_workers")
    new_form = {"available_node_types": {HEAD_TYPE: head, WORKER_TYPE: worker}, "head_node_type": HEAD_TYPE}
    shown = yaml.safe_dump(new_form, sort_keys=False).rstrip()
    fix = f"replace them, and the top-level `min_workers`, with:\n{shown}"
    findings.warn((next(iter(sections)),), "`head_node` and `worker_nodes` are Ray's old format", fix)
    values.update(new_form)


def _as_type(section: dict[str, Any] | None, default: dict[str, Any]) -> dict[str, Any]:
    if not section:
        return dict(thaw(default))
    node_config = thaw(section)
    return {"resources": node_config.pop("resources", None) or {}, "node_config": node_config}


def _fold_into_types(values: dict[str, Any], sections: dict[str, Any], findings: Findings) -> None:
    """Beside node types, the old sections held what all of the types had in common."""
    types = values.get("available_node_types")
    for key, section in sections.items():
        fix = "move its settings into each node type's `node_config`" if section else "remove it"
        findings.warn((key,), "this key is from Ray's old format", fix)
    for name, node_type in types.items() if isinstance(types, dict) else ():
        shared = sections.get("head_node" if name == values.get("head_node_type") else "worker_nodes")
        own = node_type.get("node_config", {}) if isinstance(node_type, dict) else None
        if shared and isinstance(own, dict):
            node_type["node_config"] = shared | own

"""Resolves how many worker nodes of each type there may and must be."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.config import defaults
from orchestrator.config.diagnostics import Findings, KeyPath
from orchestrator.config.schema import ClusterFile, NodeTypeSection

_TYPES = "available_node_types"


@dataclass
class Limits:
    total: int
    minimum: dict[str, int]
    maximum: dict[str, int]


def resolve_limits(
    file: ClusterFile, types: Mapping[str, NodeTypeSection], head: str, hosts: int | None, findings: Findings
) -> Limits:
    """`hosts` is the number of listed worker hosts, where the provider has such a list."""
    total = file.max_workers
    if total is None:
        total = defaults.MAX_WORKERS if hosts is None else hosts
        if file.provider.type == "sandbox":
            total = max(total, file.min_workers or 0, sum(each.min_workers for each in types.values()))
    limits = Limits(
        total,
        {name: each.min_workers for name, each in types.items()},
        {name: _or(each.max_workers, 0 if name == head else total) for name, each in types.items()},
    )
    if file.available_node_types or file.provider.type not in ("local", "sandbox"):
        _check_types(file, types, head, limits, findings)
    else:
        only = list(types)[-1]
        limits.maximum[only] = total
        limits.minimum[only] = _or(file.min_workers, min(hosts or 0, total))
    if hosts is not None:
        _cap_at_hosts(file, limits, hosts, findings)
    if (needed := sum(limits.minimum.values())) > limits.total:
        said = "" if file.max_workers is not None else " by default"
        cause = f"is {limits.total}{said}, but `min_workers` adds up to {needed}"
        findings.error(("max_workers",), cause, f"write `max_workers: {needed}` at the top level, or more")
    return limits


def _or(value: int | None, default: int) -> int:
    return default if value is None else value


def _check_types(
    file: ClusterFile, types: Mapping[str, NodeTypeSection], head: str, limits: Limits, findings: Findings
) -> None:
    if file.min_workers:
        cause = "has no effect beside node types, in Ray either"
        findings.warn(("min_workers",), cause, f"set it on a node type, under `{_TYPES}`")
    for name, each in types.items():
        if each.min_workers > limits.maximum[name] and (each.max_workers is not None or name == head):
            cause = f"is {each.min_workers}, but this type's `max_workers` is {limits.maximum[name]}"
            findings.block(
                (_TYPES, name, "min_workers"), cause, "lower it, or raise the type's `max_workers`"
            )
    if file.max_workers is None and (largest := max(limits.maximum.values(), default=0)) > limits.total:
        cause = (
            f"is not set, so the cluster stops at {limits.total} worker nodes, though a type allows {largest}"
        )
        findings.warn(("max_workers",), cause, "set `max_workers` at the top level")


def _cap_at_hosts(file: ClusterFile, limits: Limits, hosts: int, findings: Findings) -> None:
    def explain(path: KeyPath, asked: int, got: int) -> None:
        cause = f"asks for {asked} worker nodes, but `provider.worker_ips` lists {hosts}; capped at {got}"
        findings.warn(path, cause, "list more hosts: each one runs one worker node")

    if limits.total > hosts:
        explain(("max_workers",), limits.total, hosts)
        limits.total = hosts
    left = hosts
    for name, asked in limits.minimum.items():
        if asked > left:
            explain(
                (_TYPES, name, "min_workers") if file.available_node_types else ("min_workers",), asked, left
            )
        limits.minimum[name] = min(asked, left)
        limits.maximum[name] = min(limits.maximum[name], hosts)
        left -= limits.minimum[name]

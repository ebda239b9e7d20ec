"""Our side of the story, as Ray's tools are told it."""

from dataclasses import dataclass

from orchestrator.model.demand import Demand, Resources


@dataclass(frozen=True)
class PendingNode:
    node_type: str
    id: str
    ip: str
    details: str


@dataclass(frozen=True)
class FailedNodes:
    node_type: str
    reason: str
    started_at: float
    failed_at: float


@dataclass(frozen=True)
class Group:
    name: str
    resources: Resources
    least: int
    most: int


@dataclass(frozen=True)
class Report:
    requested: tuple[tuple[str, float], ...]  # A node type and a time for each node.
    pending: tuple[PendingNode, ...]
    failed: tuple[FailedNodes, ...]
    infeasible: Demand
    groups: tuple[Group, ...]


@dataclass(frozen=True)
class Notice:
    """A line for the logs of running drivers."""

    text: str
    is_warning: bool = False

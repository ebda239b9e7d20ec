"""What the planner decided, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrator.model.demand import Counted, Demand, Gang, Need, Request


@dataclass(frozen=True)
class Order:
    node_type: str
    count: int
    reason: str
    hosts: tuple[str, ...] = ()  # Which ones, where machines come from a list.
    is_trial: bool = False


Obstacle = Literal["ray", "node", "limit", "capacity", "no-type", "paused"]


@dataclass(frozen=True)
class Wait:
    on: Obstacle
    reason: str
    fix: str = ""


@dataclass(frozen=True)
class Pending:
    """Part of the demand, and what it waits for."""

    source: Literal["task", "placement-group", "request_resources"]
    what: Request | Gang
    count: int
    wait: Wait


class Load(NamedTuple):
    """What was counted on a node, or on each of several new ones."""

    node: str
    node_type: str
    needs: Sequence[tuple[Need, int]]
    nodes: int = 1


@dataclass(frozen=True)
class Basket:
    nodes: Mapping[str, int]  # By type.
    hourly: float | None


@dataclass(frozen=True)
class Choice:
    """What was bought for some demand."""

    at: float
    demand: str
    chosen: Basket
    # The best that was found without the type that the choice spends most on. None if nothing serves as much.
    runner_up: Basket | None = None
    by: Literal["price", "size", "priority"] = "price"


@dataclass(frozen=True)
class Plan:
    orders: tuple[Order, ...] = ()
    pending: tuple[Pending, ...] = ()
    wanted: frozenset[str] = frozenset()  # Nodes that pending work is counted on.
    reserved: frozenset[str] = frozenset()  # Nodes that request_resources is counted on.
    loads: tuple[Load, ...] = ()
    choice: Choice | None = None
    short: Mapping[str, Wait] = field(default_factory=dict)  # Types that the cap keeps below min_workers.

    @property
    def infeasible(self) -> Demand:
        """Only what no node could ever fit: Ray may fail the work that is listed here."""
        never = [each for each in self.pending if each.wait.on == "no-type"]

        def counted(source: str) -> Counted:
            own = (each for each in never if each.source == source)
            return tuple((each.what, each.count) for each in own if isinstance(each.what, Request))

        gangs = tuple(each.what for each in never if isinstance(each.what, Gang))
        return Demand(counted("task"), gangs, counted("request_resources"))

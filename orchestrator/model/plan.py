"""What the planner decided, and why."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrator.config.costs import per_hour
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

    def description(self, count: int) -> str:
        what = self.what
        if isinstance(what, Gang):
            bundles = ", ".join(f"{n} x {bundle}" for bundle, n in Counter(what.bundles).items())
            return f"placement group {what.id[:8]} ({what.strategy}): {bundles}"
        source = "request_resources()" if self.source == "request_resources" else "tasks or actors"
        return f"{count} x {what} for {source}"


class Load(NamedTuple):
    """What was counted on a node, or on each of several new ones."""

    node: str
    node_type: str
    needs: Sequence[tuple[Need, int]]
    nodes: int = 1
    host_number: int = 0


@dataclass(frozen=True)
class Basket:
    nodes: Mapping[str, int]  # By type.
    hourly: float | None

    def __str__(self) -> str:
        cost = "an unknown price" if self.hourly is None else per_hour(self.hourly)
        return f"{' and '.join(f'{count} x {name}' for name, count in self.nodes.items())} at {cost}"


@dataclass(frozen=True)
class Choice:
    """What was bought for some demand."""

    at: float
    demand: str
    chosen: Basket
    # The best that was found without the type that the choice spends most on. None if nothing serves as much.
    runner_up: Basket | None = None
    by: Literal["price", "size", "priority"] = "price"

    def __str__(self) -> str:
        other = f"the runner-up was {self.runner_up}" if self.runner_up else "no other type serves as much"
        return f"chose {self.chosen} for {self.demand}{f', by {self.by}' * bool(self.runner_up)}; {other}"


@dataclass(frozen=True)
class Plan:
    orders: tuple[Order, ...] = ()
    pending: tuple[Pending, ...] = ()
    wanted: frozenset[str] = frozenset()  # Nodes that pending work is counted on.
    reserved: frozenset[str] = frozenset()  # Nodes that request_resources is counted on.
    loads: tuple[Load, ...] = ()
    in_vain: frozenset[object] = frozenset()  # Searches that failed, and would again.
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

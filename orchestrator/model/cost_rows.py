"""Money in a status. Dollars are list prices for the machines alone, and None where a price is unknown."""

from pydantic import Field

from orchestrator.config.frozen import Frozen

LIST_PRICES = "list prices for the machines alone: no disks, addresses, traffic or discounts"


class Spent(Frozen):
    machine_hours: float = 0.0
    total: float | None = 0.0


class TypeCost(Spent):
    price: float | None = None  # An hour, of one more machine.
    machines: int = 0
    hourly: float | None = 0.0  # Of those.
    starting: Spent = Spent()
    working: Spent = Spent()
    idle: Spent = Spent()


class Period(Frozen):
    start: float
    seconds: float
    starting: Spent
    working: Spent
    idle: Spent


class Cost(Frozen):
    hourly: float | None = None
    total: float | None = None
    since: float | None = None
    hourly_at_minimum: float | None = None
    hourly_at_maximum: float | None = None
    max_hourly_cost: float | None = None
    currency: str = "USD"
    basis: str = LIST_PRICES
    applies: bool = False  # The machines bill, or the file states a price.
    why_unknown: dict[str, str] = Field(default_factory=dict)  # By node type.
    node_types: dict[str, TypeCost] = Field(default_factory=dict)
    history: tuple[Period, ...] = ()  # Only for `cost`.

"""Asks the cloud for prices beside a launch, which never waits for them unless it has a cap to keep."""

import contextlib
import threading
from collections.abc import Callable

from orchestrator.config.costs import (
    ROUNDING,
    Hourly,
    at_maximum,
    at_minimum,
    cap_trouble,
    money,
    per_hour,
    used_type_names,
)
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head_launch import is_replaced
from orchestrator.model.control import GivePrices, Status
from orchestrator.model.cost_rows import Cost, TypeCost
from orchestrator.model.machines import Machine, ProviderError, oldest_head
from orchestrator.model.prices import PriceList, price_key
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect

_CAP_SECONDS = 120.0
_PLAN_SECONDS = 30.0
_LAST_SECONDS = 3.0  # Once the cluster is up.


class PriceLookup:
    def __init__(self, spec: ClusterSpec) -> None:
        self._spec = spec
        self._asked = [name for name in used_type_names(spec) if name not in spec.settings.prices]
        self._answer: PriceList | None = PriceList()
        self._is_handed_over = False
        self._thread: threading.Thread | None = None
        with contextlib.suppress(ProviderError):  # The command's own client says what is wrong.
            if self._asked and spec.traits.bills:
                client, self._answer = connect(spec), None  # Each client is used by one thread at a time.
                self._thread = threading.Thread(target=self._ask, args=(client,), daemon=True)
                self._thread.start()

    def _ask(self, client: Client) -> None:
        self._answer = client.prices(self._asked)

    def so_far(self, patience: float = 0) -> PriceList:
        if self._thread:
            self._thread.join(patience)
        return self._answer or PriceList({}, dict.fromkeys(self._asked, "the cloud has not answered yet"))

    def for_deployment(self) -> PriceList:
        answer = self._answer
        self._is_handed_over = answer is not None
        return answer or PriceList()

    def late(self, status: Status) -> GivePrices | None:
        """Once, if they have come since the deployment was made. The head may have no other way to them."""
        if status.rollout != "working" and status.cost.why_unknown:
            self.so_far(_LAST_SECONDS)
        if self._is_handed_over or self._answer is None:
            return None
        keys = {name: price_key(each) for name, each in self._spec.node_types.items()}
        return GivePrices(op="prices", prices=self.for_deployment(), keys=keys, after=status.last_event)

    def trouble_with_cap(self) -> tuple[str, str] | None:
        """A cause and a fix."""
        if self._spec.settings.max_hourly_cost is None:
            return None
        answer = self.so_far(_CAP_SECONDS)
        trouble = cap_trouble(self._spec, self._hourly(answer), answer.why_unknown)
        return trouble and (f"`rayfleet.max_hourly_cost` {trouble[0]}", trouble[1])

    def require_room_under_cap(self, listing: Callable[[], list[Machine]] = list) -> None:
        """For the minimum; and for a new head, beside the worker nodes that run."""
        spec, cap = self._spec, self._spec.settings.max_hourly_cost
        if trouble := self.trouble_with_cap():
            raise UsageError("; ".join(trouble))
        running = [each for each in listing() if each.phase == "up"] if cap and spec.traits.bills else []
        if cap is None or ((head := oldest_head(running)) and not is_replaced(spec, head)):
            return
        hourly = self.hourly()
        prices = [
            hourly.get(name)
            for name in (spec.head_node_type, *(m.node_type for m in running if not m.is_head))
        ]
        total = None if None in prices else sum(filter(None, prices))
        if total is None or total > cap + ROUNDING:
            raise UsageError(
                f"`rayfleet.max_hourly_cost` is {money(cap)}, but the cost of a new head and the worker "
                f"nodes that run would be {per_hour(total)}; raise it, or run `rayfleet down` first"
            )

    def estimate(self, patience: float = _PLAN_SECONDS) -> Cost:
        spec, answer = self._spec, self.so_far(patience)
        hourly = self._hourly(answer)
        return Cost(
            hourly_at_minimum=at_minimum(spec, hourly),
            hourly_at_maximum=at_maximum(spec, hourly),
            max_hourly_cost=spec.settings.max_hourly_cost,
            applies=spec.traits.bills or bool(spec.settings.prices),
            why_unknown={n: answer.why_unknown.get(n, "") for n in self._asked if n not in answer.found},
            node_types={name: TypeCost(price=hourly.get(name)) for name in used_type_names(spec)},
        )

    def hourly(self) -> Hourly:
        return self._hourly(self.so_far())

    def _hourly(self, answer: PriceList) -> Hourly:
        return {name: price.hourly for name, price in answer.found.items()} | dict(self._spec.settings.prices)

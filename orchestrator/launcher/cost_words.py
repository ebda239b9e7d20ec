"""Money, and how a cluster has ended itself, in words."""

import time
from collections import defaultdict
from collections.abc import Iterable

from orchestrator.config.costs import money, per_hour
from orchestrator.model.control import Status
from orchestrator.model.cost_rows import Cost
from orchestrator.model.history import entries_in
from orchestrator.model.machines import Machine
from orchestrator.model.text import duration

_SHORT_BASIS = "list prices, for the machines alone"


def range_of(cost: Cost) -> list[str]:
    """For `plan` and `up`."""
    least, most, cap = cost.hourly_at_minimum, cost.hourly_at_maximum, cost.max_hourly_cost
    capped = ", which is max_hourly_cost" * (cap is not None and most == cap)
    line = f"cost: {per_hour(least)} at the minimum, {per_hour(most)} at the maximum{capped} ({_SHORT_BASIS})"
    return [line, *unknown_prices(cost)] if cost.applies else []


def rate_of(cost: Cost, now: float) -> list[str]:
    """For `status` and `cost`."""
    cap = "" if cost.max_hourly_cost is None else f" (at most {money(cost.max_hourly_cost)})"
    so_far = f"{money(cost.total)} so far, in {duration(now - (cost.since or now))}"
    line = f"cost: {per_hour(cost.hourly)} now{cap}; {so_far} ({_SHORT_BASIS})"
    return [line, *unknown_prices(cost)] if cost.applies else []


def unknown_prices(cost: Cost) -> list[str]:
    by_reason = defaultdict(list)
    for name, why in cost.why_unknown.items():
        by_reason[why or "`rayfleet.prices` can state it"].append(name)
    return [f"  the price of {', '.join(names)} is unknown: {why}" for why, names in by_reason.items()]


def total_of(status: Status | None) -> str:
    """For `down`."""
    cost = status.cost if status else Cost()
    if status is None or cost.since is None or not status.is_listed:
        return "what it has cost is unknown, as no coordinator could tell"
    if cost.total is None:
        unpriced = ", ".join(name for name, each in cost.node_types.items() if each.total is None)
        return f"what it has cost is unknown, for want of a price for {unpriced}"
    return f"it has cost {money(cost.total)} in {duration(status.time - cost.since)} ({_SHORT_BASIS})"


def ending_note(machines: Iterable[Machine]) -> str:
    """Empty unless the cloud still shows the last head, and that has ended itself."""
    heads = [machine for machine in machines if machine.is_head]
    last = max(
        heads, key=lambda head: (head.phase == "up", head.closing_since or head.started_at), default=None
    )
    if last is None:
        return ""
    unarchived = f"the archive could not be written, so only the disk of {last.id} has its results"
    return "; ".join(filter(None, (_how_it_ended(last), unarchived * last.is_unarchived)))


def _how_it_ended(last: Machine) -> str:
    if last.ended_after is not None:
        return f"--stop ended it at {_when(last.closing_since)}, after exit status {last.ended_after}"
    if not last.was_autostopped:
        return ""
    cost = "" if last.final_cost is None else f", when it had cost {money(last.final_cost)}"
    return f"autostop ended it at {_when(last.closing_since)}{cost}"


def last_end(history: bytes) -> str:
    """The same, from a copy of its history. Empty after a `down`, which nobody needs to be told of."""
    ends = [entry for entry in entries_in(history) if entry.kind in ("up", "down")]
    if not ends or ends[-1].kind == "up" or ends[-1].who:
        return ""
    return f"at {_when(ends[-1].at)}, {ends[-1].text} (see `rayfleet history`)"


def _when(at: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(at))

"""The ledger and the prices, as `status` and `cost` show them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from orchestrator.config.costs import at_maximum, at_minimum, used_type_names
from orchestrator.model.cost_rows import Cost, Period, Spent, TypeCost
from orchestrator.model.ledger import PHASES, Ledger, Sums
from orchestrator.model.view import View


def cost_of(view: View, ledger: Ledger, with_history: bool = False) -> Cost:
    spec, book = view.spec, view.prices
    rates: dict[str, list[float | None]] = {name: [] for name in used_type_names(spec)}
    for node in (view.head, *view.machines):
        rates.setdefault(node.machine.node_type, []).append(book.of_machine(node.machine))
    sums: dict[tuple[str, str], list[Sums]] = defaultdict(list)
    for _, phase, price_key, each in ledger.entries():
        sums[name := price_key.rpartition("/")[0], phase].append(each)
        rates.setdefault(name, [])
    types = {
        name: TypeCost.model_validate(
            {"price": book.of_type(name), "machines": len(own), "hourly": _sum(own)}
            | dict(_spent(each for phase in PHASES for each in sums[name, phase]))
            | {phase: _spent(sums[name, phase]) for phase in PHASES}
        )
        for name, own in rates.items()
    }
    prices, is_listed = {name: each.price for name, each in types.items()}, view.listed_at is not None
    unknown = (
        name
        for name, each in types.items()
        if None in (each.hourly, each.total) or (each.price is None and name in spec.node_types)
    )
    return Cost(
        hourly=_sum(each.hourly for each in types.values()) if is_listed else None,
        total=_sum(each.total for each in types.values()) if is_listed else None,
        since=ledger.began,
        hourly_at_minimum=at_minimum(spec, prices),
        hourly_at_maximum=at_maximum(spec, prices),
        max_hourly_cost=spec.settings.max_hourly_cost,
        applies=spec.traits.bills or bool(spec.settings.prices),
        why_unknown={name: book.why_unknown.get(name, "") for name in unknown},
        node_types=types,
        history=tuple(_history(ledger)) if with_history else (),
    )


def _history(ledger: Ledger) -> Iterator[Period]:
    sums: dict[tuple[int, str], list[Sums]] = defaultdict(list)
    for period, phase, _, each in ledger.entries():
        sums[period, phase].append(each)
    for n in range(len(ledger.periods)):
        start = ledger.began + n * ledger.period_seconds
        seconds = min(ledger.period_seconds, ledger.counted_until - start)
        yield Period(start=start, seconds=seconds, **{phase: _spent(sums[n, phase]) for phase in PHASES})


def _spent(entries: Iterable[Sums]) -> Spent:
    seconds, dollars, unpriced = map(sum, zip([0.0, 0.0, 0.0], *entries, strict=True))
    return Spent(machine_hours=round(seconds / 3600, 6), total=None if unpriced else round(dollars, 6))


def _sum(amounts: Iterable[float | None]) -> float | None:
    given = list(amounts)
    return None if None in given else round(sum(filter(None, given)), 6)

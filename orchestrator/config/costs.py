"""What a cluster file's limits come to in money, and whether its cap can be kept."""

from collections.abc import Mapping

from orchestrator.config.diagnostics import Findings, closest
from orchestrator.config.spec import ClusterSpec

Hourly = Mapping[str, float | None]  # By node type, for one machine. None where it is not known.
ROUNDING = 1e-9  # Three machines at 0.1 fit under a cap of 0.3.


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if 0 < dollars < 0.00005:
        return "under $0.0001"
    whole, _, fraction = f"{dollars:,.{4 if dollars < 1 else 2}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def per_hour(dollars: float | None) -> str:
    return "unknown" if dollars is None else f"{money(dollars)} an hour"


def used_type_names(spec: ClusterSpec) -> list[str]:
    """The head's, and those of which a worker node can be launched."""
    types = spec.node_types.items()
    return [n for n, each in types if n == spec.head_node_type or min(each.max_workers, spec.max_workers)]


def at_minimum(spec: ClusterSpec, prices: Hourly) -> float | None:
    return _sum(spec, {name: each.min_workers for name, each in spec.node_types.items()}, prices)


def at_maximum(spec: ClusterSpec, prices: Hourly) -> float | None:
    """The dearest cluster that the limits and the cap allow."""
    counts = {name: each.min_workers for name, each in spec.node_types.items()}
    for name in sorted(counts, key=lambda each: (prices.get(each) is not None, -(prices.get(each) or 0))):
        room = spec.max_workers - sum(counts.values())
        counts[name] += max(min(spec.node_types[name].max_workers - counts[name], room), 0)
    most, cap = _sum(spec, counts, prices), spec.settings.max_hourly_cost
    return most if most is None or cap is None else min(most, cap)


def _sum(spec: ClusterSpec, workers: Mapping[str, int], prices: Hourly) -> float | None:
    total = 0.0
    for name, count in (each for each in [(spec.head_node_type, 1), *workers.items()] if each[1]):
        if (price := prices.get(name)) is None:
            return None
        total += price * count
    return round(total, 9)


def cap_trouble(spec: ClusterSpec, prices: Hourly, why_unknown: Mapping[str, str]) -> tuple[str, str] | None:
    """A cause and a fix, if `max_hourly_cost` could not be kept."""
    cap = spec.settings.max_hourly_cost
    if cap is None:
        return None
    if unknown := [name for name in used_type_names(spec) if prices.get(name) is None]:
        why = "".join(f" ({text})" for text in dict.fromkeys(filter(None, map(why_unknown.get, unknown))))
        fix = f"state it under `rayfleet`, as `prices: {{{unknown[0]}: DOLLARS_AN_HOUR}}`"
        return f"cannot be kept, as the price of {', '.join(unknown)} is unknown{why}", fix
    if (least := at_minimum(spec, prices) or 0) > cap + ROUNDING:
        cause = f"is {money(cap)}, but the head and the minimum of worker nodes cost {per_hour(least)}"
        return cause, "raise it, lower `min_workers`, or use cheaper node types"
    return None


def check_costs(spec: ClusterSpec, findings: Findings) -> None:
    """A cloud's own prices are held against the cap by `up`."""
    stated = spec.settings.prices
    for name in (each for each in stated if each not in spec.node_types):
        match = closest(name, spec.node_types)
        fix = f"did you mean `{match}`?" if match else f"name one of {', '.join(spec.node_types)}"
        findings.error(("rayfleet", "prices", name), "there is no node type of this name", fix)
    is_all_there_is = not spec.traits.bills or stated.keys() >= set(used_type_names(spec))
    if is_all_there_is and (trouble := cap_trouble(spec, stated, {})):
        findings.block(("rayfleet", "max_hourly_cost"), *trouble)

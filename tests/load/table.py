"""The results as a table, with a column for each run."""

import math

from rich.console import Console
from rich.table import Table


def _cells(result):
    scenario, rest, chaos = result["scenario"], result["at_rest"], result.get("chaos")
    raylets = "real" if scenario["real_raylets"] else "stand-ins"
    yield "worker raylets", "none" if scenario["bare_start"] else raylets
    yield "round trip, ms", scenario["delay_ms"] or None
    yield "CPU priority", "the head and the cloud" if scenario["favour_head"] else None
    yield "worker processes", scenario["processes"]
    yield "worker nodes joined", f"{result['joined']}{'' if result['is_complete'] else ', cut short'}"
    yield "instances, setups, starts", f"{result['instances']}, {result['setups']}, {result['starts']}"
    for which, seconds in (result["start_seconds"] or {}).items():
        yield f"{which} start command, s", seconds
    if len(times := result.get("seconds_of_runs", ())) > 1:
        yield "of each run, s", ", ".join(f"{each:.1f}" for each in times)
    yield "`up` returned, s", result["up_seconds"]
    for phase, seconds in result["phase_seconds"].items():
        yield f"median {phase}, s", seconds
    if task := result.get("task_seconds"):
        yield "task to result, s", "{median:.1f} ({first:.1f} to {last:.1f})".format(**task)
    yield "API calls", sum(result["api_calls"].values())
    yield "CPU on the head, s", result["cpu_seconds"]
    yield "peak memory (PSS), MB", result["peak_memory_mb"]
    yield "peak descriptors", result["peak_descriptors"]
    if rest:
        yield "at rest: % of a core", rest["cpu_percent"]
        yield "at rest: memory, MB", rest["memory_mb"]
    if chaos:
        yield from ((f"chaos: {name.replace('_', ' ')}", count) for name, count in chaos["faults"].items())
        yield "chaos: nodes launched", chaos["launched"]
        yield "chaos: died while draining", len(chaos["died_while_draining"])
        for key in ("memory_mb", "descriptors"):
            yield f"chaos: {key}", f"{chaos['before'][key]:.0f} to {chaos['after'][key]:.0f}"
        yield "chaos: findings", "\n".join(chaos["findings"]) or "none"


def _shown(value):
    return f"{value:.1f}" if isinstance(value, float) else "" if value is None else str(value)


def show(results):
    columns = [dict(_cells(result)) for result in results]
    table = Table("", *(result["scenario"]["launcher"] for result in results))
    for name in dict.fromkeys(name for column in columns for name in column):
        if any(cells := [_shown(column.get(name)) for column in columns]):
            table.add_row(name, *cells)
    lasts = list(map(_seconds, results))
    if len(results) > 1 and all(lasts):
        table.add_row("time, against the first run", *(f"{last / lasts[0]:.2f}x" for last in lasts))
    Console(markup=False).print(table)


def median_run(results):
    ordered = sorted(results, key=lambda each: _seconds(each) or math.inf)
    return ordered[len(ordered) // 2] | {"seconds_of_runs": [_seconds(each) or math.inf for each in results]}


def _seconds(result):
    last = result["is_complete"] and (result["start_seconds"] or {}).get("last")
    return result.get("task_seconds", {}).get("median") or last

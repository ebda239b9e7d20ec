"""What `rayfleet cost` prints: a table by node type, and a chart over time."""

import time
from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from orchestrator.cli.console import out, print_table, say
from orchestrator.config.costs import money
from orchestrator.launcher.cost_words import rate_of
from orchestrator.model.control import Status
from orchestrator.model.cost_rows import Period, Spent
from orchestrator.model.ledger import PHASES
from orchestrator.model.text import plain_text

_HEIGHT = 8
# From the bottom up. They differ without colour too.
_MARKS = {"working": ("#", "green"), "idle": ("-", "yellow"), "starting": (".", "cyan")}


def print_cost(status: Status) -> None:
    cost = status.cost
    say(status.cluster, "bold")
    say("\n".join(rate_of(cost.model_copy(update={"applies": True}), status.time)) + "\n")
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("TYPE", overflow="fold")
    for title in ("EACH/H", "NOW", *(phase.upper() for phase in PHASES), "TOTAL"):
        table.add_column(title, justify="right", no_wrap=True)
    for name, each in cost.node_types.items():
        spent = [*(getattr(each, phase) for phase in PHASES), each]
        table.add_row(Text(plain_text(name)), money(each.price), str(each.machines), *map(_cell, spent))
    print_table(table)
    if cost.history:
        say("")
        for line in chart(cost.history, in_dollars=cost.total is not None):
            out.print(line, soft_wrap=True)


def _cell(spent: Spent) -> str:
    """Machine time, where there is no price to turn it into money."""
    return f"{spent.machine_hours:.2f} h" if spent.total is None else money(spent.total)


def chart(history: Sequence[Period], in_dollars: bool) -> Iterator[Text]:
    """A column for each period, as high as its mean rate."""

    def rate(period: Period, phase: str) -> float:
        spent: Spent = getattr(period, phase)
        return ((spent.total or 0) if in_dollars else spent.machine_hours) * 3600 / period.seconds

    periods = [each for each in history if each.seconds > 0]
    columns = [[rate(period, phase) for phase in _MARKS] for period in periods]
    if not (top := max(map(sum, columns), default=0)):
        return
    labels = {_HEIGHT: money(top) if in_dollars else f"{top:.3g}", 1: "0"}
    margin, repeats = len(labels[_HEIGHT]), max(min(60 // len(columns), 4), 1)
    yield Text("dollars an hour" if in_dollars else "machines, as a price is unknown", "bold")
    for row in range(_HEIGHT, 0, -1):
        line, level = Text(f"{labels.get(row, ''):>{margin}} |"), (row - 0.5) * top / _HEIGHT
        for column in columns:
            mark, style = _mark_at(column, level if row > 1 else min(level, sum(column) / 2))
            line.append(mark * repeats, style)
        line.rstrip()
        yield line
    began, ended = (
        time.strftime("%b %d %H:%M", time.localtime(at))
        for at in (periods[0].start, periods[-1].start + periods[-1].seconds)
    )
    yield Text(f"{'':{margin}}  {began} {ended:>{max(len(columns) * repeats - len(began) - 1, 0)}}")
    legend = (Text(f"{mark} {phase}", style) for phase, (mark, style) in _MARKS.items())
    yield Text(f"{'':{margin}}  ") + Text("   ").join(legend)


def _mark_at(column: Sequence[float], level: float) -> tuple[str, str]:
    for rate, mark in zip(column, _MARKS.values(), strict=True):
        if (level := level - rate) < 0:
            return mark
    return " ", ""

"""Rows and columns."""

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from orchestrator.cli.console import out, say
from orchestrator.launcher.verdict import label
from orchestrator.model.control import NodeRow
from orchestrator.model.text import duration, one_line, plain_text
from orchestrator.policy.node.transitions import HEALTHY

Cells = dict[str, str]  # By the column's title.

_GOOD, _BAD, _ODD = "green", "bold red", "yellow"
_STYLES = {
    **dict.fromkeys(("ready", "running", "succeeded", "current"), _GOOD),
    **dict.fromkeys(("failed", "unreachable", "unmanaged"), _BAD),
    **dict.fromkeys(("draining", "releasing", "degraded", "closing", "stopped", "stale"), _ODD),
    "down": "dim",
}
_NUMBERS = ("AGE", "FOR", "MACHINES", "COST/H", "SO FAR", "TOOK", "EXIT")


def print_rows(rows: Sequence[Cells], last: str = "", spare: Sequence[str] = ()) -> None:
    """In a pipe, a line for each. On a terminal nothing is cut: the `last` column goes below its row where it
    does not fit, and then the `spare` ones do, in their order. A column with nothing in it is left out.
    """
    rows = [{title: one_line(plain_text(text), 10_000) for title, text in row.items()} for row in rows]
    titles = [title for title in (rows[0] if rows else ()) if any(row[title] for row in rows)]
    widths = {title: max(cell_len(title), *(cell_len(row[title]) for row in rows)) for title in titles}
    room, below = out.width if out.is_terminal else float("inf"), list[str]()
    for title in (each for each in spare if each in titles):
        if sum(widths[each] + 2 for each in titles if each != last) - 2 > room:
            titles.remove(title)
            below.append(title)
    start = sum(widths[each] + 2 for each in titles if each != last)
    fitting = [start + cell_len(row.get(last, "")) <= room for row in rows]
    if not any(row.get(last) and fits for row, fits in zip(rows, fitting, strict=True)):
        titles = [title for title in titles if title != last]
    _print_line({title: title for title in titles}, titles, widths, "bold")
    for row, fits in zip(rows, fitting, strict=True):
        _print_line(row, [title for title in titles if fits or title != last], widths)
        if facts := ", ".join(f"{title.lower()} {row[title]}" for title in below if row[title]):
            say(f"  {facts}", "dim")
        if row.get(last) and not fits:
            say(f"  {row[last]}")


def _print_line(row: Cells, titles: list[str], widths: dict[str, int], style: str = "") -> None:
    line = Text(style=style)
    for title in titles:
        text, gap = row[title], " " * (widths[title] - cell_len(row[title]))
        line.append(gap * (title in _NUMBERS))
        line.append(text, _STYLES.get(text, "cyan") if title == "STATE" and not style else "")
        line.append(gap * (title not in _NUMBERS) + "  ")
    line.rstrip()
    out.print(line, soft_wrap=True)


def print_nodes(nodes: Sequence[NodeRow], now: float) -> None:
    def cells(node: NodeRow) -> Cells:
        why = "" if node.reason == HEALTHY else node.reason
        return {
            "NODE": label(node),
            "TYPE": node.type,
            "MACHINE": node.instance_type + " spot" * node.spot,
            "ZONE": node.zone,
            "ADDRESS": node.ip if node.ip and node.ip != node.id and out.width >= 110 else "",
            "AGE": duration(now - node.launched_at) if node.launched_at else "",
            "STATE": node.state,
            "FOR": duration(now - node.since) if why else "",
            "WHY": "  ".join(filter(None, (why, node.output))),
        }

    print_rows(list(map(cells, nodes)), "WHY", spare=("ADDRESS", "FOR", "TYPE", "ZONE"))


def live_table(nodes: Sequence[NodeRow], now: float) -> Table:
    """It keeps to one line a node, and shows the latest output."""
    table = Table(box=None, pad_edge=False, header_style="bold", expand=True)
    for title in ("NODE", "STATE", "FOR"):
        table.add_column(title, no_wrap=True, justify="right" if title == "FOR" else "left")
    table.add_column("WHY", no_wrap=True, overflow="ellipsis", ratio=1)
    for node in nodes:
        why = Text(plain_text(node.reason))
        if node.output and node.state in ("syncing", "ready"):  # A transfer's figures need the room.
            why = Text(plain_text(node.output))
        elif node.output:
            why.append(f"  {plain_text(node.output)}", "dim")
        state = Text(node.state, _STYLES.get(node.state, "cyan"))
        table.add_row(Text(plain_text(label(node))), state, duration(now - node.since), why)
    return table


def tally(nodes: Sequence[NodeRow]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(node.state for node in nodes).items())

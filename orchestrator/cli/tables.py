"""Nodes as rows."""

from collections import Counter
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from orchestrator.launcher.verdict import label
from orchestrator.model.control import NodeRow
from orchestrator.model.text import duration, plain_text

_STYLES = {"ready": "green", "failed": "bold red", "draining": "yellow", "releasing": "yellow"}


def node_table(nodes: Sequence[NodeRow], now: float, live: bool = False) -> Table:
    """The live table keeps to one line a node, and shows the latest output in place of the type."""
    table = Table(box=None, pad_edge=False, header_style="bold", expand=live)
    for title in ("NODE", *(() if live else ("TYPE",)), "STATE", "FOR"):
        table.add_column(title, no_wrap=True, justify="right" if title == "FOR" else "left")
    table.add_column("WHY", no_wrap=live, overflow="ellipsis" if live else "fold", ratio=1)
    for node in nodes:
        why = Text(plain_text(node.reason))
        if node.output and live and node.state in ("syncing", "ready"):  # A transfer's figures need the room.
            why = Text(plain_text(node.output))
        elif node.output:
            why.append(f"  {plain_text(node.output)}", "dim")
        table.add_row(
            Text(plain_text(label(node))),
            *(() if live else (Text(plain_text(node.type)),)),
            Text(node.state, _STYLES.get(node.state, "cyan")),
            duration(now - node.since),
            why,
        )
    return table


def tally(nodes: Sequence[NodeRow]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(node.state for node in nodes).items())

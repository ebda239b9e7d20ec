"""Nodes as rows, and their failures with the identical ones folded."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from orchestrator.launcher.errors import failure_text
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.text import duration, plain_text

NodeRow = dict[str, Any]

_STYLES = {"ready": "green", "failed": "bold red", "draining": "yellow", "releasing": "yellow"}
_MOST_NAMES = 10


def node_table(nodes: Sequence[NodeRow], now: float, live: bool = False) -> Table:
    """The live table keeps to one line a node, and shows the latest output in place of the type."""
    table = Table(box=None, pad_edge=False, header_style="bold", expand=live)
    for title in ("NODE", *(() if live else ("TYPE",)), "STATE", "FOR"):
        table.add_column(title, no_wrap=True, justify="right" if title == "FOR" else "left")
    table.add_column("WHY", no_wrap=live, overflow="ellipsis" if live else "fold", ratio=1)
    for node in nodes:
        why = Text(plain_text(node["reason"]))
        if node["output"]:
            why.append(f"  {plain_text(node['output'])}", "dim")
        table.add_row(
            Text(plain_text(label(node))),
            *(() if live else (Text(plain_text(node["type"])),)),
            Text(node["state"], _STYLES.get(node["state"], "cyan")),
            duration(now - node["since"]),
            why,
        )
    return table


def label(node: NodeRow) -> str:
    return f"{node['id']} (head)" if node["head"] and node["id"] != "head" else str(node["id"])


def tally(nodes: Sequence[NodeRow]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(node["state"] for node in nodes).items())


def names(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _MOST_NAMES} more" if len(ids) > _MOST_NAMES else ""
    return ", ".join(ids[:_MOST_NAMES]) + more


def folded_failures(nodes: Sequence[NodeRow]) -> list[str]:
    groups = defaultdict(list)
    for node in nodes:
        if failure := node["failure"]:
            groups[failure["summary"], failure["command"]].append(node)
    blocks = []
    for group in groups.values():
        first = group[0]
        text = failure_text(Failure(**first["failure"] | {"cause": Cause(first["failure"]["cause"])}))
        remarks = [f"attempt {first['attempts']}", first["next"]]
        if any(node["failure"]["output"] != first["failure"]["output"] for node in group):
            remarks.append(f"the output is from {first['id']}")
        blocks.append(f"{names(list(map(label, group)))}: {text}\n  ({'; '.join(filter(None, remarks))})")
    return blocks

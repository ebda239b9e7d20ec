"""What `rayfleet history` prints."""

import json
import time
from collections.abc import Iterator, Sequence

import click

from orchestrator.cli.console import say
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import id_called
from orchestrator.model.history import Entry, History, entries_in
from orchestrator.model.text import counted, duration, names

_STYLES = {"up": "bold", "down": "bold", "loss": "yellow", "failure": "red"}
_ALIKE_SECONDS = 30.0
_WORD_WIDTH = len("released")


def print_history(history: History) -> None:
    say(f"{history.cluster}: {totals_of(history)}", "bold")
    if not history.entries:
        say("Nothing is on record for that time.")
    _print_entries(history.entries)


def print_gone(node: str, history: bytes, as_json: bool) -> bool:
    """For `why`. False if no such node has ever been there."""
    entries = entries_in(history)
    try:
        node = id_called(node, list(dict.fromkeys(each.node for each in entries if each.node)))
    except UsageError:
        return False
    own = [each for each in entries if each.node == node]
    if as_json:
        events = [each.model_dump(mode="json") for each in own]
        click.echo(json.dumps({"demand": [], "nodes": [], "events": events}, indent=2))
    else:
        say(f"{node} is gone.", "bold")
        _print_entries(own)
    return True


def totals_of(history: History) -> str:
    totals = history.totals()
    hours, waited = totals["node_hours"], totals["waited_seconds"]
    parts = [
        f"{counted(int(totals['launched']), 'node')} launched",
        f"{totals['lost']} lost",
        counted(int(totals["failures"]), "failure"),
        f"{hours:.{1 if hours >= 10 else 2}f} node-hours",
        f"work waited for {duration(waited)}" if waited else "no work waited",
    ]
    return f"{', '.join(parts)}, in {duration(history.end - history.start)}"


def word_for(entry: Entry) -> str:
    """Empty for what only the timeline needs."""
    if entry.kind == "node":
        return {"ready": "ready", "gone": "released"}.get(entry.state or "", "")
    return "" if entry.kind == "demand" else entry.kind


def folded(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    """What happens to many nodes together is told once. Each comes with its first line."""
    groups: list[tuple[Entry, list[str]]] = []
    latest: dict[object, tuple[Entry, list[str]]] = {}
    for entry in filter(word_for, entries):
        if entry.kind in ("up", "launch"):  # What follows from these is not told before them.
            latest.clear()
        group = latest.get(key := (entry.kind, entry.state, entry.text, entry.command, entry.output))
        if not (
            group and entry.node and entry.node not in group[1] and entry.at - group[0].at < _ALIKE_SECONDS
        ):
            groups.append(group := (entry, []))
            latest[key] = group
        group[1].extend(filter(None, [entry.node]))
    for entry, nodes in groups:
        who = f" by {entry.who}" if entry.who and entry.kind == "job" and entry.command else ""
        yield (
            entry,
            ": ".join(filter(None, (names(nodes, 5), "" if entry.state == "ready" else entry.text + who))),
        )


def _print_entries(entries: Sequence[Entry]) -> None:
    day = ""
    for entry, text in folded(entries):
        if day != (day := time.strftime("%A %Y-%m-%d, %Z", time.localtime(entry.at))):
            say(f"\n{day}", "bold")
        start = f"{time.strftime('%H:%M:%S', time.localtime(entry.at))}  {word_for(entry):{_WORD_WIDTH}}  "
        say(start + text, _STYLES.get(entry.kind, ""), indent=len(start))
        for line in entry.lines:
            say(f"{'':{len(start)}}{line}")

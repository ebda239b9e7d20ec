"""The `check` command, and its table."""

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from orchestrator.cli import options
from orchestrator.model.checks import Check
from orchestrator.model.text import counted, names, plain_text

if TYPE_CHECKING:
    from orchestrator.launcher.check.report import Report

_STYLES = {"ok": "green", "warning": "bold yellow", "failed": "bold red", "unknown": "bold yellow"}
_RESULT_WIDTH = max(map(len, _STYLES))


@click.command()
@options.cluster
@options.as_json
@options.env_file
def check(file: str, cluster_name: str | None, as_json: bool) -> None:
    """Check the account or the hosts for what a launch needs. It creates nothing.

    Exits with 1 if a check has failed.
    """
    from orchestrator.cli.errors import FAILED
    from orchestrator.launcher.check import report
    from orchestrator.launcher.loading import read

    found = report.check(read(file, cluster_name), options.given_env_file())
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2))
    else:
        print_report(found)
    sys.exit(FAILED if found.result == "failed" else 0)


def print_report(report: "Report") -> None:
    from rich.text import Text

    from orchestrator.cli.console import out, say

    rows = _folded(report.checks)
    topics = max(len("CHECK"), *(len(each.topic) for each in rows))
    indent = _RESULT_WIDTH + topics + 4
    room = max(out.width - indent, 20) if out.is_terminal else None  # A script finds each on one line.
    say(f"{'RESULT':{_RESULT_WIDTH}}  {'CHECK':{topics}}  FOUND", "bold")
    for each in rows:
        found = f"\n{' ' * indent}".join(_lines(each, room))
        result = f"{each.result:{_RESULT_WIDTH}}", _STYLES[each.result]
        out.print(Text.assemble(result, f"  {each.topic:{topics}}  {found}"), soft_wrap=True)
    say(f"\n{_conclusion(report.cluster, rows)}", _STYLES[report.result])


def _folded(checks: Iterable[Check]) -> list[Check]:
    """What holds for many hosts or node types is said once."""
    subjects: dict[Check, list[str]] = {}
    for each in checks:
        subjects.setdefault(replace(each, subject=""), []).extend(filter(None, [each.subject]))
    return [
        replace(each, subject=names(group, most=3 if each.result == "ok" else 10))
        for each, group in subjects.items()
    ]


def _lines(row: Check, room: int | None) -> Iterator[str]:
    """Later lines of a text are output, or are there to be copied, so only the first is wrapped."""
    found = ": ".join(filter(None, (row.subject, row.detail)))
    for text in (found, *[f"fix: {row.fix}"] * bool(row.fix)):
        first, *rest = plain_text(text).split("\n")
        if room:
            yield from textwrap.wrap(first, room, break_long_words=False, break_on_hyphens=False)
        else:
            yield first
        yield from (f"  {line}" for line in rest)


def _conclusion(cluster: str, rows: list[Check]) -> str:
    counts = Counter(each.result for each in rows)
    parts = [
        f"{counts['failed']} failed" if counts["failed"] else "nothing failed",
        f"{counts['unknown']} could not be checked" * bool(counts["unknown"]),
        counted(counts["warning"], "warning") * bool(counts["warning"]),
        f"{counts['ok']} ok",
    ]
    return f"{cluster}: {', '.join(filter(None, parts))}."

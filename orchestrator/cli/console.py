"""Where the commands print. Nothing is ever read as markup, so a node's output stays text."""

import re
import textwrap
from collections.abc import Iterable

from rich.color import ColorSystem
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.config.diagnostics import Diagnostic, Severity
from orchestrator.model.text import plain_text

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_VERBATIM = re.compile(r" {2,}[$|+-] ")  # A command, its output, or a line that differs.
_CORRECTION = ("    ",)  # A line for the cluster file.
_LABELS = {
    Severity.ERROR: ("error", "bold red"),
    Severity.BLOCKER: ("warning (`up` refuses this)", "bold yellow"),
    Severity.WARNING: ("warning", "bold yellow"),
    Severity.NOTE: ("note", "bold"),
}


def choose_color(wanted: bool) -> None:
    for console in (out, err):
        console._color_system = ColorSystem.STANDARD if wanted else None  # rich has no setter for it.


def say(text: str, style: str = "", wrap: bool = True, indent: int = 0) -> None:
    """`indent` is that of a wrapped line's rest, where it is not just below its start."""
    text = plain_text(text)
    out.print(Text(_wrapped(text, out, hanging=indent) if wrap else text, style), soft_wrap=True)


def tell(text: str) -> None:
    """Beside output that a script may be reading."""
    err.print(Text(_wrapped(plain_text(text), err)), soft_wrap=True)


def print_table(table: Table) -> None:
    if not out.is_terminal:
        out.width = 1000  # A script should find each row on one line.
    with out.capture() as captured:
        out.print(table)
    out.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def complain(text: str, severity: Severity = Severity.ERROR) -> None:
    label, style = _LABELS[severity]
    lines = Text(_wrapped(f"{label}: {plain_text(text)}", err, also_kept=_CORRECTION))
    lines.stylize(style, 0, len(label) + 1)
    err.print(lines, soft_wrap=True)


def warn(text: str) -> None:
    complain(text, Severity.WARNING)


def _wrapped(text: str, console: Console, also_kept: tuple[str, ...] = (), hanging: int = 0) -> str:
    """Between words, and only on a terminal. What people copy or search for stays on one line."""

    def wrap(line: str) -> str:
        if len(line) <= console.width or line.startswith(also_kept) or _VERBATIM.match(line):
            return line
        indent = " " * (hanging or len(line) - len(line.lstrip()) + 2)
        return textwrap.fill(
            line, console.width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )

    return "\n".join(map(wrap, text.split("\n"))) if console.is_terminal else text


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for each in diagnostics:
        complain(str(each), each.severity)

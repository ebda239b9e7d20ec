"""Where the commands print. Nothing is ever read as markup, so a node's output stays text."""

from collections.abc import Iterable

from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from orchestrator.config.diagnostics import Diagnostic, Severity
from orchestrator.model.text import plain_text

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_LABELS = {
    Severity.ERROR: ("error", "bold red"),
    Severity.BLOCKER: ("warning (`up` refuses this)", "bold yellow"),
    Severity.WARNING: ("warning", "bold yellow"),
    Severity.NOTE: ("note", "bold"),
}


def choose_color(wanted: bool) -> None:
    for console in (out, err):
        console._color_system = ColorSystem.STANDARD if wanted else None  # rich has no setter for it.


def say(text: str, style: str = "") -> None:
    out.print(Text(plain_text(text), style), soft_wrap=True)


def complain(text: str, severity: Severity = Severity.ERROR) -> None:
    label, style = _LABELS[severity]
    err.print(Text.assemble((f"{label}: ", style), plain_text(text)), soft_wrap=True)


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for each in diagnostics:
        complain(str(each), each.severity)

"""How long lines are printed."""

import io

import pytest
from rich.console import Console

from orchestrator.cli import console

PROSE = "port 8076 (object manager) is held by a long-lived process; free it, or add --object-manager-port"
KEPT = [f"{start}{'word ' * 20}end" for start in ("  $ ", "  | ", "    ")]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_prose_breaks_between_words_on_a_terminal_and_commands_never_do(monkeypatch, is_terminal):
    printed = io.StringIO()
    monkeypatch.setattr(
        console, "err", Console(file=printed, force_terminal=is_terminal, width=50, color_system=None)
    )
    console.complain("\n".join([PROSE, *KEPT]))
    broken = [
        "error: port 8076 (object manager) is held by a",
        "  long-lived process; free it, or add",
        "  --object-manager-port",
    ]
    assert printed.getvalue().splitlines() == [*(broken if is_terminal else [f"error: {PROSE}"]), *KEPT]

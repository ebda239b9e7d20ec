"""The table of `check`, and its exit statuses."""

import io
import json

import pytest
from click.testing import CliRunner
from rich.console import Console

from orchestrator import sdk
from orchestrator.cli import checking, console
from orchestrator.launcher.check.report import Report
from orchestrator.model.checks import Check

CHECKS = (
    *(Check("login", f"10.0.0.{n}", "ok", "SSH lets us in") for n in range(5)),
    Check(
        "login", "[red]gpu", "failed", "no answer \x1b[2J" + "at all " * 20, "run this:\nssh " + "-v " * 40
    ),
    Check("quota", "", "unknown", "not allowed to ask"),
)


def table(monkeypatch, **terminal):
    monkeypatch.setattr(console, "out", Console(file=io.StringIO(), color_system=None, **terminal))
    checking.print_report(Report("c", CHECKS))
    return console.out.file.getvalue().splitlines()


def test_in_a_pipe_each_finding_has_one_line_and_text_stays_text(monkeypatch):
    assert table(monkeypatch, force_terminal=False) == [
        "RESULT   CHECK  FOUND",
        "ok       login  10.0.0.0, 10.0.0.1, 10.0.0.2 and 2 more: SSH lets us in",
        "failed   login  [red]gpu: no answer " + "at all " * 20,
        "                fix: run this:",
        "                  ssh " + "-v " * 40,
        "unknown  quota  not allowed to ask",
        "",
        "c: 1 failed, 1 could not be checked, 1 ok.",
    ]


@pytest.mark.parametrize("width", [60, 80, 120])
def test_on_a_terminal_only_what_is_to_be_copied_passes_the_edge(monkeypatch, width):
    lines = table(monkeypatch, force_terminal=True, width=width)
    assert [line.split()[0] for line in lines if len(line) > width] == ["ssh"]


@pytest.mark.parametrize(("result", "status"), [("ok", 0), ("warning", 0), ("unknown", 0), ("failed", 1)])
def test_only_a_failure_changes_the_exit_status(monkeypatch, result, status):
    monkeypatch.setattr(
        "orchestrator.launcher.check.report.check",
        lambda *_: Report("c", (Check("t", "s", result, "d", "f"),)),
    )
    done = CliRunner().invoke(checking.check, ["sandbox", "--json"])
    line = {"topic": "t", "subject": "s", "result": result, "detail": "d", "fix": "f"}
    assert (done.exit_code, json.loads(done.stdout)) == (
        status,
        {"cluster": "c", "result": result, "checks": [line]},
    )


def test_what_up_would_refuse_fails_and_leaves_the_provider_unknown():
    found = sdk.check({"cluster_name": "c", "provider": {"type": "unheard-of"}})
    assert [(each["topic"], each["result"]) for each in found["checks"]] == [
        ("file", "failed"),
        ("provider", "unknown"),
    ]
    with pytest.raises(sdk.ConfigError):
        sdk.check({"provider": {"type": "sandbox"}, "max_workers": "many"})

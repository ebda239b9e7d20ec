"""Shows a launch as it goes: a live table on a terminal, plain lines in a pipe."""

import contextlib
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

import click
from rich.console import Group
from rich.live import Live
from rich.text import Text

from orchestrator.cli.console import out, say, warn
from orchestrator.cli.options import logging_options
from orchestrator.cli.tables import live_table, tally
from orchestrator.launcher.errors import UsageError
from orchestrator.model.audience import Audience
from orchestrator.model.control import Status
from orchestrator.model.text import names, plain_text

_PROGRESS_LINE_SECONDS = 15.0  # In a pipe.
_URGENCY = {"failed": 0, "ready": 2}


class Progress(Audience):
    def __init__(self, yes: bool, if_interrupted: str, live: bool = True, is_timed: bool = True) -> None:
        self._yes, self._if_interrupted, self._is_timed = yes, if_interrupted, is_timed
        self._began = self._printed_at = time.monotonic()
        chosen = logging_options()
        is_pretty = out.is_terminal and chosen.get("log_style") != "record" and not chosen.get("verbose")
        self._live = Live(console=out, auto_refresh=False) if live and is_pretty else None
        self._line = Live(console=out, auto_refresh=False, transient=True) if is_pretty else None
        self._is_verbose = bool(chosen.get("verbose"))
        self._outputs: dict[str, str] = {}

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._end_line()
        if self._live and self._live.is_started:
            self._live.stop()
        if kind is KeyboardInterrupt and self._if_interrupted:
            warn(f"interrupted; {self._if_interrupted}")

    def say(self, text: str) -> None:
        self._end_line()
        self._printed_at = time.monotonic()
        say(f"[{self._printed_at - self._began:5.1f}s] {text}" if self._is_timed else text)

    def warn(self, text: str) -> None:
        self._end_line()
        warn(text)

    def progress(self, text: str) -> None:
        if self._line:
            self._line.start()
            self._line.update(Text(plain_text(text), "dim"), refresh=True)
        elif time.monotonic() - self._printed_at > _PROGRESS_LINE_SECONDS:
            self.say(text)

    @contextlib.contextmanager
    def waiting(self, text: str) -> Iterator[None]:
        stop, began = threading.Event(), time.monotonic()

        def tick() -> None:
            while not stop.wait(0.5):
                self.progress(f"{text}: {time.monotonic() - began:.0f} s so far")

        (ticker := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            ticker.join()

    def confirm_if_present(self, question: str) -> None:
        if sys.stdin and sys.stdin.isatty():
            self.confirm(question)

    def _end_line(self) -> None:
        if self._line and self._line.is_started:
            self._line.stop()

    def confirm(self, question: str) -> None:
        self._end_line()
        try:
            if not (self._yes or click.confirm(question, err=True)):
                raise UsageError("nothing was changed")
        except click.Abort:
            raise UsageError("nothing was changed; --yes answers the question in a script") from None

    def show(self, status: Status) -> None:
        self._end_line()
        nodes_by_news = defaultdict(list)
        for event in status.events:
            if not (self._live and event.state):
                nodes_by_news[event.state, event.text].append(event.node)
        for (state, text), nodes in nodes_by_news.items():
            self.say(": ".join(filter(None, (names(list(filter(None, nodes))), state, text))))
        for node in status.nodes if self._is_verbose else ():
            if node.output not in ("", self._outputs.get(node.id)):
                self._outputs[node.id] = node.output
                self.say(f"{node.id}: | {node.output}")
        if self._live:
            self._draw(self._live, status)

    def _draw(self, live: Live, status: Status) -> None:
        nodes, room = status.nodes, max(out.height - 4, 3)
        shown = nodes
        if len(nodes) > room:
            shown = sorted(nodes, key=lambda node: (not node.head, _URGENCY.get(node.state, 1)))[:room]
        live.start()
        hidden = f" ({len(nodes) - len(shown)} not shown)" if len(shown) < len(nodes) else ""
        total = Text(tally(nodes) + hidden, "dim")
        live.update(Group(live_table(shown, status.time), total), refresh=True)


class Warnings(Audience):
    """For a command whose standard output is its result."""

    def warn(self, text: str) -> None:
        warn(text)


def copying() -> Progress:
    return Progress(True, "", live=False, is_timed=False)

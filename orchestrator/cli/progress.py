"""Shows a launch as it goes: a live table on a terminal, plain lines in a pipe."""

import time
from collections import defaultdict

import click
from rich.console import Group
from rich.live import Live
from rich.text import Text

from orchestrator.cli.console import out, say, warn
from orchestrator.cli.options import logging_options
from orchestrator.cli.tables import node_table, tally
from orchestrator.launcher.errors import UsageError
from orchestrator.model.audience import Audience
from orchestrator.model.control import Status
from orchestrator.model.text import names

_URGENCY = {"failed": 0, "ready": 2}


class Progress(Audience):
    def __init__(self, yes: bool, if_interrupted: str, live: bool = True) -> None:
        self._yes, self._if_interrupted = yes, if_interrupted
        self._began = time.monotonic()
        chosen = logging_options()
        is_pretty = out.is_terminal and chosen.get("log_style") != "record" and not chosen.get("verbose")
        self._live = Live(console=out, auto_refresh=False) if live and is_pretty else None
        self._is_verbose = bool(chosen.get("verbose"))
        self._outputs: dict[str, str] = {}

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._live and self._live.is_started:
            self._live.stop()
        if kind is KeyboardInterrupt:
            warn(f"interrupted; {self._if_interrupted}")

    def say(self, text: str) -> None:
        say(f"[{time.monotonic() - self._began:5.1f}s] {text}")

    def warn(self, text: str) -> None:
        warn(text)

    def confirm(self, question: str) -> None:
        try:
            if not (self._yes or click.confirm(question, err=True)):
                raise UsageError("nothing was changed")
        except click.Abort:
            raise UsageError("nothing was changed; --yes answers the question in a script") from None

    def show(self, status: Status) -> None:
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
        live.update(Group(node_table(shown, status.time, live=True), total), refresh=True)

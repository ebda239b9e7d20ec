"""`history --html`: one page that needs no other file and runs no script."""

import time
from collections.abc import Iterator
from html import escape
from importlib import resources

from orchestrator.cli.history import folded, totals_of, word_for
from orchestrator.model.history import History, Span
from orchestrator.model.text import counted, duration

_MOST_LANES = 2000
_MOST_JOB_LANES = 12
_MOST_ROWS = 5000
_ROOMY_LANES = 40  # With more, they are thin and have their names only as tooltips.
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""


def page(history: History) -> str:
    name, chart = escape(history.cluster), _Chart(history)
    times = " to ".join(_clock(at, "%Y-%m-%d %H:%M:%S") for at in (history.start, history.end))
    stages = {
        "starting": "starting",
        "ready": "ready",
        "failed": "failed",
        "leaving": "leaving",
        "loss": "lost",
    }
    legend = "".join(
        f'<i class="{kind}"></i>{word}' for kind, word in (stages | {"up": "up or down"}).items()
    )
    style = resources.files(__package__).joinpath("history.css").read_text()
    parts = [
        f"{_HEAD}<title>{name}: history</title><style>{style}</style><h1>{name}</h1>",
        f"<p>{escape(totals_of(history))}.</p>",
        f'<p class="dim">{times} {escape(_clock(history.end, "%Z"))}, from {escape(history.source)}.</p>',
        f'<h2>Nodes and demand</h2><div class="chart">{"".join(chart.rows())}</div>',
        f'<p class="legend dim">{legend}</p>',
        '<h2>Events</h2><table><col style="width:9.5rem"><col style="width:5.5rem">',
        f"<tr><th>When<th>What<th>Details{''.join(_events(history))}</table></html>\n",
    ]
    return "\n".join(parts)


def _events(history: History) -> Iterator[str]:
    rows = list(folded(history.entries))
    if (more := len(rows) - _MOST_ROWS) > 0:
        yield f'<tr><td colspan="3">{counted(more, "earlier event")} left out; <code>--json</code> has all.'
    for entry, text in rows[-_MOST_ROWS:]:
        lines = escape("\n".join(entry.lines))
        yield (
            f'\n<tr id="{entry.kind}-{entry.at:.3f}"><td class="dim">{_clock(entry.at, "%b %d %H:%M:%S")}'
            f'<td class="is-{entry.kind}">{word_for(entry)}<td>{escape(text)}'
            + f"<pre>{lines}</pre>"
            * bool(lines)
        )


class _Chart:
    def __init__(self, history: History) -> None:
        self._history, self._seconds = history, max(history.end - history.start, 1)

    def rows(self) -> Iterator[str]:
        history, lanes = self._history, dict[str, list[str]]()
        entries, demand = history.entries, list(history.demand())
        marks = (self._mark(e.at, "up", e.kind, e.text) for e in entries if e.kind in ("up", "down"))
        yield self._row("up and down", "".join(marks))
        yield from (self._row("jobs" * (not n), "".join(lane)) for n, lane in enumerate(self._job_lanes()))
        most = max((span.entry.count or 0 for span in demand), default=0)
        bars = (
            self._bar(span, "demand", f"height:{100 * (span.entry.count or 0) / most:.1f}%")
            for span in demand
        )
        yield self._row(
            f"waiting requests, up to {most}" if most else "no work waited",
            "".join(bars),
            "tall" * bool(most),
        )
        for span in history.spans():
            name = f"{span.entry.node} ({span.entry.node_type})"
            lanes.setdefault(name, []).append(self._bar(span, span.entry.state or "", about=f"{name}: "))
        for entry in (each for each in entries if each.kind in ("loss", "failure") and each.node):
            style = "loss" if entry.kind == "loss" else "failed"
            lanes.setdefault(f"{entry.node} ({entry.node_type})", []).append(
                self._mark(entry.at, style, entry.kind, entry.text)
            )
        is_thin = len(lanes) > _ROOMY_LANES
        for name, parts in list(lanes.items())[-_MOST_LANES:]:
            yield self._row(name * (not is_thin), "".join(parts), "thin" * is_thin)
        if (more := len(lanes) - _MOST_LANES) > 0:
            yield self._row(f"{counted(more, 'earlier node')} left out", "")
        yield f'<div></div><div class="axis">{"".join(self._ticks())}</div>'

    def _job_lanes(self) -> list[list[str]]:
        """Jobs that overlap lie side by side."""
        lanes, ends = list[list[str]](), list[float]()
        for span, style in sorted(self._jobs(), key=lambda each: each[0].start):
            n = min(range(len(ends)), key=ends.__getitem__, default=0)
            if not ends or (ends[n] > span.start and len(ends) < _MOST_JOB_LANES):
                n, lanes, ends = len(ends), [*lanes, []], [*ends, span.end]
            ends[n] = max(ends[n], span.end)
            lanes[n].append(self._bar(span, style))
        return lanes

    def _jobs(self) -> Iterator[tuple[Span, str]]:
        history, began = self._history, {}
        for entry in (each for each in history.everything if each.kind == "job"):
            if entry.job not in began:
                began[entry.job] = entry
            elif (start := began.pop(entry.job).at) <= entry.at >= history.start:
                style = "ready" if entry.exit_status == 0 else "failed"
                yield Span(max(start, history.start), entry.at, entry), style
        for entry in began.values():
            yield Span(max(entry.at, history.start), history.end, entry), "job"

    def _row(self, name: str, content: str, style: str = "") -> str:
        heading = f'<div class="name" title="{escape(name)}">{escape(name)}</div>'
        return f'\n{heading}<div class="lane {style}">{content}</div>'

    def _bar(self, span: Span, style: str, more: str = "", about: str = "") -> str:
        seconds = span.end - span.start
        title = f"{about}{span.entry.text} ({_clock(span.start, '%H:%M:%S')}, for {duration(seconds)})"
        place = f"left:{self._share(span.start)}%;width:{100 * seconds / self._seconds:.3f}%;{more}"
        return f'<div class="{style}" style="{place}" title="{escape(title)}"></div>'

    def _mark(self, at: float, style: str, kind: str, text: str) -> str:
        place = f'style="left:{self._share(at)}%" href="#{kind}-{at:.3f}"'
        return f'<a class="{style}" {place} title="{escape(text)}"></a>'

    def _ticks(self) -> Iterator[str]:
        step = next(
            (each for each in _STEPS if self._seconds / each <= 8), 86400 * int(self._seconds / 86400 / 8 + 1)
        )
        form = "%H:%M:%S" if step < 60 else "%H:%M" if self._seconds < 86400 else "%b %d %H:%M"
        start, offset = self._history.start, time.localtime(self._history.start).tm_gmtoff
        for at in range(int(start + step - (start + offset) % step), int(self._history.end - step / 2), step):
            yield f'<span style="left:{self._share(at)}%">{_clock(at, form)}</span>'

    def _share(self, at: float) -> str:
        return f"{100 * (at - self._history.start) / self._seconds:.3f}"


def _clock(at: float, form: str) -> str:
    return time.strftime(form, time.localtime(at))

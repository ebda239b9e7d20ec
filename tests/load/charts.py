"""The two pictures, as plain SVG."""

import itertools
from html import escape

from tests.load.timeline import PHASES, STAGES

_COLOURS = ("#b8c0cc", "#e69f00", "#0072b2", "#cc79a7", "#009e73")
_WIDTH, _LEFT, _PLOT = 760, 110, 560


def _text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(str(words))}</text>'


def _bar(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def _svg(parts, height):
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height:.0f}" '
        'font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, _bar(0, 0, _WIDTH, height, "white"), *parts, "</svg>\n"])


def timeline(results):
    """A row for each node, the head first, and all runs on one time axis."""
    runs = [[each["head"], *sorted(each["nodes"], key=lambda n: n.get("start", 1e9))] for each in results]
    end = max((at for rows in runs for row in rows for at in row.values()), default=1)
    scale, parts, y = _PLOT / end, [], 36
    for n, (phase, colour) in enumerate(zip(PHASES, _COLOURS, strict=True)):
        parts += [_bar(_LEFT + n * 125, 10, 10, 10, colour), _text(_LEFT + n * 125 + 14, 19, phase)]
    for result, rows in zip(results, runs, strict=True):
        height = min(160 / len(rows), 12)
        parts.append(_text(_LEFT - 8, y + 12, result["scenario"]["launcher"], "end"))
        for row in rows:
            for (begin, until), colour in zip(itertools.pairwise(STAGES), _COLOURS, strict=True):
                if {begin, until} <= row.keys():
                    width = (row[until] - row[begin]) * scale
                    parts.append(_bar(_LEFT + row[begin] * scale, y, width, height * 0.85, colour))
            y += height
        y += 14
    step = next(step for step in (1, 5, 10, 20, 60, 120, 600, 3600) if end / step <= 12)
    for second in range(0, int(end) + 1, step):
        x = _LEFT + second * scale
        parts += [_bar(x, 30, 0.5, y - 36, "#888"), _text(x, y + 8, f"{second} s", "middle")]
    return _svg(parts, y + 18)


def sweep(results):
    panels = {
        "Seconds to the last node's start command": lambda each: each["start_seconds"]["last"],
        "CPU seconds on the head": lambda each: each["cpu_seconds"],
        "Peak memory on the head, MB": lambda each: each["peak_memory_mb"],
    }
    parts, y = [], 0
    for title, value in panels.items():
        parts.append(_text(_LEFT, y := y + 24, title))
        y += 8
        for result in results:
            width, count = _PLOT * value(result) / max(map(value, results)), result["scenario"]["processes"]
            parts += [
                _text(_LEFT - 8, y + 12, f"processes: {count}", "end"),
                _bar(_LEFT, y, width, 15, _COLOURS[2]),
                _text(_LEFT + width + 6, y + 12, f"{value(result):.1f}"),
            ]
            y += 19
    return _svg(parts, y + 10)

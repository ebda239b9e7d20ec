"""Digests, names that are safe in paths, and remote output made safe to show."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from typing import Any

from orchestrator.model.masking import masked, masked_command

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[@-_])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STEP = re.compile(r"(command \d+/\d+[^:]*): .*", re.S)
_sorted_json = json.JSONEncoder(sort_keys=True).encode


def digest(*parts: object) -> str:
    return hashlib.sha256(_sorted_json(parts).encode()).hexdigest()[:16]


def stored_json(content: bytes | str | None) -> dict[str, Any]:
    """For small files of ours that can be made again: one that is damaged counts as empty."""
    try:
        return dict(json.loads(content or "{}"))
    except (ValueError, TypeError):
        return {}


def variables_in(environ: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in environ.split(b"\0"))
    return {name: value for name, _, value in pairs}


def slug(name: str) -> str:
    """Short and readable, and still different for different names."""
    plain = re.sub(r"[^A-Za-z0-9._-]+", "_", name).lstrip(".-")[:32]
    return plain if plain == name else f"{plain}+{digest(name)[:8]}"


def plain_text(output: str) -> str:
    """Without terminal escapes or secrets, and with only the last state of a line that was redrawn."""
    if output.isprintable() and output.isascii():
        return masked(output)
    lines = _ESCAPES.sub("", output).split("\n")
    return masked(_CONTROLS.sub("", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)))


def shown_command(command: str) -> str:
    return masked_command(plain_text(command).strip())[:300]


def without_command(reason: str) -> str:
    """With only the step's number, for what every driver and every user of the dashboard sees."""
    return masked(_STEP.sub(r"\1", reason))


def one_line(text: str, width: int = 80) -> str:
    flat = " ".join(masked(text).split())
    return flat if len(flat) <= width else f"{flat[: width - 3]}..."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def amount(size: float) -> str:
    power = next((n for n in range(4) if size < 999.5 * 1000**n), 4)
    scaled = size / 1000**power
    return f"{scaled:.{int(power > 0 and scaled < 9.95)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 72 * 3600 else f"{seconds / 86400:.0f} d"


def names(ids: Sequence[str], most: int = 10, between: str = ", ") -> str:
    return between.join(ids[:most]) + (f" and {len(ids) - most} more" if len(ids) > most else "")

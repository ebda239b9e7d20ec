"""Digests, names that are safe in paths, and remote output made safe to show."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from typing import Any

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[@-_])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET = re.compile(r"((?:pass|token|secret|key)[\w-]*[= ]|://[^:/@ ]*:)[^\s@]+", re.I)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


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
    """Without terminal escapes, and with only the last state of a line that was redrawn."""
    lines = _ESCAPES.sub("", output).split("\n")
    return _CONTROLS.sub("", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def shown_command(command: str) -> str:
    return _SECRET.sub(r"\1***", plain_text(command).strip())[:300]


def one_line(text: str, width: int = 80) -> str:
    flat = " ".join(text.split())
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
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def names(ids: Sequence[str], most: int = 10) -> str:
    return ", ".join(ids[:most]) + (f" and {len(ids) - most} more" if len(ids) > most else "")

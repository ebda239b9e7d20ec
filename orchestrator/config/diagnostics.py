"""What the reader has to say about a file, each with its place and a likely fix."""

import difflib
import enum
from collections.abc import Iterable
from dataclasses import dataclass

KeyPath = tuple[str | int, ...]


class Severity(enum.Enum):
    ERROR = "error"
    BLOCKER = "blocker"  # A warning for `validate`, an error for `up`.
    WARNING = "warning"
    NOTE = "note"


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    path: KeyPath
    cause: str
    fix: str = ""
    file: str = ""
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        text = ": ".join(part for part in (place, key_name(self.path), self.cause) if part)
        return f"{text}\n  fix: " + self.fix.replace("\n", "\n    ") if self.fix else text


class ConfigError(Exception):
    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__("\n".join(map(str, self.diagnostics)))


class Findings(list[Diagnostic]):
    def error(self, path: KeyPath, cause: str, fix: str = "") -> None:
        self.append(Diagnostic(Severity.ERROR, path, cause, fix))

    def block(self, path: KeyPath, cause: str, fix: str = "") -> None:
        self.append(Diagnostic(Severity.BLOCKER, path, cause, fix))

    def warn(self, path: KeyPath, cause: str, fix: str = "") -> None:
        self.append(Diagnostic(Severity.WARNING, path, cause, fix))

    def note(self, path: KeyPath, cause: str, fix: str = "") -> None:
        self.append(Diagnostic(Severity.NOTE, path, cause, fix))


def key_name(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)), None)

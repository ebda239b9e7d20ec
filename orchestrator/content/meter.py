"""How far some work on files has got, in words."""

import time
from collections.abc import Callable

from orchestrator.model.text import amount, counted

QUIET_SECONDS = 2.0
_EVERY_SECONDS = 0.5


class Meter:
    """It says nothing of work that is soon over."""

    def __init__(
        self,
        what: str = "",
        show: Callable[[str], object] = lambda _: None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._what, self._show, self._now = what, show, now
        self._due_at = now() + QUIET_SECONDS
        self.begin("comparing")

    def begin(self, stage: str) -> None:
        self.files = self.bytes = 0
        self._stage, self._since = stage, self._now()
        self._total: tuple[int, int] | None = None

    def expect(self, files: int, size: int, stage: str = "") -> None:
        self.begin(stage)
        self._total = files, size

    def add(self, files: int = 0, size: int = 0) -> None:
        self.files += files
        self.bytes += size
        if (now := self._now()) >= self._due_at:
            self._due_at = now + _EVERY_SECONDS
            self._show(f"{self._what}: {self._figures(now)}")

    def _figures(self, now: float) -> str:
        rate = f"{amount(self.bytes / max(now - self._since, 0.001))}/s"
        if self._total is None:
            return (
                f"{rate}, {amount(self.bytes)}, {counted(self.files, 'file')}" if self.bytes else self._stage
            )
        files, size = self._total
        done = f"{amount(min(self.bytes, size))} of {amount(size)}, {self.files} of {counted(files, 'file')}"
        return f"{rate}, {done} {self._stage}".strip()

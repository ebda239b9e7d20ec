"""What a cluster's machines have cost so far, by node type, phase and time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Phase = Literal["starting", "working", "idle"]
PHASES: tuple[Phase, ...] = ("starting", "working", "idle")
_MOST_PERIODS = 60  # Beyond that, pairs of them are joined.

Sums = list[float]  # Seconds, dollars, and those of the seconds that had no price.


@dataclass
class Ledger:
    """It is stored whole as JSON, so it holds only lists and mappings."""

    head: str  # One use of it: a head that is started again begins another ledger.
    began: float
    period_seconds: float = 10.0
    periods: list[dict[str, Sums]] = field(default_factory=list)  # Each by "PHASE PRICE-KEY".
    counted_until: float = 0.0
    machines: list[str] = field(default_factory=list)  # The uses of those that were counted until then.

    def add(
        self, phase: Phase, price_key: str, start: float, end: float, count: int, hourly: float | None
    ) -> None:
        """For `count` machines that together cost `hourly`."""
        while end - self.began > _MOST_PERIODS * self.period_seconds:
            self._join_periods()
        first, last = (max(at - self.began, 0) / self.period_seconds for at in (start, end))
        self.periods += [{} for _ in range(math.ceil(last) - len(self.periods))]
        for n in range(int(first), math.ceil(last)):
            seconds = max(min(last, n + 1) - max(first, n), 0) * self.period_seconds
            sums = self.periods[n].setdefault(f"{phase} {price_key}", [0.0, 0.0, 0.0])
            sums[0] += seconds * count
            sums[1] += seconds * (hourly or 0) / 3600
            sums[2] += seconds * count * (hourly is None)

    def unpriced(self) -> set[str]:
        return {price_key for _, _, price_key, sums in self.entries() if sums[2]}

    def price(self, price_key: str, hourly: float) -> None:
        """For the time before its price was known."""
        for sums in (each for _, _, key, each in self.entries() if key == price_key):
            sums[1:] = sums[1] + sums[2] * hourly / 3600, 0.0

    def entries(self) -> Iterator[tuple[int, str, str, Sums]]:
        """Each with its period, its phase and its price key."""
        for n, period in enumerate(self.periods):
            for name, sums in period.items():
                phase, _, price_key = name.partition(" ")
                yield n, phase, price_key, sums

    def _join_periods(self) -> None:
        joined: list[dict[str, Sums]] = [{} for _ in self.periods[::2]]
        for n, period in enumerate(self.periods):
            for name, sums in period.items():
                so_far = joined[n // 2].get(name, [0.0] * len(sums))
                joined[n // 2][name] = [a + b for a, b in zip(so_far, sums, strict=True)]
        self.periods, self.period_seconds = joined, self.period_seconds * 2

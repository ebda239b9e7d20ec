"""Remembers the last purchases, for `why`."""

from typing import Any

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.plan import Basket, Choice

_KEPT = 3


class Choices(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._stored = Remembered(self._journal, "choice", _choice)

    def latest(self) -> tuple[Choice, ...]:
        return tuple(sorted(self._stored.values(), key=lambda choice: choice.at))

    def note(self, choice: Choice) -> None:
        if choice.runner_up:
            self._journal.record(choice.at, str(choice))
        self._stored.put(str(choice.at), choice)
        for old in self.latest()[:-_KEPT]:
            self._stored.put(str(old.at), None)


def _choice(chosen: dict[str, Any], runner_up: dict[str, Any] | None, **fields: Any) -> Choice:
    return Choice(chosen=Basket(**chosen), runner_up=Basket(**runner_up) if runner_up else None, **fields)

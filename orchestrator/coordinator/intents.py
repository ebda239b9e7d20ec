"""Launches that are not settled. Every change is journalled before it takes effect."""

import secrets
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.coordinator.journal import Journal
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Intent, LaunchRequest, Machine
from orchestrator.policy.launching import Verdict, after_reply


class Intents:
    """An answered launch stays in the journal until it is listed, as nothing else leads to its machines."""

    def __init__(
        self,
        journal: Journal,
        lag: float,
        new_token: Callable[[], str] | None = None,
        is_own: Callable[[LaunchRequest], bool] = lambda _: True,
    ) -> None:
        self._journal, self._lag = journal, lag
        self.new_token = new_token or (lambda: secrets.token_hex(16))
        # Each may have been sent, which counts as a call with no answer.
        stored = (intent for intent in journal.launches() if is_own(intent.request))
        self.open = {intent.request.token: replace(intent, errors=1) for intent in stored}
        self.in_flight: set[str] = set()
        self._answered: dict[str, Intent] = {}

    @property
    def everything(self) -> dict[str, Intent]:
        return self.open | self._answered

    def begin(self, request: LaunchRequest, now: float) -> None:
        """Raises Unwritable, and then nothing is launched."""
        if request.token not in self.open and request.token not in self._answered:
            self._journal.begin_launch(request, now)
            self.open[request.token] = Intent(request, now)

    def begin_anyway(self, request: LaunchRequest, now: float) -> None:
        """On the launching machine, whose journal may be unwritable, or hold another `up`'s copy of this."""
        try:
            self.begin(request, now)
        except sqlite3.DatabaseError:
            self.open[request.token] = Intent(request, now)

    def adopt(self, token: str, made: Iterable[Machine], is_open: bool, now: float) -> None:
        """For one that has just been begun here, and that `up` has sent already."""
        intent = replace(self.open[token], arrived=frozenset(machine.id for machine in made), errors=1)
        self._change(intent if is_open else replace(intent, withdrawn_at=now))

    def end(self, tokens: Iterable[str]) -> None:
        for token in list(tokens):
            (self.open if token in self.open else self._answered).pop(token, None)
            self._journal.end_launch(token)

    def withdraw(self, tokens: Iterable[str], now: float) -> None:
        for token in [each for each in dict.fromkeys(tokens) if self.open[each].withdrawn_at is None]:
            self._journal.withdraw_launch(intent := replace(self.open[token], withdrawn_at=now))
            self.open[token] = intent

    def answer(self, token: str, reply: ProviderReply, now: float, listings_work: bool) -> Verdict:
        """The caller begins the successor."""
        self.in_flight.discard(token)
        verdict = after_reply(self.open[token], reply, now, self.new_token, listings_work)
        self._change(verdict.intent)
        return verdict

    def note_listing(self, machines: Iterable[Machine], asked_at: float) -> None:
        made: dict[str, set[str]] = {token: set() for token in self.everything}
        unfinished = set()  # The cloud may yet fail at these, and only the launch's reply leads elsewhere.
        for machine in machines:
            if machine.token in made and (machine.phase == "up" or machine.is_spot):
                made[machine.token].add(machine.id)
                unfinished.update([machine.token] * bool(machine.making))
        self.open.update({t: replace(each, arrived=each.arrived | made[t]) for t, each in self.open.items()})
        for token in [each for each in made if each not in self.in_flight]:
            intent = self.open.get(token) or self._answered[token]
            is_listed = len(made[token]) >= intent.request.count
            is_listed &= token not in unfinished or intent.withdrawn_at is not None
            if is_listed or asked_at > (intent.withdrawn_at or asked_at) + self._lag:
                self.end([token])

    def _change(self, intent: Intent) -> None:
        token = intent.request.token
        if intent.withdrawn_at is not None:
            self._journal.withdraw_launch(intent)
        self.open[token] = intent
        if intent.withdrawn_at is not None and not intent.outstanding:
            self._answered[token] = self.open.pop(token)

"""Launches that are not settled. Every change is journalled before it takes effect."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.coordinator.journal import Journal
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Intent, LaunchRequest, Machine
from orchestrator.policy.launching import Verdict, after_reply


class Intents:
    """An answered launch stays in the journal until it is listed, as nothing else leads to its machines."""

    def __init__(self, journal: Journal, lag: float, new_token: Callable[[], str] | None = None) -> None:
        self._journal, self._lag = journal, lag
        self.new_token = new_token or (lambda: secrets.token_hex(16))
        # Each may have been sent, which counts as a call with no answer.
        self.open = {intent.request.token: replace(intent, errors=1) for intent in journal.launches()}
        self.in_flight: set[str] = set()
        self._answered: dict[str, Intent] = {}

    def begin(self, request: LaunchRequest, now: float) -> None:
        """Raises Unwritable, and then nothing is launched."""
        self._journal.begin_launch(request, now)
        self.open[request.token] = Intent(request, now)

    def withdraw(self, tokens: Iterable[str], now: float) -> None:
        for token in [each for each in dict.fromkeys(tokens) if self.open[each].withdrawn_at is None]:
            self._change(replace(self.open[token], withdrawn_at=now))

    def answer(self, token: str, reply: ProviderReply, now: float, listings_work: bool) -> Verdict:
        """The caller begins the successor."""
        self.in_flight.discard(token)
        verdict = after_reply(self.open[token], reply, now, self.new_token, listings_work)
        self._change(intent := verdict.intent)
        if intent.withdrawn_at is not None and not intent.outstanding:
            self._answered[token] = self.open.pop(token)
        return verdict

    def note_listing(self, machines: Iterable[Machine], asked_at: float) -> None:
        made: dict[str, set[str]] = {token: set() for token in self.open | self._answered}
        for machine in machines:
            if machine.token in made and (machine.phase == "up" or machine.is_spot):
                made[machine.token].add(machine.id)
        self.open.update({t: replace(each, arrived=each.arrived | made[t]) for t, each in self.open.items()})
        for token in [each for each in made if each not in self.in_flight]:
            intent = self.open.get(token) or self._answered[token]
            is_listed = len(made[token]) >= intent.request.count
            if is_listed or asked_at > (intent.withdrawn_at or asked_at) + self._lag:
                (self.open if token in self.open else self._answered).pop(token)
                self._journal.end_launch(token)

    def _change(self, intent: Intent) -> None:
        if intent.withdrawn_at is not None:
            self._journal.withdraw_launch(intent)
        self.open[intent.request.token] = intent

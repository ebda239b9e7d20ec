"""Sends the launches that the planner orders, until each is settled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.coordinator.dispatch import Dispatcher
from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Journal, Unwritable
from orchestrator.coordinator.lessons import Lessons
from orchestrator.model.jobs import Launch, ProviderReply
from orchestrator.model.machines import LaunchRequest, Machine, Refusal
from orchestrator.model.plan import Order
from orchestrator.model.report import Notice
from orchestrator.model.text import counted
from orchestrator.model.view import View
from orchestrator.policy.launching import beyond_limits

_SOLD_OUT_SECONDS = 300.0
_JOURNAL_RETRY_SECONDS = 5.0


class Launches:
    def __init__(
        self,
        view: View,
        journal: Journal,
        dispatcher: Dispatcher,
        lessons: Lessons,
        intents: Intents,
        admit: Callable[[Sequence[Machine], float], None],
    ) -> None:
        self._view, self._journal, self._dispatcher, self._lessons = view, journal, dispatcher, lessons
        self._intents, self._admit = intents, admit
        self._write_again_at = 0.0

    def order(self, order: Order, now: float) -> None:
        lately = (key for key, at in self._view.sold_out.items() if now - at < _SOLD_OUT_SECONDS)
        avoid = tuple(place for node_type, place in lately if node_type == order.node_type)
        token = self._intents.new_token()
        if self._begin(
            LaunchRequest(token, order.node_type, order.count, order.reason, order.hosts, avoid=avoid), now
        ):
            text = f"launching {counted(order.count, 'node')} of type {order.node_type}: {order.reason}"
            self._journal.record(now, text)
            self._dispatcher.announce(Notice(text))

    def check_journal(self, now: float) -> None:
        if now >= self._write_again_at:
            self._view.journal_error = None

    def send_due_calls(self, now: float) -> None:
        view, intents = self._view, self._intents
        if view.listed_at is None or not intents.open:
            return
        intents.withdraw(beyond_limits(view), now)  # Before every call, so before a replay too.
        for token, intent in intents.open.items():
            if token not in intents.in_flight and intent.withdrawn_at is None and now >= intent.retry_at:
                intents.in_flight.add(token)
                request = replace(intent.request, attempt=intent.errors)
                self._dispatcher.ask(Launch(request), partial(self._on_reply, request))

    def _begin(self, request: LaunchRequest, now: float) -> bool:
        try:
            self._intents.begin(request, now)
        except Unwritable as error:
            self._view.journal_error = f"the journal cannot be written: {error}"
            self._write_again_at = now + _JOURNAL_RETRY_SECONDS
        return request.token in self._intents.open

    def _on_reply(self, request: LaunchRequest, reply: ProviderReply, now: float) -> None:
        view = self._view
        self._admit(reply.machines, now)
        verdict = self._intents.answer(request.token, reply, now, view.listing_error is None)
        if reply.error and reply.error.refusal is Refusal.ELSEWHERE:
            view.sold_out[request.node_type, reply.place] = now
        if verdict.news:
            self._journal.record(now, verdict.news)
        if verdict.successor:
            self._begin(verdict.successor.request, now)
        elif verdict.refusal:  # An outcome that is not known keeps the type barred until listings have told.
            at_least = 2 * view.spec.traits.longest_lag * (request.token in view.intents)
            self._lessons.refused(request.node_type, verdict.refusal, now, at_least)

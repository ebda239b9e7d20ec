"""Sends the launches that the planner orders, until each is settled."""

from dataclasses import replace
from functools import partial

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.images import from_image
from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Remembered, Unwritable
from orchestrator.coordinator.lessons import Lessons
from orchestrator.coordinator.machines import Machines
from orchestrator.model.deployment import EagerOrder
from orchestrator.model.history import Entry
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import TRIAL, LaunchRequest, Refusal
from orchestrator.model.plan import Order
from orchestrator.model.report import Notice
from orchestrator.model.text import counted
from orchestrator.policy.launching import beyond_limits

_JOURNAL_RETRY_SECONDS = 5.0
_ADOPTION_SECONDS = 3600.0


def _words_for(request: LaunchRequest) -> str:
    return f"{counted(request.count, 'node')} of type {request.node_type}"


class Launches(Duty):
    def __init__(self, shared: Shared, lessons: Lessons, intents: Intents, machines: Machines) -> None:
        super().__init__(shared)
        self._lessons, self._intents, self._machines = lessons, intents, machines
        self._write_again_at = 0.0
        self._adopted = Remembered[bool](self._journal, "eager-order")  # By token.

    def adopt_eager_orders(self, now: float) -> None:
        """Each once. Should the journal be lost, a running Ray or their age shows that they may be in use."""
        view = self._view
        if not (view.ray or view.journal_error) and now < view.deployment.made_at + _ADOPTION_SECONDS:
            for order in view.deployment.eager_orders:
                if order.request.token not in self._adopted:
                    self._adopt(order, now)

    def _adopt(self, order: EagerOrder, now: float) -> None:
        request = order.request
        if request.token not in self._intents.everything:
            if not self._begin(request, now):
                return
            self._tell_of(request, f"taking over {_words_for(request)}, from `up`", now)
            self._machines.admit_launched(order.machines, now)  # While it is open, which makes them unused.
            self._intents.adopt(request.token, order.machines, order.is_open, now)
        self._adopted.put(request.token, True)

    def order(self, order: Order, now: float) -> bool:
        asked = (each.request for each in self._intents.open.values() if each.withdrawn_at is None)
        if any(each.is_reduced and each.node_type == order.node_type for each in asked):
            return False  # Or each half that is left out would be asked for, and halved, in its turn.
        avoid = self._lessons.to_avoid(order.node_type, now)
        token = TRIAL * order.is_trial + self._intents.new_token()
        request = LaunchRequest(token, order.node_type, order.count, order.reason, order.hosts, avoid=avoid)
        if self._begin(from_image(self._view, request), now):
            self._tell_of(request, f"launching {_words_for(request)}", now)
        return token in self._intents.open

    def _tell_of(self, request: LaunchRequest, what: str, now: float) -> None:
        self._journal.record(now, text := f"{what}: {request.reason}")
        about = {"node_type": request.node_type, "count": request.count}
        self._journal.remember(Entry.model_validate({"at": now, "kind": "launch", "text": text} | about))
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
                request = replace(intent.request, attempt=intent.errors, spared=self._machines.exposed())
                self._dispatcher.ask(request, partial(self._on_reply, request))

    def _begin(self, request: LaunchRequest, now: float) -> bool:
        try:
            self._intents.begin(request, now)
        except Unwritable as error:
            self._view.journal_error = f"the journal cannot be written: {error}"
            self._write_again_at = now + _JOURNAL_RETRY_SECONDS
        return request.token in self._intents.open

    def _on_reply(self, request: LaunchRequest, reply: ProviderReply, now: float) -> None:
        view = self._view
        self._machines.admit_launched(reply.machines, now)
        verdict = self._intents.answer(request.token, reply, now, view.listing_error is None)
        self._machines.drop_unmade(request.token, verdict.unmade, now)
        if reply.error and reply.error.refusal is Refusal.ELSEWHERE:
            self._lessons.sold_out(request.node_type, reply.place, now)
        if verdict.news:
            self._journal.record(now, verdict.news)
        if verdict.successor:
            self._begin(verdict.successor.request, now)
        elif verdict.refusal:  # An outcome that is not known keeps the type barred until listings have told.
            at_least = 2 * view.spec.traits.longest_lag * (request.token in view.intents)
            text = f"a launch of type {request.node_type} has failed: {verdict.refusal}"
            self._journal.remember(Entry(at=now, kind="failure", text=text, node_type=request.node_type))
            self._lessons.refused(request.node_type, verdict.refusal, now, at_least)

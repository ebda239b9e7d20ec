"""Keeps the view's machines in step with the provider: listings, launches and releases."""

import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from orchestrator.coordinator.dispatch import Dispatcher, Mishap
from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.lessons import Lessons
from orchestrator.coordinator.nodes import Nodes
from orchestrator.model.jobs import Launch, ListMachines, ProviderReply, Release
from orchestrator.model.machines import LaunchRequest, Machine, ProviderError, Refusal
from orchestrator.model.nodes import State
from orchestrator.model.plan import Order
from orchestrator.model.report import Notice
from orchestrator.model.text import counted
from orchestrator.model.view import Intent, View
from orchestrator.policy import backoff
from orchestrator.policy.node import outcomes
from orchestrator.policy.node.health import is_untroubled
from orchestrator.policy.node.outcomes import LISTING_LAG_SECONDS

_LIST_SECONDS = 5.0
_CALM_LIST_SECONDS = 50.0  # Reached at 200 nodes, whose listing is costly to serve and to read.
_SPOT_LIST_SECONDS = 15.0  # Only a listing shows a notice.
_MOST_LONE_ERRORS = 15  # About 5 minutes of them.
_CALL_SECONDS = 300.0
_MOST_RELEASE_CALLS = 2  # At a time. While a cloud is slow, the rest gather into one batch.
_SOLD_OUT_SECONDS = 300.0


class Fleet:
    def __init__(
        self,
        view: View,
        journal: Journal,
        dispatcher: Dispatcher,
        nodes: Nodes,
        lessons: Lessons,
        new_token: Callable[[], str],
    ) -> None:
        self._view, self._journal, self._dispatcher, self._nodes = view, journal, dispatcher, nodes
        self._lessons, self._new_token = lessons, new_token
        self._list_at: float | None = 0.0  # None while a listing is under way.
        self._missing: set[str] = set()
        self._releasing: set[str] = set()
        self._release_calls = 0
        self._answered: set[str] = set()
        self._released_at: dict[tuple[str, str], float] = {}
        view.intents.update({request.token: Intent(request, at) for request, at in journal.launches()})

    def order(self, order: Order, now: float) -> None:
        lately = (key for key, at in self._view.sold_out.items() if now - at < _SOLD_OUT_SECONDS)
        avoid = tuple(place for node_type, place in lately if node_type == order.node_type)
        request = LaunchRequest(
            self._new_token(), order.node_type, order.count, order.reason, order.hosts, avoid=avoid
        )
        if self._intend(request, now):
            text = f"launching {counted(order.count, 'node')} of type {order.node_type}: {order.reason}"
            self._journal.record(now, text)
            self._dispatcher.announce(Notice(text))

    def withdraw_excess(self, now: float) -> None:
        """Launches that the limits have no room for any more."""
        view = self._view
        counts = view.counts_toward_limits()
        for intent in view.intents.values():
            node_type = view.spec.node_types.get(intent.request.node_type)
            counts[intent.request.node_type] += intent.outstanding
            if (
                not node_type
                or counts[node_type.name] > node_type.max_workers
                or counts.total() > view.spec.max_workers
            ):
                intent.withdrawn_at = intent.withdrawn_at or now

    def withdraw_all(self, now: float) -> None:
        for intent in self._view.intents.values():
            intent.withdrawn_at = intent.withdrawn_at or now

    def list_again(self) -> None:
        if self._view.listing_error and self._list_at is not None:
            self._list_at, self._view.failed_listings, self._view.listing_error = 0.0, 0, None

    def _intend(self, request: LaunchRequest, now: float) -> bool:
        try:
            self._journal.begin_launch(request, now)
        except sqlite3.OperationalError as error:
            self._lessons.refused(request.node_type, f"the journal cannot be written: {error}", now)
            return False
        self._view.intents[request.token] = Intent(request, now)
        return True

    def send_due_calls(self, now: float) -> None:
        if self._answered:
            self._forget_settled_launches()
        if self._list_at is not None and now >= self._list_at and not self._can_wait(now):
            self._list_at = None
            self._dispatcher.send(ListMachines(), _CALL_SECONDS, partial(self._on_listing, now))
        if self._view.listed_at is None:
            return
        for intent in self._view.intents.values():
            if not intent.in_flight and intent.withdrawn_at is None and now >= intent.retry_at:
                intent.in_flight = True
                self._dispatcher.send(
                    Launch(replace(intent.request, attempt=intent.errors)),
                    _CALL_SECONDS,
                    partial(self._on_launch, intent),
                )
        if self._release_calls < _MOST_RELEASE_CALLS:
            self._send_releases(now)

    def _send_releases(self, now: float) -> None:
        leaving = [
            n for n in self._view.workers if n.vacated and n.id not in self._releasing and now >= n.retry_at
        ]
        for discard in {node.is_replaced for node in leaving}:
            machines = tuple(node.machine for node in leaving if node.is_replaced is discard)
            self._releasing.update(machine.id for machine in machines)
            self._release_calls += 1
            self._dispatcher.send(
                Release(machines, discard), _CALL_SECONDS, partial(self._on_release, machines)
            )

    def _can_wait(self, now: float) -> bool:
        """A large cluster is listed less often, until something happens that a listing could explain."""
        view = self._view
        has_spot = any(node.machine.is_spot for node in view.nodes.values())
        pause = min(len(view.nodes) / 4, _SPOT_LIST_SECONDS if has_spot else _CALM_LIST_SECONDS)
        if view.listed_at is None or now - view.listed_at >= pause:
            return False
        is_unsettled = view.intents or view.listing_error or self._missing
        return not is_unsettled and all(is_untroubled(view, node) for node in view.workers)

    def _on_listing(self, asked_at: float, result: object, now: float) -> None:
        view, reply = self._view, _as_reply(result)
        error = reply.error
        if error and str(error) != str(view.listing_error):
            self._journal.record(now, f"the provider cannot list its machines: {error}")
        view.listing_error = error
        view.failed_listings = view.failed_listings + 1 if error else 0
        self._list_at = now + (backoff.exponential(1, view.failed_listings, 30) if error else _LIST_SECONDS)
        if error:
            return
        view.listed_at = now
        self._released_at = {
            k: at for k, at in self._released_at.items() if asked_at - at < LISTING_LAG_SECONDS
        }
        self._admit(reply.machines, now)
        for token, intent in list(view.intents.items()):
            if (
                intent.withdrawn_at
                and not intent.in_flight
                and asked_at > intent.withdrawn_at + LISTING_LAG_SECONDS
            ):
                del view.intents[token]
                self._journal.end_launch(token)
        listed = {m.id: m for m in reply.machines if (m.id, m.token) not in self._released_at}
        missed_before, self._missing = self._missing, {node.id for node in view.workers} - listed.keys()
        for node in view.workers:
            if node.id in self._missing and node.id not in missed_before:
                continue  # One faulty listing costs no machine, however long ago the one before it was.
            decide = partial(
                outcomes.after_listing, view, listed=listed.get(node.id), asked_at=asked_at, now=now
            )
            self._nodes.change(node.id, decide, now)

    def _forget_settled_launches(self) -> None:
        """Until its machines show in a listing, only its token leads a new coordinator to them."""
        unlisted = {
            n.machine.token
            for n in self._view.workers
            if n.listed_at is None and n.state is not State.RELEASING
        }
        for token in self._answered - unlisted:
            self._answered.remove(token)
            self._journal.end_launch(token)

    def _admit(self, machines: Iterable[Machine], now: float) -> None:
        for machine in machines:
            if machine.phase != "up" and not (machine.phase == "stopped" and machine.is_spot):
                continue  # A preempted machine that is only stopped is taken in, to be removed with its disk.
            intent = self._view.intents.get(machine.token)
            if intent:
                intent.arrived.add(machine.id)
            if machine.id not in self._view.nodes and (machine.id, machine.token) not in self._released_at:
                self._nodes.admit(machine, now, launched=intent is not None)

    def _on_launch(self, intent: Intent, result: object, now: float) -> None:
        request, reply = intent.request, _as_reply(result)
        intent.in_flight = False
        self._admit(reply.machines, now)
        if reply.error and reply.error.refusal is Refusal.RETRY:
            self._try_again_later(intent, str(reply.error), now)
            return
        del self._view.intents[request.token]
        self._answered.add(request.token)
        self._forget_settled_launches()  # Before its successor is written, or a restart would send both.
        if reply.error and reply.error.refusal is Refusal.ELSEWHERE:
            self._view.sold_out[request.node_type, reply.place] = now
        if intent.outstanding and reply.is_worth_going_on and intent.withdrawn_at is None:
            if reply.error:
                self._journal.record(now, f"no {request.node_type} in {reply.place}: {reply.error}")
            self._intend(request.in_next_place(self._new_token(), reply.place, intent.outstanding), now)
        elif reply.error:
            self._lessons.refused(request.node_type, f"{reply.error.refusal.value}: {reply.error}", now)
        elif not intent.arrived:
            self._lessons.refused(request.node_type, "the provider has no machine to give", now)

    def _try_again_later(self, intent: Intent, error: str, now: float) -> None:
        node_type = intent.request.node_type
        if intent.error != error:
            self._journal.record(now, f"launching {node_type} will be tried again: {error}")
        intent.errors, intent.error = intent.errors + 1, error
        intent.lone_errors += self._view.listing_error is None
        intent.retry_at = now + backoff.exponential(1, intent.errors, 30)
        if intent.withdrawn_at:
            intent.withdrawn_at = now
        elif intent.lone_errors >= _MOST_LONE_ERRORS:
            intent.withdrawn_at = now
            self._lessons.refused(node_type, error, now, at_least=2 * LISTING_LAG_SECONDS)

    def _on_release(self, machines: tuple[Machine, ...], result: object, now: float) -> None:
        error = _as_reply(result).error
        self._release_calls -= 1
        for machine in machines:
            self._releasing.discard(machine.id)
            node = self._view.nodes[machine.id]
            if error:
                errors = node.release_errors + 1
                retry_at = now + backoff.exponential(1, errors, 30)
                self._nodes.put(
                    replace(node, output=str(error), release_errors=errors, retry_at=retry_at), now
                )
            else:
                self._released_at[machine.id, machine.token] = now
                self._nodes.put(node.moved(State.GONE, node.reason, now), now)


def _as_reply(result: object) -> ProviderReply:
    if isinstance(result, Mishap):
        return ProviderReply(error=ProviderError(Refusal.RETRY, result.text))
    assert isinstance(result, ProviderReply)
    return result

"""Finds or launches a cluster's head, and has an eager launch keep step with it."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from orchestrator.config.spec import ClusterSpec
from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Journal
from orchestrator.jobs.teardown import DEADLINE_SECONDS, IF_CUT_SHORT, patient_listing
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.clients import SpareClients
from orchestrator.launcher.cost_words import ending_note
from orchestrator.launcher.eager_launch import EagerLaunch
from orchestrator.launcher.errors import LaunchError
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.machines import (
    Disk,
    Intent,
    LaunchRequest,
    Machine,
    ProviderError,
    oldest_head,
    outside_address,
)
from orchestrator.model.recipes import has_other_hardware
from orchestrator.model.text import digest, slug
from orchestrator.providers import tags
from orchestrator.providers.contract import Client
from orchestrator.remote.waiting import result_of

_ADDRESS_SECONDS = 300.0
_CHECK_SECONDS = 3.0
_MISSING_SECONDS = 30.0  # One listing without it proves nothing.


class LostRace(Exception):
    """Another `up` made its head first, and ours has been released."""


def launch_journal(spec: ClusterSpec) -> Journal:
    """It only guards against second machines, so a home that cannot be written stops no launch."""
    place = digest(spec.plugin, spec.provider.region, spec.provider.project_id)[:8]
    path = Path.home() / ".rayfleet" / "launches" / f"{slug(spec.name)}-{place}.db"
    if spec.traits.bills:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Journal(path if spec.traits.bills and path.parent.exists() else None)


def head_intents(spec: ClusterSpec, journal: Journal, new_token: Callable[[], str] | None = None) -> Intents:
    return Intents(journal, spec.traits.longest_lag, new_token, is_own=lambda request: request.is_head)


def is_replaced(spec: ClusterSpec, head: Machine) -> bool:
    is_other = head.node_type != spec.head_node_type or has_other_hardware(spec, head)
    return is_other and spec.traits.bills and not spec.provider.disable_launch_config_check


def _marks(heads: list[Machine]) -> set[tuple[str, int]]:
    return {(head.id, head.closing_since) for head in heads if head.closing_since and head.phase == "up"}


class HeadLaunch:
    def __init__(
        self,
        bill: Bill,
        intents: Intents,
        audience: Audience,
        clock: Clock,
        before_replacing: Callable[[Machine], object] = lambda _: None,
        workers: EagerLaunch | None = None,
        spare_clients: Callable[[Client, Machine], SpareClients] = SpareClients.for_head,
    ) -> None:
        self._before_replacing, self._spare_clients = before_replacing, spare_clients
        self.workers = workers or EagerLaunch(bill, Journal(None), audience, clock, is_wanted=False)
        self._bill, self._client, self._intents = bill, bill.client, intents
        self._audience, self._clock, self._checked_at = audience, clock, 0.0
        self._made: Disk | None = None  # If we did: what becomes of its disk should it be given back.
        self._listed_at: float | None = None
        self._overridden: set[tuple[str, int]] = set()  # The marks of teardowns that began before us.
        self._old_head: Machine | None = None
        self.is_new = self._follows_a_live_one = False  # The first: this command has bought it.
        self._ahead: tuple[float, Future[list[Machine]]] | None = None
        for token, intent in list(intents.open.items()):
            ends_at = intent.since + DEADLINE_SECONDS
            if clock.now() > ends_at or intent.request.node_type != bill.client.spec.head_node_type:
                intents.withdraw([token], min(ends_at, clock.now()))
        if any(intent.outstanding for intent in intents.open.values()):
            audience.say("an earlier `up` was launching the head; settling that first")

    def acquire(self) -> Machine:
        self._made, self._listed_at, self._ahead, self.is_new = None, None, None, False
        self.machine = self._find_or_launch()
        deadline = self._clock.now() + _ADDRESS_SECONDS
        while not (self.check() and outside_address(self._client.spec, self.machine)):
            if self._clock.now() > deadline:
                advice = "; if it has no public address, set `provider.use_internal_ips: true`"
                trouble = f"the head, {self.machine.id}, has no address to reach it at"
                raise LaunchError(trouble + advice if self._listed_at else trouble)
            self._clock.sleep(0.5)
        if (old := self._old_head) and (error := self._client.release([old], "discard")[old.id].error):
            self._audience.warn(f"the old head, {old.id}, is only stopped, and its disk costs money: {error}")
        self._old_head, self._clients = None, self._spare_clients(self._client, self.machine)
        if self.is_new and self.workers.is_wanted:
            if self._follows_a_live_one:  # Its coordinator may have launches under way, or come back at boot.
                self._audience.say("the last head was not taken down, so the coordinator buys the minimum")
            else:
                self.workers.buy(self.machine, self._clients)
        return self.machine

    def list_ahead(self) -> None:
        """For the next check, if that comes soon."""
        self._ahead = self._clock.now(), self._clients.begin(lambda client: client.machines())

    def check_when(self, is_urgent: bool) -> None:
        if is_urgent or self._clock.now() - self._checked_at > _CHECK_SECONDS:
            self.check()
        self.workers.advance()

    def check(self) -> bool:
        """Raises if the head should no longer be used. False while the listing does not show it running."""
        heads, ours = self._heads(), self.machine
        own = next((m for m in heads if m.use == ours.use), None)
        if _marks(heads) - self._overridden:
            self._give_back()
            raise LaunchError("`rayfleet down` is removing this cluster; run `up` again when it is done")
        if own and own.phase == "up":
            self.machine, self._listed_at = replace(own, closing_since=ours.closing_since), self._checked_at
            if self._made and oldest_head(heads) is not own:
                self._give_back()
                raise LostRace
            return True
        missing_for = self._checked_at - self._listed_at if self._listed_at else 0
        if missing_for > _MISSING_SECONDS or (own and (self._listed_at or own.phase in ("ending", "gone"))):
            raise LaunchError(f"the head, {ours.id}, is gone: {(own and own.fault) or 'it was removed'}")
        return False

    def _heads(self) -> list[Machine]:
        asked_at, listed = self._listing()
        heads = [machine for machine in listed if machine.is_head]
        self._checked_at = self._clock.now()
        self._intents.note_listing(heads, asked_at)
        self._bill.is_unsettled = any(intent.outstanding for intent in self._intents.open.values())
        return heads

    def _listing(self) -> tuple[float, list[Machine]]:
        """With the time at which it was asked for."""
        ahead, self._ahead = self._ahead, None
        if ahead and self._clock.now() - ahead[0] < _CHECK_SECONDS:
            with contextlib.suppress(ProviderError):
                return ahead[0], self._bill.note(result_of(ahead[1]))
        return self._clock.now(), patient_listing(self._bill.machines, self._audience, self._clock)

    def _find_or_launch(self) -> Machine:
        while True:
            tokens, heads = set(self._intents.open), self._heads()
            # Ours may yet fail, and only its launch's reply leads to the next zone.
            heads = [each for each in heads if not (each.making and self._is_launching(each))]
            head = oldest_head(heads)
            if head and is_replaced(self._client.spec, head):
                self._stop_old_head(head)
            elif head:
                self._made = "usual" if head.token in tokens else None
                self._overridden = _marks(heads)
                for marked in (each for each in heads if _marks([each])):
                    self._audience.say("a `rayfleet down` had begun; taking the cluster back")
                    self._client.tag(marked, {tags.CLOSING: ""})
                return head
            elif launched := self._launch(self._next_intent(heads)):
                ended = (each for each in heads if each.phase != "gone" and not each.closing_since)
                self.is_new, self._follows_a_live_one = True, bool(self._old_head) or any(ended)
                return launched

    def _is_launching(self, head: Machine) -> bool:
        intent = self._intents.open.get(head.token)
        return intent is not None and intent.withdrawn_at is None

    def _stop_old_head(self, head: Machine) -> None:
        """Its coordinator would race the new one. It keeps its disk until the new head runs."""
        whose = f", which {head.owner} launched," * bool(head.owner)
        loss = f"{head.id}{whose} is replaced, and its disk and all work lost"
        self._audience.warn(f"the head's node_config has changed: {loss}")
        self._audience.confirm("Replace the head?")
        self._before_replacing(head)
        self._audience.say(f"stopping it; a new head must take over {self._bill.running} {IF_CUT_SHORT}")
        if error := self._client.release([head], "keep")[head.id].error:
            raise error
        self._old_head, deadline = head, self._clock.now() + DEADLINE_SECONDS
        while any(each.id == head.id and each.phase in ("up", "stopping") for each in self._heads()):
            if self._clock.now() > deadline:
                raise LaunchError(f"the old head, {head.id}, does not stop")
            self._clock.sleep(1)

    def _next_intent(self, heads: list[Machine]) -> Intent:
        if not self._intents.open:
            head_type, others = self._client.spec.head_node_type, self._bill.running
            if note := ending_note(heads):
                self._audience.say(f"{self._client.spec.name} has run before: {note}")
            cost = f"it costs money until `down`{f', like {others}' if others else ''}"
            cost = cost if self._client.spec.traits.bills else "its host is held until `down`"
            self._audience.say(f"launching the head, of type {head_type}; {cost}")
            stopped = tuple(each.id for each in heads if each.phase == "stopped")
            request = LaunchRequest(self._intents.new_token(), head_type, 1, hosts=stopped, is_head=True)
            self._intents.begin_anyway(request, self._clock.now())
        return next(iter(self._intents.open.values()))

    def _launch(self, intent: Intent) -> Machine | None:
        request, clock, bill = intent.request, self._clock, self._bill
        if intent.withdrawn_at is not None or clock.now() < intent.retry_at:
            clock.sleep(max(intent.retry_at - clock.now(), 1))
            return None
        bill.is_unsettled = True
        reply = self._client.launch(replace(request, attempt=intent.errors))
        bill.launched += reply.machines
        verdict = self._intents.answer(request.token, reply, clock.now(), listings_work=True)
        bill.is_unsettled = bool(self._intents.open)
        if verdict.successor and reply.is_restart and reply.error:
            self._audience.warn(
                f"{reply.error}. A new head has none of its files, and its disk goes on billing"
            )
            self._audience.confirm("Launch a new head?")
        elif verdict.news:
            self._audience.say(verdict.news)
        if reply.machines:
            self._made = "usual" if reply.is_restart else "discard"
        elif verdict.successor:
            self._intents.begin_anyway(verdict.successor.request, clock.now())
        elif verdict.refusal:
            raise LaunchError(f"the head cannot be launched: {verdict.refusal}")
        return next(iter(reply.machines), None)

    def _give_back(self) -> None:
        if self._made and (error := self._client.release([self.machine], self._made)[self.machine.id].error):
            raise LaunchError(f"{self.machine.id} is one head too many, and cannot be released: {error}")

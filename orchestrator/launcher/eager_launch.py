"""`eager_launch`: buys the minimum of worker nodes while the head boots, for its coordinator to adopt."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from operator import methodcaller

from orchestrator.config.costs import Hourly
from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Journal
from orchestrator.jobs.teardown import DEADLINE_SECONDS
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.clients import SpareClients
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.deployment import EagerOrder
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Disk, Intent, LaunchRequest, Machine, ProviderError, Refusal
from orchestrator.model.text import counted, names
from orchestrator.policy.launching import eager_token, is_eager_for, missing_minimum

_FIRST_WAIT_SECONDS = 5.0  # No head boots sooner. After that, replies are taken between tries to reach it.
_POLL_SECONDS = 0.05
_GIVE_BACK_SECONDS = 180.0  # A launch's own call may take two minutes.


class EagerLaunch:
    """Without `is_wanted` it buys nothing, but still hands over what a killed `up` has bought."""

    def __init__(
        self,
        bill: Bill,
        journal: Journal,
        audience: Audience,
        clock: Clock,
        is_wanted: bool,
        hourly: Callable[[], Hourly] = dict,
    ) -> None:
        self._bill, self._audience, self._clock, self._hourly = bill, audience, clock, hourly
        self._spec = spec = bill.client.spec
        has_minimum = any(each.min_workers for each in spec.node_types.values())
        self.is_wanted = is_wanted and spec.traits.bills and has_minimum
        self._intents = Intents(journal, spec.traits.longest_lag, is_own=lambda each: not each.is_head)
        self._made: dict[str, dict[str, Machine]] = {}  # By token, of this command's own launches.
        self._calls: dict[str, Future[ProviderReply]] = {}
        self._clients: SpareClients | None = None  # While it buys.
        self._had_disks: set[str] = set()
        self._busy_at = 0.0  # When a call last began or ended.
        self.has_coordinator: Callable[[], bool] = lambda: False  # Until the head has been reached.

    def buy(self, head: Machine, clients: SpareClients) -> None:
        """Once the head has been granted, so that they take none of the quota that it needs."""
        listed, have = self._bill.listed or [], Counter[str]()
        have.update(each.node_type for each in listed if each.phase == "up" and not each.is_head)
        for order in self._orders(head):
            have[order.request.node_type] += order.request.count - len(order.machines)
        self._had_disks = {each.id for each in listed if each.phase in ("stopping", "stopped")}
        for name, count in missing_minimum(self._spec, have, self._hourly()).items():
            what = f"{counted(count, 'worker node')} of type {name}"
            self._audience.say(f"being launched beside the head, {head.id}: {what}, billing until `down`")
            reason = f"min_workers is {self._spec.node_types[name].min_workers}"
            self._begin(LaunchRequest(eager_token(head, name), name, count, reason))
        self._clients, deadline = clients, self._clock.now() + _FIRST_WAIT_SECONDS
        while self.advance() and self._clock.now() < deadline:
            self._clock.sleep(_POLL_SECONDS)

    def advance(self) -> bool:
        """Takes the replies that have come, and makes the calls that are due. False once all is settled."""
        for token in [token for token, call in self._calls.items() if call.done()]:
            self._take_reply(token)
        unsettled = [each for each in self._own() if each.withdrawn_at is None]
        for intent in unsettled:
            request = replace(intent.request, attempt=intent.errors)
            if self._clients and request.token not in self._calls and self._clock.now() >= intent.retry_at:
                self._busy_at = self._clock.now()
                self._calls[request.token] = self._clients.begin(methodcaller("launch", request))
        self._bill.awaits_workers = bool(self._calls) or any(each.outstanding for each in self._own())
        return bool(unsettled)

    def hand_over(self, head: Machine) -> tuple[EagerOrder, ...]:
        """For the deployment. The coordinator repeats what is unsettled, under the same tokens."""
        self._clients = None
        self.advance()
        return self._orders(head)

    def note_adopted(self) -> None:
        self._made, self._calls, self._bill.awaits_workers = {}, {}, False
        self._intents.end(self._intents.everything)

    @contextlib.contextmanager
    def or_given_back(self) -> Iterator[None]:
        """Around all from `buy` to `note_adopted`, however that ends."""
        try:
            yield
        finally:
            self.give_back()

    def give_back(self) -> None:
        """Releases what this command has bought. What it cannot stays in the journal, and on the bill."""
        self._clients, clock = None, self._clock
        heads = (each for each in self._bill.listed or () if each.is_head and each.phase == "up")
        is_in_use = any(each.has_been_up and not each.closing_since for each in heads)  # By another `up`.
        if not self._made or is_in_use or self.has_coordinator():
            return
        self._say("no coordinator has taken over the new worker nodes; releasing them")
        deadline, settled = clock.now() + _GIVE_BACK_SECONDS, dict[str, ProviderError | None]()
        self._intents.withdraw(self._made.keys() & self._intents.open.keys(), clock.now())
        while not self._release_all(settled):
            if clock.now() > deadline:
                return
            clock.sleep(1)
        if refused := {machine_id: error for machine_id, error in settled.items() if error}:
            self._audience.warn(f"{names(list(refused))} cannot be released: {refused[min(refused)]}")
        unanswered = {each.request.token for each in self._own() if each.errors and each.outstanding}
        self._intents.end(self._made.keys() - unanswered)
        self._made, self._bill.awaits_workers = {}, bool(unanswered)

    def _release_all(self, settled: dict[str, ProviderError | None]) -> bool:
        """True once none is left. A cloud that does not list a new machine yet may ignore its release."""
        self.advance()
        is_late, listed = self._clock.now() > self._busy_at + self._spec.traits.listing_lag, None
        with contextlib.suppress(ProviderError):
            listed = {m.id: m for m in self._bill.machines() if m.token in self._made and m.phase == "up"}
        known = {name: each for made in self._made.values() for name, each in made.items()} | (listed or {})
        left = [machine for machine in known.values() if machine.id not in settled]
        disks: dict[Disk, bool] = {"usual": True, "discard": False}
        for disk, had_one in disks.items():
            machines = [each for each in left if (each.id in self._had_disks) == had_one]
            for name, outcome in self._bill.release(machines, disk).items() if machines else ():
                is_final = outcome.error is None or outcome.error.refusal is not Refusal.RETRY
                if is_final and (is_late or name in (listed or ())):
                    settled[name] = outcome.error
        is_in_doubt = any(each.errors or each.outstanding for each in self._own())
        is_all_seen = not is_in_doubt or (is_late and listed is not None)
        return is_all_seen and not self._calls and settled.keys() >= known.keys()

    def _say(self, text: str) -> None:
        with contextlib.suppress(OSError, SystemExit):  # A terminal or a pipe that has gone stops no release.
            self._audience.say(text)

    def _own(self) -> list[Intent]:
        return [each for token, each in self._intents.everything.items() if token in self._made]

    def _begin(self, request: LaunchRequest) -> None:
        self._made.setdefault(request.token, {})
        self._bill.awaits_workers = True
        self._intents.begin_anyway(request, self._clock.now())

    def _take_reply(self, token: str) -> None:
        try:
            reply = self._calls.pop(token).result()
        except ProviderError as error:
            reply = ProviderReply(error=error)
        self._busy_at = now = self._clock.now()
        self._made[token] |= {machine.id: machine for machine in reply.machines}
        self._bill.launched += reply.machines
        verdict = self._intents.answer(token, reply, now, listings_work=True)
        name = verdict.intent.request.node_type
        if reply.machines:
            self._say(f"launched {names([machine.id for machine in reply.machines])} ({name})")
        if verdict.news:
            self._say(verdict.news)
        if verdict.successor:
            self._begin(verdict.successor.request)
        elif verdict.refusal:
            self._say(f"the rest of {name} is left to the coordinator: {verdict.refusal}")

    def _orders(self, head: Machine) -> tuple[EagerOrder, ...]:
        orders, now = [], self._clock.now()
        for token, intent in self._intents.everything.items():
            listed = (each for each in self._bill.listed or () if each.token == token and each.phase == "up")
            machines = self._made.get(token, {}) | {each.id: each for each in listed}
            is_this_heads, ended_at = is_eager_for(head, token), intent.withdrawn_at
            if ended_at is None and not (is_this_heads and now < intent.since + DEADLINE_SECONDS):
                ended_at = min(now, intent.since + DEADLINE_SECONDS)
            may_lag = ended_at is None or now < ended_at + self._spec.traits.longest_lag
            count = max(intent.request.count * may_lag, len(machines))
            if not is_this_heads:  # They may have been used since, so only those that are unlisted count.
                count, machines = count - len(machines), {}
            if count:
                request, known = replace(intent.request, count=count), tuple(machines.values())
                orders.append(EagerOrder(request=request, is_open=ended_at is None, machines=known))
        return tuple(orders)

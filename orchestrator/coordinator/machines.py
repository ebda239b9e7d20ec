"""Keeps the view's machines in step with the provider: listings and releases."""

from collections.abc import Iterable, Sequence
from functools import partial

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Remembered
from orchestrator.coordinator.lessons import Lessons
from orchestrator.coordinator.nodes import Nodes
from orchestrator.model.jobs import ListMachines, ProviderReply, Release
from orchestrator.model.machines import Expected, Machine, Outcome, Refusal
from orchestrator.model.nodes import Node
from orchestrator.policy import backoff
from orchestrator.policy.census import census
from orchestrator.policy.node import outcomes
from orchestrator.policy.node.transitions import release

_LIST_SECONDS = 5.0
_CALM_LIST_SECONDS = 50.0  # Reached at 200 nodes, whose listing is costly to serve and to read.
_SPOT_LIST_SECONDS = 15.0  # Only a listing shows a notice.
_MOST_RELEASE_CALLS = 2  # At a time. While a cloud is slow, the rest gather into one batch.
_STOPPED_SECONDS = 600.0  # Between two offers of the same stopped machine.


class Machines(Duty):
    def __init__(self, shared: Shared, lessons: Lessons, intents: Intents, nodes: Nodes) -> None:
        super().__init__(shared)
        self._lessons, self._intents, self._nodes = lessons, intents, nodes
        self._list_at: float | None = 0.0  # None while a listing is under way.
        self._missing: set[str] = set()
        self._unchanged: dict[tuple[str, str], float] = {}  # When last listed, if their leases do not say.
        self._releasing: set[str] = set()
        self._release_calls = 0
        self._released_at: dict[tuple[str, str], float] = {}
        self._offered_at: dict[str, float] = {}
        self._unanswered = Remembered[float](self._journal, "release-call")  # When the last was sent.

    def exposed(self) -> tuple[str, ...]:
        """The machines that a release of ours may hit, now or before a launch is answered."""
        return (*self._unanswered, *self._view.nodes)

    def list_again(self) -> None:
        if self._view.listing_error and self._list_at is not None:
            self._list_at, self._view.failed_listings, self._view.listing_error = 0.0, 0, None

    def reconsider_stopped(self) -> None:
        self._offered_at.clear()

    def send_due_listing(self, now: float) -> None:
        if self._list_at is not None and now >= self._list_at and not self._can_wait(now):
            self._list_at = None
            ids = frozenset(node.machine.id for node in self._view.machines)
            launches = {token: each.request.count for token, each in self._intents.everything.items()}
            job = ListMachines(Expected(ids, launches), self._view.images.is_due(self._view.deployment, now))
            self._dispatcher.ask(job, partial(self._on_listing, now))

    def send_due_releases(self, now: float) -> None:
        view = self._view
        if self._release_calls >= _MOST_RELEASE_CALLS:
            return
        vacated = census(view).nodes(lambda kind: kind.is_first and kind.is_vacated)
        due = (n for n in vacated if n.id not in self._releasing and now >= n.trouble.retry_at)
        leaving = [n for n in due if all(m.is_vacated for m in view.nodes_with(n))]
        for is_replaced in {node.lease.is_replaced for node in leaving}:
            machines = tuple(node.machine for node in leaving if node.lease.is_replaced is is_replaced)
            self._releasing.update(machine.id for machine in machines)
            self._release_calls += 1
            job = Release(machines, "discard" if is_replaced else "usual")
            repeated = self._unanswered.keys() & self._releasing
            for machine in machines:
                self._unanswered.put(machine.id, now)
            self._dispatcher.ask(job, partial(self._on_release, machines, repeated))

    def admit(self, machines: Iterable[Machine], now: float) -> None:
        for machine in machines:
            is_known = machine.id in self._view.nodes and not machine.more_hosts
            if not is_known and machine.phase == "up" and machine.use not in self._released_at:
                self._nodes.admit(machine, now)

    def admit_launched(self, machines: Sequence[Machine], now: float) -> None:
        """A late listing may have brought back a machine's earlier use, and so may a late reply."""
        for machine in (each for each in machines if each.use not in self._released_at):
            if (old := self._view.nodes.get(machine.id)) and old.machine.use != machine.use:
                self._drop(old, "it had stopped", now)
        self.admit(machines, now)

    def drop_unmade(self, token: str, ids: Iterable[str], now: float) -> None:
        """Should one exist after all, a later listing brings it back."""
        for node in filter(None, map(self._view.nodes.get, sorted(ids))):
            if node.machine.token == token and not node.host_key:
                self._drop(node, "the cloud could not make it", now)

    def _drop(self, node: Node, reason: str, now: float) -> None:
        self._released_at[node.machine.use] = now
        self._nodes.put(outcomes.after_release(release(node, reason, now), None, now), now)

    def _can_wait(self, now: float) -> bool:
        """A large cluster is listed less often, until something happens that a listing could explain."""
        view = self._view
        has_spot = view.head.machine.is_spot or census(view).has(lambda kind: kind.is_spot)
        pause = min(len(view.nodes) / 4, _SPOT_LIST_SECONDS if has_spot else _CALM_LIST_SECONDS)
        if view.listed_at is None or now - view.listed_at >= pause:
            return False
        is_unsettled = view.intents or view.listing_error or self._missing
        return not is_unsettled and not census(view).has(lambda kind: not kind.is_untroubled)

    def _on_listing(self, asked_at: float, reply: ProviderReply, now: float) -> None:
        view, error, earlier = self._view, reply.error, self._view.listing_error
        if error and str(error) != str(earlier):
            self._journal.record(now, f"the provider cannot list its machines: {error}")
        view.listing_error = error
        view.failed_listings = view.failed_listings + 1 if error else 0
        self._list_at = now + (backoff.exponential(1, view.failed_listings, 30) if error else _LIST_SECONDS)
        if error:
            return
        if earlier and earlier.refusal is not Refusal.RETRY:
            self._lessons.forgive(only_refusals=True)  # What refused the listing refused the launches too.
        view.listed_at = now
        view.images.take(reply.images, asked_at)
        view.listed_head = next((m for m in reply.machines if m.id == view.head.id), view.listed_head)
        lag, awaited = view.spec.traits.longest_lag, self._intents.in_flight
        uses = self._released_at.items()
        self._released_at = {use: at for use, at in uses if asked_at - at <= lag or use[1] in awaited}
        for machine_id in [key for key, at in self._unanswered.items() if asked_at - at > lag]:
            self._unanswered.put(machine_id, None)
        workers = [machine for machine in reply.machines if not machine.is_head]
        self.admit(workers, now)
        self._intents.note_listing(workers, asked_at)
        self._compare({m.id: m for m in workers if m.use not in self._released_at}, asked_at, now)
        view.stopped = tuple(m for m in reply.machines if m.phase == "stopped" and m.id not in view.nodes)
        self._offer_stopped(now)

    def _compare(self, listed: dict[str, Machine], asked_at: float, now: float) -> None:
        """A running machine that is listed as before is left alone, so that it stays at rest."""
        view, machines = self._view, self._view.machines
        missed_before, self._missing = self._missing, {node.id for node in machines} - listed.keys()
        earlier, self._unchanged = self._unchanged, {}
        for node in machines:
            machine = node.host.machine
            found = listed.get(machine.id)
            if found and found.phase == "up" and not found.is_preempted and found == machine:
                self._unchanged[machine.use] = now
                continue
            if listed_at := earlier.get(machine.use):
                self._nodes.put(node.with_lease(listed_at=listed_at), now)
            # One faulty listing costs no machine, however long ago the one before it was.
            if found or node.id in missed_before:
                self._nodes.change(node.id, partial(outcomes.after_listing, view, found, asked_at, now), now)

    def _offer_stopped(self, now: float) -> None:
        """The provider keeps those that it can use again, and removes the rest. Ray's own are left alone."""
        self._offered_at = {key: at for key, at in self._offered_at.items() if now - at < _STOPPED_SECONDS}
        ours = (m for m in self._view.stopped if (m.token or m.is_spot) and not m.is_head)
        if due := tuple(machine for machine in ours if machine.id not in self._offered_at):
            self._offered_at |= {machine.id: now for machine in due}
            self._dispatcher.ask(Release(due), self._on_offer)

    def _on_offer(self, reply: ProviderReply, now: float) -> None:
        for machine_id, outcome in reply.outcomes.items():
            if not outcome.is_kept:
                result = f"cannot be removed: {outcome.error}" if outcome.error else "is removed"
                self._journal.record(now, f"it is stopped and of no more use, and {result}", machine_id)

    def _on_release(
        self, batch: Sequence[Machine], repeated: set[str], reply: ProviderReply, now: float
    ) -> None:
        self._release_calls -= 1
        for machine in batch:
            self._releasing.discard(machine.id)
            error = reply.outcomes.get(machine.id, Outcome(reply.error)).error
            if error is None:
                self._released_at[machine.use] = now
                if machine.id not in repeated:
                    self._unanswered.put(machine.id, None)
            if (node := self._view.nodes.get(machine.id)) and node.machine.use == machine.use:
                if error and str(error) != node.output:
                    self._journal.record(now, f"it is not released yet: {error}", node.id)
                self._nodes.put(outcomes.after_release(node, error, now), now)

"""The coordinator without its threads, sockets and clock: observations in, jobs out."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from orchestrator.coordinator.accounts import Accounts
from orchestrator.coordinator.agenda import Agenda
from orchestrator.coordinator.autostop import Autostop
from orchestrator.coordinator.choices import Choices
from orchestrator.coordinator.closing import Closing
from orchestrator.coordinator.cost_report import cost_of
from orchestrator.coordinator.dispatch import Dispatcher, Executor
from orchestrator.coordinator.freshness import Freshness
from orchestrator.coordinator.history import HistoryKeeper
from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.launches import Launches
from orchestrator.coordinator.lessons import Lessons
from orchestrator.coordinator.machines import Machines
from orchestrator.coordinator.nodes import Nodes
from orchestrator.coordinator.orphans import Orphans
from orchestrator.coordinator.planning import Planning
from orchestrator.coordinator.prices import Prices
from orchestrator.coordinator.records import Records
from orchestrator.coordinator.slivers import SliverHolds
from orchestrator.coordinator.sync import FileSync
from orchestrator.coordinator.trials import Trials
from orchestrator.coordinator.workdir import WorkdirSync
from orchestrator.model.cost_rows import Cost
from orchestrator.model.demand import ACCELERATORS, Request
from orchestrator.model.deployment import Deployment
from orchestrator.model.nodes import Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.ray_state import Probe, RayOutage, RayState
from orchestrator.model.text import counted
from orchestrator.model.view import View
from orchestrator.model.work import Submitted
from orchestrator.policy.census import mass_silence
from orchestrator.policy.leaving import retirement
from orchestrator.policy.leaving.holders import leeway
from orchestrator.policy.leaving.orphans import release_orphans
from orchestrator.policy.node import lifecycle, outcomes
from orchestrator.policy.node.health import doubt, will_start_again
from orchestrator.policy.trials import after_trials
from procs import messages

Observation = messages.Event | RayState | RayOutage | Probe | Submitted

_MOST_MOVES = 8  # For one node in one pass. Policy comes to rest sooner; this only bounds a mistake.
_SILENCE_SECONDS = 3600.0  # After that, machines that stopped answering together are taken to be really lost.


class Engine:
    def __init__(
        self,
        deployment: Deployment,
        journal: Journal,
        executor: Executor,
        first_look: RayState | RayOutage,
        now: float,
        new_token: Callable[[], str] | None = None,
    ) -> None:
        self._intents = intents = Intents(journal, deployment.spec.traits.longest_lag, new_token)
        self.view, self.journal = View(deployment, intents=intents.open), journal
        self._dispatcher = Dispatcher(executor)
        shared = self.view, journal, self._dispatcher
        self._lessons, self._sync, self.closing = Lessons(shared), FileSync(shared), Closing(shared)
        self.history = HistoryKeeper(shared)
        self._nodes = Nodes(shared, self._lessons, self.history)
        self._machines = Machines(shared, self._lessons, intents, self._nodes)
        self._launches = Launches(shared, self._lessons, intents, self._machines)
        self._orphans, self._freshness = Orphans(shared, self._nodes), Freshness(shared, now)
        self.trials = Trials(shared, intents, self._launches, now)
        self.workdir, self.choices = WorkdirSync(shared), Choices(shared)
        self.prices, self.accounts = Prices(shared, now), Accounts(shared, now)
        self.autostop, self._slivers = Autostop(shared, now), SliverHolds(shared)
        self.plan, self._planning = Plan(), Planning(shared)
        self._steering = Agenda(self.view, lifecycle.shared_terms)
        self._retiring = Agenda(self.view, leeway, self._dearest_first)
        self._retired_by = self.plan
        self._silent_since: float | None = None
        self._applied: str | None = None
        self.observe(first_look, now)
        self._nodes.admit(deployment.head, now)

    def apply(self, deployment: Deployment, now: float) -> None:
        """An `up` asks for this deployment."""
        view = self.view
        if deployment.id == self._applied:
            return
        self._applied = deployment.id
        view.deployment, view.head_asked, view.has_had_up = deployment, True, True
        view.head_had_failed = view.head.state is State.FAILED
        self.history.note_up(now)
        self._lessons.forgive()
        self.prices.follow(is_new=True)
        self.autostop.note_up(now)
        view.listed_head = view.trials = None
        self.closing.reopen(now)
        self._orphans.start_counting_again(now)
        self._machines.reconsider_stopped()
        self._nodes.change(view.head.id, lambda head: replace(head, host=deployment.head.host), now)
        for node_id in list(view.nodes):
            self._nodes.change(node_id, lambda node: outcomes.after_up(view, node, now), now)

    def shed(self, deployment: Deployment, now: float) -> None:
        self.view.deployment = deployment
        self._intents.withdraw(self.view.intents, now)
        self._put_all(retirement.shed(self.view, now), now)

    def read_records(self) -> Records:
        return Records(self.view, self._dispatcher)

    def cost(self, now: float, with_history: bool = False) -> Cost:
        self.accounts.count(now, is_asked=True)
        return cost_of(self.view, self.accounts.ledger, with_history)

    def observe(self, observation: Observation, now: float) -> None:
        view = self.view
        match observation:
            case RayState():
                state = observation.with_nodes_of(view.ray) if view.ray else observation
                self._note_arrivals(state, now)
                view.ray, view.outage = state, None
            case RayOutage():
                if view.outage is None:
                    view.outage_since = now
                view.ray, view.outage = None, observation
            case Probe(target=target):
                self._nodes.change(target.node_id, partial(_with_probe, observation), now)
            case Submitted(jobs):
                view.jobs = jobs
                self.history.note_jobs(now)
            case messages.ProcessLost(pid, detail, jobs):
                text = f"worker process {pid} {detail}; sending {counted(jobs, 'job')} again"
                self.journal.record(now, text)
            case _:
                self._dispatcher.deliver(observation, now)

    def decide(self, now: float) -> None:
        self._launches.adopt_eager_orders(now)
        self.accounts.count(now)
        self.closing.send_due_jobs(now)
        if self.view.is_closing:
            self._stand_still(now)
        else:
            self._orphans.count_down(now)
            self._steer_all(now)
            self._scale(now)
            self.prices.send_due_call(now)
            if self.autostop.is_due(self.plan, now):
                self.closing.autostop(self.cost(now).total, now)
        self.history.note_pass(self.plan, now)
        self._machines.send_due_listing(now)

    def _stand_still(self, now: float) -> None:
        self._intents.withdraw(self.view.intents, now)
        self.plan = Plan()
        for node in [each for each in self.view.nodes.values() if each.job]:
            self._nodes.put(node.but(job=None), now)

    def _steer_all(self, now: float) -> None:
        view, head_was_starting = self.view, self.view.head.state is State.STARTING
        for node, _ in self._steering.due(now):  # The head comes first, and the others wait on it.
            self._steer(node.id, now)
        if head_was_starting and view.head.state is State.READY and view.head_asked:
            self._lessons.forgive()  # The head's setup may have brought the credentials that were missing.
            self._machines.list_again()
        has_failed = view.head.state is State.FAILED and not will_start_again(view.head)
        if has_failed or (view.head.state is State.READY and view.head.record):
            view.head_asked = False

    def _scale(self, now: float) -> None:
        view = self.view
        if view.ray:
            silence = mass_silence(view)
            self._silent_since = (self._silent_since or now) if silence else None
            view.silence = silence if now - (self._silent_since or now) < _SILENCE_SECONDS else None
        if doubt(view):
            view.doubted_at = now
        self._put_all(retirement.give_up(view, now), now)
        self._put_all(release_orphans(view, now), now)
        self._orphans.send_due_words(now)
        self._launches.check_journal(now)
        self.plan = self._planning.after(self.plan, now)
        if [order for order in self.plan.orders if self._launches.order(order, now)] and self.plan.choice:
            self.choices.note(self.plan.choice)
        self.trials.advance(now)  # With the room that work has left.
        self._put_all(after_trials(view, self.plan, now), now)
        if not doubt(view):
            self._put_all(retirement.surplus_nodes(view, now), now)
            self._retire(now)
        self._launches.send_due_calls(now)
        self._machines.send_due_releases(now)
        self._sync.send_due_jobs(now)
        self._slivers.send_due_job(self.plan, now)
        self._freshness.send_due_jobs(now)
        self.workdir.send_due_jobs(now)

    def _retire(self, now: float) -> None:
        view, plan, before = self.view, self.plan, self._retired_by
        if plan is not before:
            self._retiring.wake((plan.wanted ^ before.wanted) | (plan.reserved ^ before.reserved))
            self._retired_by = plan
        for node, terms in self._retiring.due(now):
            if node.is_head:
                self._retiring.rest(node.id, terms, math.inf)
            elif (decided := retirement.retire(view, plan, node, terms, now)) is node:
                self._retiring.rest(node.id, terms, retirement.rests_until(view, node, now))
            else:
                self._put_all([decided], now)

    def _dearest_first(self, node: Node) -> float:
        return -(self.view.prices.of_machine(node.machine) or 0)

    def _put_all(self, nodes: Iterable[Node], now: float) -> None:
        for node in nodes:
            self._nodes.put(node, now)
            self._steer(node.id, now)

    def _note_arrivals(self, state: RayState, now: float) -> None:
        view = self.view
        if view.ray and state.nodes is view.ray.nodes and state.demand == view.ray.demand:
            return
        view.joined_at = {node.id: view.joined_at.get(node.id, now) for node in state.nodes if node.alive}
        waiting: list[Request | str] = [request for request, _ in state.demand.tasks]
        waiting += [gang.id for gang in state.demand.gangs]
        view.pending_since = {each: view.pending_since.get(each, now) for each in waiting}
        view.steady_since = {
            node.id: before if before and before[0] == free else (free, now)
            for node in (state.nodes if waiting else ())
            if (free := {name: node.available[name] for name in ACCELERATORS.intersection(node.available)})
            for before in [view.steady_since.get(node.id)]
        }

    def _steer(self, node_id: str, now: float) -> None:
        def decide(node: Node) -> Node:
            view, decided = self.view, lifecycle.steer(self.view, node, now)
            if decided is node:
                self._steering.rest(
                    node_id, lifecycle.shared_terms(view), lifecycle.rests_until(view, node, now)
                )
            return decided

        for _ in range(_MOST_MOVES):
            if not self._nodes.change(node_id, decide, now):
                return


def _with_probe(probe: Probe, node: Node) -> Node:
    is_known = node.probe and (node.probe.answer, node.probe.target) == (probe.answer, probe.target)
    return node if is_known else node.but(probe=probe)

"""The coordinator without its threads, sockets and clock: observations in, jobs out."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.coordinator.dispatch import Dispatcher, Executor
from orchestrator.coordinator.fleet import Fleet
from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.lessons import Lessons
from orchestrator.coordinator.nodes import Nodes
from orchestrator.coordinator.sync import FileSync
from orchestrator.model.deployment import Deployment
from orchestrator.model.nodes import Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.ray_state import Probe, RayOutage, RayState
from orchestrator.model.text import counted
from orchestrator.model.view import View
from orchestrator.policy.leaving import retirement
from orchestrator.policy.node import lifecycle, outcomes
from orchestrator.policy.node.health import doubt
from orchestrator.policy.scaling import planner
from procs import messages

Observation = messages.Event | RayState | RayOutage | Probe

_MOST_MOVES = 8  # For one node in one pass. Policy comes to rest sooner; this only bounds a mistake.


class Engine:
    def __init__(
        self,
        deployment: Deployment,
        journal: Journal,
        executor: Executor,
        first_look: RayState | RayOutage,
        now: float,
        new_token: Callable[[], str] = lambda: secrets.token_hex(16),
    ) -> None:
        self.view = View(deployment)
        self.journal = journal
        self._dispatcher = Dispatcher(executor)
        self._lessons = Lessons(self.view, journal, executor.announce)
        self._nodes = Nodes(self.view, journal, self._dispatcher, self._lessons)
        self._fleet = Fleet(self.view, journal, self._dispatcher, self._nodes, self._lessons, new_token)
        self._sync = FileSync(self.view, journal, self._dispatcher)
        self.plan = Plan()
        self._applied: str | None = None
        self.observe(first_look, now)
        self._nodes.admit(deployment.head, now, launched=False)

    def apply(self, deployment: Deployment, now: float) -> None:
        """An `up` asks for this deployment."""
        view = self.view
        if deployment.id == self._applied:
            return
        self._applied = deployment.id
        view.deployment, view.head_asked = deployment, True
        view.head_had_failed = view.head.state is State.FAILED
        self._lessons.forgive()
        self._fleet.withdraw_excess(now)
        self._nodes.change(view.head.id, lambda head: replace(head, machine=deployment.head), now)
        for node_id in list(view.nodes):
            self._nodes.change(node_id, lambda node: outcomes.after_up(view, node, now), now)

    def shed(self, deployment: Deployment, now: float) -> None:
        self.view.deployment = deployment
        self._fleet.withdraw_all(now)
        self._put_all(retirement.shed(self.view, now), now)

    def observe(self, observation: Observation, now: float) -> None:
        view = self.view
        match observation:
            case RayState():
                self._note_arrivals(observation, now)
                view.ray, view.outage = observation, None
            case RayOutage():
                if view.outage is None:
                    view.outage_since = now
                view.ray, view.outage = None, observation
            case Probe(target=target):
                self._nodes.change(target.node_id, lambda node: replace(node, probe=observation), now)
            case messages.ProcessLost(pid, detail, jobs):
                self.journal.record(
                    now, f"worker process {pid} {detail}; sending {counted(jobs, 'job')} again"
                )
            case _:
                self._dispatcher.deliver(observation, now)

    def decide(self, now: float) -> None:
        view, head_was_starting = self.view, self.view.head.state is State.STARTING
        for node_id in list(view.nodes):  # The head comes first, and the others wait on it.
            self._steer(node_id, now)
        if head_was_starting and view.head.state is State.READY and view.head_asked:
            self._lessons.forgive()  # The head's setup may have brought the credentials that were missing.
            self._fleet.list_again()
        if view.head.state is State.FAILED or (view.head.state is State.READY and view.head.record):
            view.head_asked = False
        if doubt(view):
            view.doubted_at = now
        self._put_all(retirement.give_up(view, now), now)
        self.plan = planner.plan(view, now)
        for order in self.plan.orders:
            self._fleet.order(order, now)
        self._put_all(retirement.retire(view, self.plan, now), now)
        self._fleet.send_due_calls(now)
        self._sync.send_due_jobs(now)

    def _put_all(self, nodes: Iterable[Node], now: float) -> None:
        for node in nodes:
            self._nodes.put(node, now)
            self._steer(node.id, now)

    def _note_arrivals(self, state: RayState, now: float) -> None:
        view = self.view
        view.joined_at = {node.id: view.joined_at.get(node.id, now) for node in state.nodes if node.alive}
        view.pending_since = {
            request: view.pending_since.get(request, now) for request, _ in state.demand.tasks
        }

    def _steer(self, node_id: str, now: float) -> None:
        for _ in range(_MOST_MOVES):
            if not self._nodes.change(node_id, lambda node: lifecycle.steer(self.view, node, now), now):
                return

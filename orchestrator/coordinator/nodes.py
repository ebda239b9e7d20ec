"""The one place where a node changes: it writes the view and the journal, and sends the node's job."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.history import HistoryKeeper
from orchestrator.coordinator.journal import Remembered
from orchestrator.coordinator.lessons import Lessons
from orchestrator.model import jobs
from orchestrator.model.copies import changed
from orchestrator.model.machines import Machine
from orchestrator.model.nodes import PIPELINE, Lease, Node, State
from orchestrator.model.report import Notice
from orchestrator.policy.node import outcomes
from orchestrator.policy.node.transitions import follow

log = logging.getLogger(__name__)

_NEWS_FOR_DRIVERS = (State.READY, State.FAILED, State.RELEASING)
_JOB_SECONDS = 900.0  # For jobs that run none of the user's commands. Each wait in them has a shorter limit.


class Nodes(Duty):
    def __init__(self, shared: Shared, lessons: Lessons, history: HistoryKeeper) -> None:
        super().__init__(shared)
        self._lessons, self._history = lessons, history
        self._job_ids: dict[str, str] = {}
        self._last_error: dict[str, str] = {}
        self._stored = Remembered(self._journal, "farewell", Lease)
        self._addresses = Remembered[list[str]](self._journal, "hosts")  # Of machines that have several.

    def admit(self, machine: Machine, now: float) -> None:
        """Those of its hosts that are not in the view yet."""
        view, stored = self._view, self._stored.get(machine.id)
        if known := self._addresses.get(machine.id):  # A host that is out of sight may be busy.
            machine = machine.with_hosts_of(replace(machine, ip=known[0], more_hosts=tuple(known[1:])))
        if machine.more_hosts:
            self._addresses.put(machine.id, [machine.ip, *machine.more_hosts])
        for host in (each for each in machine.hosts if each.id not in view.nodes):
            if first := view.nodes.get(machine.id):
                lease = first.lease
            elif stored and stored.token == machine.token:
                lease = replace(stored, created_at=now)
            else:
                intent = view.intents.get(machine.token)  # A withdrawn one may have been answered long ago.
                is_new = intent is not None and intent.withdrawn_at is None
                listed_at = None if intent else now
                lease = Lease(machine.token, now, listed_at, is_unused=is_new, is_trial=machine.is_trial)
            node = outcomes.arrival(view, host, lease, now)
            self.put(node.but(host_key=self._journal.host_key(host.id)), now)

    def change(self, node_id: str, decide: Callable[[Node], Node], now: float) -> bool:
        """An error in deciding about one node stays with that node, and ends nothing."""
        node = self._view.nodes.get(node_id)
        if node is None:
            return False
        try:
            decided = decide(node)
        except Exception as error:
            if self._last_error.get(node_id) != repr(error):
                self._last_error[node_id] = repr(error)
                log.exception("cannot decide about %s", node_id)
            decided = node.because(f"internal error, see `rayfleet logs`: {error!r}")
        if decided is node:
            return False
        self.put(decided, now)
        return True

    def put(self, node: Node, now: float) -> None:
        """What it says of its machine holds for the machine's other nodes too."""
        others, lease = self._view.nodes_with(node)[1:], node.lease
        # Before any job is sent. A machine in ordinary use needs no entry.
        is_unusual = lease.reason or lease.is_unused or node.machine.is_trial
        is_notable = is_unusual and node.state is not State.GONE
        kept = changed(lease, {"created_at": 0.0, "listed_at": None}) if is_notable else None
        self._stored.put(node.machine.id, kept)
        if node.state is State.GONE:
            self._addresses.put(node.machine.id, None)
        self._put(node, now)
        for other in others:
            if (other.lease, other.machine) != (node.lease, node.machine):
                host = replace(other.host, machine=node.machine)
                self._put(follow(replace(other, host=host), node.lease, now), now)
            if node.state is State.GONE:
                self._put(self._view.nodes[other.id].moved(State.GONE, node.reason, now), now)

    def _put(self, node: Node, now: float) -> None:
        old = self._view.nodes.get(node.id)
        self._view.nodes[node.id] = node
        self._write_journal(old, node, now)
        self._lessons.note_move(old, node, now)
        self._history.note_move(old, node, now)
        if old is None or node.job is not old.job:
            self._swap_job(node)
        if node.state is State.GONE:
            del self._view.nodes[node.id]
            self._last_error.pop(node.id, None)
            self._dispatcher.forget(node.id)
            if not self._view.spec.traits.fixed_hosts:
                self._journal.pin_host_key(node.id, None)

    def _write_journal(self, old: Node | None, node: Node, now: float) -> None:
        worth_telling = node.state in PIPELINE or node.state is State.FAILED
        if old is None or old.state is not node.state or (worth_telling and old.reason != node.reason):
            self._journal.record(now, node.reason, node.id, node.state.value)
        if old and old.state is not node.state and node.state in _NEWS_FOR_DRIVERS and not node.is_head:
            text = f"{node.id} ({node.machine.node_type}) is {node.state.value}: {node.reason}"
            self._dispatcher.announce(Notice(text, is_warning=node.state is State.FAILED))
        for note in node.notes if old and old.notes != node.notes else ():
            self._journal.record(now, note, node.id)
        if old and node.host_key and node.host_key != old.host_key:
            self._journal.pin_host_key(node.id, node.host_key)

    def _swap_job(self, node: Node) -> None:
        if job_id := self._job_ids.pop(node.id, None):
            self._dispatcher.cancel(job_id)
        if node.job is None:
            return
        order = self._view.order(node, node.job)
        timeout = None if isinstance(node.job, jobs.Prepare | jobs.Start) else _JOB_SECONDS
        if isinstance(node.job, jobs.Vacate):
            settings = self._view.spec.settings
            timeout = _JOB_SECONDS + len(settings.release_commands) * settings.release_command_minutes * 60
        listeners = partial(self._on_result, node.id), partial(self.note_progress, node.id)
        self._job_ids[node.id] = self._dispatcher.send(order, timeout, *listeners)

    def note_progress(self, node_id: str, progress: object, now: float) -> None:
        if isinstance(progress, jobs.Note):
            self._journal.record(now, progress.text, node_id)
        elif isinstance(progress, jobs.JobProgress):
            self.change(node_id, lambda node: outcomes.after_progress(node, progress, now), now)

    def _on_result(self, node_id: str, result: object, now: float) -> None:
        self.change(node_id, lambda node: outcomes.after_result(self._view, node, result, now), now)

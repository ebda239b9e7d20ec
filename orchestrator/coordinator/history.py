"""Picks out of all that happens what a person will want to know the morning after."""

from dataclasses import dataclass
from typing import Any

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.history import STARTED, Entry, Stage
from orchestrator.model.nodes import Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.text import counted, duration
from orchestrator.model.work import RayJob

_STAGES: dict[State, Stage] = {
    State.READY: "ready",
    State.FAILED: "failed",
    State.DRAINING: "leaving",
    State.RELEASING: "leaving",
    State.GONE: "gone",
}
_SAMPLE_SECONDS = 10.0
_SHORTEST_WAIT = 2.0


@dataclass
class _Wait:
    since: float
    most: int = 0
    what: str = ""
    reason: str = ""


class HistoryKeeper(Duty):
    """What it has told of is in the journal, so that a new coordinator neither repeats nor misses it."""

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._told = Remembered[Any](self._journal, "told")  # The last deployment, and the last demand.
        self._stages = Remembered[list[str]](self._journal, "stage")  # With the node's type.
        self._jobs = Remembered[bool](self._journal, "job")  # Whether it has ended.
        self._failures = Remembered[dict[str, Any]](self._journal, "failure")  # The last of each node type.
        self._waits: dict[object, _Wait] = {}
        self._lost: set[str] = set()  # A node's Ray is often missed first, and then its machine.
        self._sampled_at, self._has_looked = float("-inf"), False

    def past_failures(self) -> tuple[Entry, ...]:
        if not self._failures:
            return ()
        entries = map(Entry.model_validate, self._failures.values())
        failing = {node.machine.node_type for node in self._view.workers if node.trouble.failure}
        return tuple(entry for entry in entries if entry.node_type not in failing)

    def note_up(self, now: float) -> None:
        deployment = self._view.deployment
        if self._told.get("up") == deployment.id:
            return
        self._told.put("up", deployment.id)
        for node_type in list(self._failures):
            self._failures.put(node_type, None)
        who, details = deployment.made_by or None, deployment.differences
        is_first = deployment.made_at == deployment.began_at
        what = "took the cluster over" if deployment.takes_over else STARTED
        what = what if is_first else "changed the cluster" if details else "changed nothing"
        text = f"`up`{f' by {who}' * bool(who)} {what}"
        self._journal.record(now, text)
        self._journal.remember(Entry(at=now, kind="up", text=text, who=who, details=details))

    def note_move(self, old: Node | None, node: Node, now: float) -> None:
        node_type, stage = node.machine.node_type, _STAGES.get(node.state, "starting")
        about: dict[str, Any] = {"at": now, "node": node.id, "node_type": node_type}
        failure = node.trouble.failure
        if old and failure and failure != old.trouble.failure:
            facts: dict[str, Any] = {
                "command": failure.command,
                "exit_status": failure.exit_status,
                "output": failure.output,
            }
            self._journal.remember(entry := Entry(kind="failure", text=failure.summary, **about, **facts))
            if not node.is_head:
                self._failures.put(node_type, entry.model_dump(mode="json"))
        if old and node.id not in self._lost and _is_lost(old, node):
            self._lost.add(node.id)
            self._journal.remember(Entry(kind="loss", text=node.reason, **about))
        if [stage, node_type] != self._stages.get(node.id):
            if stage in ("ready", "gone"):
                self._lost.discard(node.id)
            self._stages.put(node.id, None if stage == "gone" else [stage, node_type])
            self._journal.remember(Entry(kind="node", text=node.reason, state=stage, **about))
        if (
            old
            and node.state is State.READY
            and not failure
            and (old.trouble.failure or old.state is State.STARTING)
        ):
            self._failures.put(node_type, None)

    def note_jobs(self, now: float) -> None:
        jobs = self._view.jobs or {}
        for job in (each for each in jobs.values() if each.has_ended != self._jobs.get(each.id)):
            if job.id not in self._jobs:
                self._note_job(job, job.started_at or now, f"job {job.id} began", command=job.command)
            if job.has_ended:
                at, output = job.ended_at or now, job.message if job.status == "FAILED" else None
                seconds = round(at - (job.started_at or at), 1)
                text = f"{job.outcome} after {duration(seconds)}"
                self._note_job(job, at, text, exit_status=job.exit_status, output=output, seconds=seconds)
            self._jobs.put(job.id, job.has_ended)
        for job_id in self._jobs.keys() - jobs.keys():
            if not self._jobs[job_id]:
                text = f"job {job_id} was lost, as Ray was restarted"
                self._journal.remember(Entry(at=now, kind="job", text=text, job=job_id))
            self._jobs.put(job_id, None)

    def _note_job(self, job: RayJob, at: float, text: str, **facts: Any) -> None:
        self._journal.remember(Entry(at=at, kind="job", text=text, job=job.id, who=job.who or None, **facts))

    def note_pass(self, plan: Plan, now: float) -> None:
        self._note_vanished(now)
        counts: dict[object, int] = {}
        for each in (each for each in plan.pending if each.wait.on != "ray"):  # That is Ray's own moment.
            key = each.source, each.what
            counts[key] = counts.get(key, 0) + each.count
            wait = self._waits.setdefault(key, _Wait(now))
            wait.reason = each.wait.reason
            if counts[key] > wait.most:
                wait.most, wait.what = counts[key], each.description(counts[key])
        for ended in [each for each in self._waits if each not in counts]:
            self._note_wait(self._waits.pop(ended), now)
        total, before = sum(counts.values()), self._told.get("demand", 0)
        is_due = now - self._sampled_at >= (_SAMPLE_SECONDS if total and before else 1)
        if total != before and is_due:
            self._told.put("demand", total)
            self._sampled_at, text = now, f"{counted(total, 'request')} waiting"
            self._journal.remember(Entry(at=now, kind="demand", text=text, count=total))

    def _note_wait(self, wait: _Wait, now: float) -> None:
        if (seconds := round(now - wait.since, 1)) >= _SHORTEST_WAIT:
            text = f"{wait.what} waited {duration(seconds)}"
            self._journal.remember(
                Entry(
                    at=now, kind="wait", text=text, details=(wait.reason,), seconds=seconds, count=wait.most
                )
            )

    def _note_vanished(self, now: float) -> None:
        if self._has_looked or self._view.listed_at is None:
            return
        self._has_looked = True
        for node_id in sorted(self._stages.keys() - self._view.nodes.keys()):
            (stage, node_type), text = self._stages[node_id], "it went while no coordinator ran"
            about: dict[str, Any] = {"at": now, "node": node_id, "node_type": node_type, "text": text}
            if stage != "leaving":
                self._journal.remember(Entry(kind="loss", **about))
            self._journal.remember(Entry(kind="node", state="gone", **about))
            self._stages.put(node_id, None)


def _is_lost(old: Node, node: Node) -> bool:
    """Its machine or its Ray has gone, and nobody here wanted that."""
    had_gone, has_gone = (each.lease.is_lost or each.lease.is_doomed for each in (old, node))
    is_unwanted = old.state is State.READY and node.state is State.FAILED
    return (has_gone and not had_gone) or node.trouble.restarts > old.trouble.restarts or is_unwanted

"""The coordinator's own teardown: for autostop, a detached --stop, or a `down` that did not finish."""

from functools import partial

from orchestrator.config.costs import money
from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.failures import Cause
from orchestrator.model.history import Entry
from orchestrator.model.jobs import Autostopped, Ended, HasEnded, ProviderReply, TearDown
from orchestrator.model.nodes import State
from orchestrator.model.text import names
from orchestrator.policy.backoff import NEVER

GRACE_SECONDS = 30.0  # For the `down` that set the mark to stop us, and do the work itself.
_LOOK_SECONDS = 2.0
_RETRY_SECONDS = 15.0
_SUBMIT_SECONDS = 600.0  # A job is named to us before Ray has it.
_DEAD_RAY_SECONDS = 600.0  # For an `up` to mend it in.
_ARCHIVE_SECONDS = 1800.0  # For so long a head goes on trying to write the archive.


class Closing(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._commands = Remembered(self._journal, "stop-after", HasEnded)
        self._look_at: dict[str, float] = {}
        self._closed = Remembered[bool](self._journal, "closing")  # By deployment, so that a new one is open.
        self._autostopped = Remembered(self._journal, "autostopped", Autostopped)  # By deployment too.
        self._jobs = Remembered[list[float]](
            self._journal, "stop-after-job"
        )  # When it was named, and its grace.
        self._ended_after = Remembered[int](self._journal, "ended-after")  # By deployment too.
        self._begin_at = self._closing_since = 0.0
        self._job_id: str | None = None
        self.is_finished = False

    def stop_after(self, command: HasEnded) -> None:
        self._commands.put(command.flag, command, surely=True)

    def stop_after_job(self, job_id: str, grace: float, now: float) -> None:
        self._jobs.put(job_id, [now, grace], surely=True)

    def close_for(self, who: str, now: float) -> None:
        self._say_why(Entry(at=now, kind="down", text=f"`down`{f' by {who}' * bool(who)}", who=who or None))
        self.close(now)

    def close(self, now: float, grace: float = GRACE_SECONDS) -> None:
        self._closed.put(self._view.deployment.id, True)
        self._update(now, grace)

    def autostop(self, total: float | None, now: float) -> None:
        view, spent = self._view, "" if total is None else f". It has cost {money(total)}"
        unused_for = f"{view.spec.settings.autostop_minutes:g} min (`autostop_minutes`)"
        self._say_why(Entry(at=now, kind="down", text=f"nobody has used the cluster for {unused_for}{spent}"))
        head = view.listed_head or view.deployment.head
        self._autostopped.put(view.deployment.id, Autostopped(total, head.token))
        self.close(now, grace=0)

    def reopen(self, now: float) -> None:
        for deployment_id in list(self._closed):
            self._closed.put(deployment_id, None)
            self._autostopped.put(deployment_id, None)
            self._ended_after.put(deployment_id, None)
        self._update(now)

    def send_due_jobs(self, now: float) -> None:
        view = self._view
        self._update(now)
        for flag in [each for each in self._commands if now >= self._look_at.get(each, 0)]:
            self._look_at[flag], order = NEVER, view.order(view.head, self._commands[flag])
            self._dispatcher.send(order, 60, partial(self._on_look, flag))
        self._look_at_jobs(now)
        is_settled = view.listed_at is not None and not view.intents  # No machine is unknown to us.
        if view.is_closing and is_settled and self._job_id is None and now >= self._begin_at:
            keys = {node.id: view.host_keys(node) for node in view.workers}
            job = TearDown(
                tuple(node.machine for node in view.machines),
                keys,
                self._autostopped.get(view.deployment.id),
                self._ended_after.get(view.deployment.id),
                waits_for_archive=now - self._closing_since < _ARCHIVE_SECONDS,
            )
            self._job_id = self._dispatcher.send(job, None, self._on_end, self._tell)

    def _update(self, now: float, grace: float = GRACE_SECONDS) -> None:
        view = self._view
        known, listed = view.deployment.head, view.listed_head or view.deployment.head
        # An `up` overrides the mark that it finds, and gives a head that it starts again a new token.
        is_tagged = bool(listed.closing_since) and listed.closing_since != known.closing_since
        is_closing = listed.token == known.token and (is_tagged or view.deployment.id in self._closed)
        if stopped := self._autostopped.get(view.deployment.id):
            is_closing = is_closing or listed.token == stopped.head_token
        if is_closing != view.is_closing:
            view.is_closing, self._begin_at, self._closing_since = is_closing, now + grace, now
            self._tell("the cluster is being taken down" if is_closing else "the cluster stays up", now)
            self._dispatcher.cancel(self._job_id or "")
            self._job_id = None

    def _tell(self, news: object, now: float) -> None:
        self._journal.record(now, str(news))

    def _say_why(self, entry: Entry) -> None:
        self._tell(entry.text, entry.at)
        self._journal.remember(entry)

    def _on_look(self, flag: str, ended: object, now: float) -> None:
        self._look_at[flag] = now + _LOOK_SECONDS
        if isinstance(ended, Ended):
            code = ended.exit_status
            text = "the command that was given --stop has ended"
            text += f" with exit status {code}" * (code is not None)
            self._close_after(Entry(at=now, kind="down", text=text, exit_status=code, output=ended.output), 0)
            self._commands.put(flag, None)

    def _look_at_jobs(self, now: float) -> None:
        """Of several with --stop, the last ends the cluster. One that an `up` has cut off ends nothing."""
        view = self._view
        if not self._jobs or view.head_asked:
            return
        if view.jobs is None or view.ray is None:
            self._give_up_without_ray(now)
            return
        known = {
            job_id: job for job_id, job in view.jobs.items() if job.stops_cluster
        }  # An id may be reused.
        for job_id in [
            k for k, (at, _) in self._jobs.items() if k not in known and now - at > _SUBMIT_SECONDS
        ]:
            self._tell(
                f"Ray does not know job {job_id}, which was given --stop, so the cluster stays up", now
            )
            self._jobs.put(job_id, None)
        jobs = [known[job_id] for job_id in self._jobs if job_id in known]
        if jobs and all(job.has_ended for job in jobs):
            last = max(jobs, key=lambda job: job.ended_at or 0)
            text = f"{last.outcome}, and was given --stop"
            entry = Entry(at=now, kind="down", text=text, job=last.id, exit_status=last.exit_status)
            self._close_after(entry, self._jobs[last.id][1])
            for job in jobs:
                self._jobs.put(job.id, None)

    def _give_up_without_ray(self, now: float) -> None:
        """Ray has died by itself, with the jobs. A failed setup or start is that of somebody's `up`."""
        view, head = self._view, self._view.head
        is_dead = view.outage and view.outage.is_down and head.state is State.FAILED
        is_of_an_up = head.trouble.cause in (Cause.SETUP, Cause.START)
        if is_dead and not is_of_an_up and now - max(head.since, view.outage_since) > _DEAD_RAY_SECONDS:
            text = f"Ray has died under job {names(list(self._jobs))}, which was given --stop"
            self._close_after(Entry(at=now, kind="down", text=text, exit_status=1), 0)
            for job_id in list(self._jobs):
                self._jobs.put(job_id, None)

    def _close_after(self, entry: Entry, grace: float) -> None:
        self._say_why(entry)
        self._ended_after.put(self._view.deployment.id, entry.exit_status)
        self.close(entry.at, grace)

    def _on_end(self, ending: object, now: float) -> None:
        """It never gives up: with the head gone, nobody would be left to release the rest."""
        self._job_id, self._begin_at = None, now + _RETRY_SECONDS
        self.is_finished = ending == "done"
        if isinstance(ending, ProviderReply):
            self._journal.record(now, f"the teardown will be tried again: {ending.error}")
        elif ending == "reopened":
            self.reopen(now)

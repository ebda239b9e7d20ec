"""The coordinator's own teardown: for autostop, a detached --stop, or a `down` that did not finish."""

from functools import partial

from orchestrator.config.costs import money
from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.jobs import Autostopped, HasEnded, ProviderReply, TearDown
from orchestrator.policy.backoff import NEVER

GRACE_SECONDS = 30.0  # For the `down` that set the mark to stop us, and do the work itself.
_LOOK_SECONDS = 2.0
_RETRY_SECONDS = 15.0


class Closing(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._commands = Remembered(self._journal, "stop-after", HasEnded)
        self._look_at: dict[str, float] = {}
        self._closed = Remembered[bool](self._journal, "closing")  # By deployment, so that a new one is open.
        self._autostopped = Remembered(self._journal, "autostopped", Autostopped)  # By deployment too.
        self._begin_at = 0.0
        self._job_id: str | None = None
        self.is_finished = False

    def stop_after(self, command: HasEnded) -> None:
        self._commands.put(command.flag, command, surely=True)

    def close(self, now: float, grace: float = GRACE_SECONDS) -> None:
        self._closed.put(self._view.deployment.id, True)
        self._update(now, grace)

    def autostop(self, total: float | None, now: float) -> None:
        view, spent = self._view, "" if total is None else f". It has cost {money(total)}"
        unused_for = f"{view.spec.settings.autostop_minutes:g} min (`autostop_minutes`)"
        self._tell(f"nobody has used the cluster for {unused_for}{spent}", now)
        head = view.listed_head or view.deployment.head
        self._autostopped.put(view.deployment.id, Autostopped(total, head.token))
        self.close(now, grace=0)

    def reopen(self, now: float) -> None:
        for deployment_id in list(self._closed):
            self._closed.put(deployment_id, None)
            self._autostopped.put(deployment_id, None)
        self._update(now)

    def send_due_jobs(self, now: float) -> None:
        view = self._view
        self._update(now)
        for flag in [each for each in self._commands if now >= self._look_at.get(each, 0)]:
            self._look_at[flag], order = NEVER, view.order(view.head, self._commands[flag])
            self._dispatcher.send(order, 60, partial(self._on_look, flag))
        is_settled = view.listed_at is not None and not view.intents  # No machine is unknown to us.
        if view.is_closing and is_settled and self._job_id is None and now >= self._begin_at:
            keys = {node.id: view.host_keys(node) for node in view.workers}
            job = TearDown(
                tuple(node.machine for node in view.machines), keys, self._autostopped.get(view.deployment.id)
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
            view.is_closing, self._begin_at = is_closing, now + grace
            self._tell("the cluster is being taken down" if is_closing else "the cluster stays up", now)
            self._dispatcher.cancel(self._job_id or "")
            self._job_id = None

    def _tell(self, news: object, now: float) -> None:
        self._journal.record(now, str(news))

    def _on_look(self, flag: str, has_ended: object, now: float) -> None:
        self._look_at[flag] = now + _LOOK_SECONDS
        if has_ended is True:
            self._tell("the command that was given --stop has ended", now)
            self.close(now, grace=0)
            self._commands.put(flag, None)

    def _on_end(self, ending: object, now: float) -> None:
        """It never gives up: with the head gone, nobody would be left to release the rest."""
        self._job_id, self._begin_at = None, now + _RETRY_SECONDS
        self.is_finished = ending == "done"
        if isinstance(ending, ProviderReply):
            self._journal.record(now, f"the teardown will be tried again: {ending.error}")
        elif ending == "reopened":
            self.reopen(now)

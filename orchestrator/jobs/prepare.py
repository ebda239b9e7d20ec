"""Everything before Ray starts: file mounts, initialization, the container, synced files and setup."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from orchestrator.config.defaults import INSTALL_RAY, RAY_VERSION_VARIABLE
from orchestrator.jobs.bootstrap_files import place_for_setup
from orchestrator.jobs.head_copy import HeadCopy
from orchestrator.jobs.head_login import await_new_login
from orchestrator.jobs.mounts import SETTLED, NodeFiles
from orchestrator.jobs.record import Opened
from orchestrator.jobs.steps import NodeLog, StepRunner, exports
from orchestrator.jobs.variables import Secrets, send_team_keys, send_variables
from orchestrator.model.containers import runs_on_host
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, HostError, NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.inspection import Record, StartRecord
from orchestrator.model.jobs import Note, Phase, Prepare, SharedHome
from orchestrator.model.recipes import Step, mounts_digest
from orchestrator.model.text import one_line
from orchestrator.remote.calls import NoContainer
from orchestrator.remote.library import needed_by, shell_text
from orchestrator.remote.session import Session

_REBUILDS = 2


@dataclass(frozen=True)
class Preparation:
    session: Session
    deployment: Deployment
    job: Prepare
    files: NodeFiles
    log: NodeLog
    head_copy: HeadCopy | None = None
    head_files: HeadFiles | None = None  # Under a coordinator.
    secrets: Secrets = field(default_factory=dict)

    def run(self) -> Record | SharedHome:
        for _ in range(_REBUILDS):
            with contextlib.suppress(NoContainer):
                return self._once()
            self.log.heading("the container is gone; making it again")
        return self._once()

    def _once(self) -> Record | SharedHome:
        session, job, recipe = self.session, self.job, self.job.recipe
        is_cautious = job.only_if_recorded or job.vouched_start is not None
        keeps_ray = "yes" * self.deployment.keeps_ray
        claim = self.deployment.id, session.host.id
        terms = recipe.digest, "yes" * is_cautious, keeps_ray
        if keeps_ray and recipe.container:  # It may be of Ray's launcher, or of a release that kept no note.
            session.call("note_maker", recipe.container[-1].key)
        host = Opened(session.call("open_host_record", *claim, *terms))
        # A damaged record is no reason to disturb a running Ray until an `up` has said so.
        if host.first("absent") or (job.only_if_recorded and host.first("start") and not host.start):
            return self._vouch(job.vouched_start) if job.vouched_start else Record(prepared=False)
        self._send_variables(session, host)
        if session.spec.settings.authorized_keys or host.first("team-keys"):
            send_team_keys(session)
        home = host.first("home")
        is_done = not recipe.container and host.finished.keys() >= set(recipe.keys)
        if home and not job.has_turn and not is_done:
            return SharedHome(home[1], bool(home[2]))
        is_left = job.leaves_files and host.finished.get("mounts") == mounts_digest(recipe.mounts)
        if not is_left and not self._send_mounts(host):
            return self._once()
        self.files.send_workdir(host, inside=False, only_if_behind=is_left)
        with self._settling(host, is_left):
            inner = (
                self._set_up_in_container(host, is_left) if recipe.container else self._set_up_on_host(host)
            )
        return Record(True, inner.start)

    def _send_variables(self, where: Session, record: Opened) -> None:
        if self.deployment.variables or record.first("variables"):
            send_variables(where, self.deployment, self.secrets)

    def _send_mounts(self, host: Opened) -> bool:
        """False if the record has changed, and must be read again. It disturbs no running Ray."""
        recipe = self.job.recipe
        is_due = not self.files.send_mounts(recipe, host) and not self.job.is_ready
        if host.first("container") and (is_due or not recipe.container):
            self.session.call("remove_container")
        elif is_due:
            self.session.call("forget_steps", "mounts", "init-*", "setup-*")
        else:
            return True
        return False

    @contextlib.contextmanager
    def _settling(self, host: Opened, is_left: bool) -> Iterator[None]:
        """Only what changes in the mounts while setup runs, or fails, counts as setup's."""
        recipe, has_failed = self.job.recipe, host.finished.get(SETTLED) == "failed"
        is_settled = SETTLED in host.finished and host.finished.get("mounts") not in (None, "vouched")
        if (is_settled and not has_failed) or (is_left and host.start):
            yield
            return
        if has_failed:
            self.session.call("forget_steps", SETTLED)
        try:
            yield
        except NodeError as error:
            if error.failure.command:
                with contextlib.suppress(HostError):
                    self.files.settle(recipe, host, "failed")
            raise
        self.files.settle(recipe, host, "")

    def _set_up_on_host(self, host: Opened) -> Opened:
        self._sync(host)
        place_for_setup(self.session, inside=False)
        self._run(self.session, self.job.recipe.initialization + self.job.recipe.setup, host)
        return host

    def _set_up_in_container(self, host: Opened, is_left: bool) -> Opened:
        session, recipe = self.session, self.job.recipe
        place_for_setup(session, inside=False)
        self._run(session, recipe.initialization, host)
        container = self._make_container(host)
        inner = Opened(
            session.inside.call("open_record", recipe.digest, "", "yes" * self.deployment.keeps_ray)
        )
        self._send_variables(session.inside, inner)
        if "host" not in inner.finished:
            session.inside.call("mark_done", recipe.digest, "host", "")
        self.files.send_workdir(host, inside=True, only_if_behind=is_left)
        self._sync(host)
        place_for_setup(session, inside=True)
        for step in recipe.setup:
            if not runs_on_host(session.spec.head_commands.container, step.command):
                self._run(session.inside, (step,), inner)
            elif step.key not in inner.finished:
                self._run(session, (replace(step, key=f"{step.key}-{container[:12]}"),), inner)
                session.inside.call("mark_done", recipe.digest, step.key, "")
        return inner

    def _vouch(self, start_digest: str) -> Record | SharedHome:
        """Its files are then brought up to date, as they may be older than the user's."""
        session, recipe = self.session, self.job.recipe
        self.log.heading("taken over from Ray's launcher: its setup and its running Ray are kept")
        start = StartRecord(start_digest, self.job.attempt, "done", {})
        words = "vouch", recipe.digest, start.json()
        if container := session.spec.head_commands.container:
            session.call("adopt_container", container.engine, container.name)
            session.inside.call(*words, *recipe.keys)
        session.call(*words, *(recipe.host_keys if container else recipe.keys))
        return self._once()

    def _sync(self, host: Opened) -> None:
        if self.head_copy and self.session.spec.paths_synced_from_head and not self.session.host.is_head:
            self.head_copy.send(self.files, host)

    def _make_container(self, host: Opened) -> str:
        """Gives its id."""
        steps, running = self.job.recipe.container, host.first("container")
        if running and all(step.key in host.finished for step in steps):
            return running[1]
        if not running:
            self.session.call("stop_ray", "node")  # From before the cluster had a container.
        functions = needed_by("engine_access") + shell_text("engine.sh")
        self._run(self.session, steps, host, functions + "keeps_ray=yes\n" * self.deployment.keeps_ray)
        for _, container, outdated in self.session.call("check_container"):
            if outdated:
                kept = f"{outdated}, but --no-restart keeps the container; `up --force` replaces it"
                self.session.context.report(Note(kept))
            return container
        raise NoContainer("its container ended as soon as it was started")

    def _run(self, where: Session, steps: tuple[Step, ...], record: Opened, functions: str = "") -> None:
        job, finished = self.job, record.finished
        variables = {} if where.host.is_head else {"RAY_HEAD_IP": self.deployment.head.ip}
        if job.ray_version is not None:
            variables[RAY_VERSION_VARIABLE] = job.ray_version
        for step in (each for each in steps if each.key not in finished):
            where.context.report(Phase("setting-up", f"{step.title}: {one_line(step.command)}"))
            # Not part of the command, where a change would set every running node up again.
            prelude = exports(variables) + functions + shell_text("pip.sh") * (step.command == INSTALL_RAY)
            StepRunner(where, self.log, job.recipe.digest, job.attempt, prelude).run(step, Cause.SETUP)
            is_last_on_host = not job.recipe.container and step == steps[-1]
            if step in job.recipe.initialization or is_last_on_host:
                self._log_in_again()

    def _log_in_again(self) -> None:
        """A change such as `usermod -aG`, or one to limits.conf, applies only to a new login."""
        session = self.session
        session.line.hang_up()
        if self.head_files and session.host.is_head and not session.spec.traits.shares_our_machine:
            await_new_login(self.head_files, session.context)

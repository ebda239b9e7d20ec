"""Everything before Ray starts: file mounts, initialization, the container, synced files and setup."""

import contextlib
import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.config.defaults import RAY_VERSION_VARIABLE
from orchestrator.jobs import baked
from orchestrator.jobs.bootstrap_files import place_for_setup
from orchestrator.jobs.head_copy import HeadCopy
from orchestrator.jobs.head_login import await_new_login
from orchestrator.jobs.inspect import INSPECT, inspection_in
from orchestrator.jobs.mounts import SETTLED, NodeFiles
from orchestrator.jobs.record import Opened
from orchestrator.jobs.steps import Check, NodeLog, StepRunner, exports
from orchestrator.jobs.variables import Secrets, send_team_keys, send_variables
from orchestrator.jobs.watchdog import watched_by, word_for
from orchestrator.model.containers import runs_on_host
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, HostError, NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.inspection import Record, StartRecord
from orchestrator.model.jobs import Note, Prepare, SharedHome
from orchestrator.model.recipes import Step, mounts_digest
from orchestrator.remote.calls import NoContainer, Reply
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
        baked.seed_host(session, recipe, self.log)
        calls = word_for(session), shlex.join(["open_host_record", *claim, *terms]), self.files.vacancies()
        host = Opened(session.run(" && ".join(filter(None, calls))))
        session.context.report(watched_by(host.replies))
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
        marks: list[Check] = []
        if not is_left and not self._send_mounts(host, marks):
            return self._once()
        self.files.send_workdir(host, inside=False, only_if_behind=is_left)
        outcome = host.finished.get(SETTLED)
        is_settled = outcome not in (None, "failed") and host.finished.get("mounts") not in (None, "vouched")
        must_settle = bool(recipe.mounts) and not (is_settled or (is_left and host.start))
        if must_settle and outcome == "failed":
            session.call("forget_steps", SETTLED)
        with self._settling_on_failure(host) if must_settle else contextlib.nullcontext():
            if recipe.container:
                start, ending = self._set_up_in_container(host, is_left, marks).start, []
            else:
                start, ending = host.start, self._set_up_on_host(host, marks, must_settle)
        if must_settle and [SETTLED] not in ending:
            self.files.settle(recipe, host, "")
            ending = []  # It is old by now.
        if job.ahead_of_head:
            session.shell()  # While it waits for the head anyway.
        return Record(True, start, inspection_in(ending) if Opened(ending).first("cpus") else None)

    def _send_variables(self, where: Session, record: Opened) -> None:
        if self.deployment.variables or record.first("variables"):
            send_variables(where, self.deployment, self.secrets)

    def _send_mounts(self, host: Opened, marks: list[Check]) -> bool:
        """False if the record has changed, and must be read again. It disturbs no running Ray."""
        recipe = self.job.recipe
        is_due = not self.files.send_mounts(recipe, host, marks=marks) and not self.job.is_ready
        if host.first("container") and (is_due or not recipe.container):
            self.session.call("remove_container")
        elif is_due:
            self.session.call("forget_steps", "mounts", "init-*", "setup-*")
        else:
            return True
        return False

    @contextlib.contextmanager
    def _settling_on_failure(self, host: Opened) -> Iterator[None]:
        """Only what changes in the mounts while setup runs, or fails, counts as setup's."""
        try:
            yield
        except NodeError as error:
            if error.failure.command:
                with contextlib.suppress(HostError):
                    self.files.settle(self.job.recipe, host, "failed")
            raise

    def _set_up_on_host(self, host: Opened, marks: list[Check], must_settle: bool) -> list[Reply]:
        """Gives what the node says as its last step ends."""
        session, job, recipe = self.session, self.job, self.job.recipe
        self._sync(host)
        place_for_setup(session, inside=False)
        self._initialize(host, marks)
        ending = [self.files.settling_if_untouched(recipe)] if must_settle else []
        if not (job.ahead_of_head or job.is_ready or session.shell().is_local):  # Its start comes next.
            ending.append(INSPECT)
        replies = self._run(session, recipe.setup, host, marks, "\n".join(ending))
        if any(step.key not in host.finished for step in recipe.setup):
            self._log_in_again()
        return replies

    def _initialize(self, host: Opened, marks: list[Check]) -> None:
        for step in (each for each in self.job.recipe.initialization if each.key not in host.finished):
            self._run(self.session, (step,), host, marks)
            marks.clear()
            self._log_in_again()

    def _set_up_in_container(self, host: Opened, is_left: bool, marks: list[Check]) -> Opened:
        session, recipe = self.session, self.job.recipe
        place_for_setup(session, inside=False)
        self._initialize(host, marks)
        self._run(session, (), host, marks)
        container = self._make_container(host)
        baked.seed_container(session, recipe, host)
        inner = Opened(
            session.inside.call("open_record", recipe.digest, "", "yes" * self.deployment.keeps_ray)
        )
        self._send_variables(session.inside, inner)
        if "host" not in inner.finished:
            session.inside.call("mark_done", recipe.digest, "host", "")
        self.files.send_workdir(host, inside=True, only_if_behind=is_left)
        self._sync(host)
        place_for_setup(session, inside=True)
        is_for_host = partial(runs_on_host, session.spec.head_commands.container)
        for on_host, steps in itertools.groupby(recipe.setup, lambda step: is_for_host(step.command)):
            if not on_host:
                self._run(session.inside, tuple(steps), inner)
                continue
            for step in (each for each in steps if each.key not in inner.finished):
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
        steps, running = baked.container_steps(self.session, self.job.recipe, host), host.first("container")
        if running and all(step.key in host.finished for step in steps):
            return running[1]
        if not running:
            self.session.call("stop_ray", "node")  # From before the cluster had a container.
        functions = needed_by("engine_access") + shell_text("engine.sh")
        functions += "keeps_ray=yes\n" * self.deployment.keeps_ray
        self._run(self.session, steps, host, functions=functions)
        for _, container, outdated in self.session.call("check_container"):
            if outdated:
                kept = f"{outdated}, but --no-restart keeps the container; `up --force` replaces it"
                self.session.context.report(Note(kept))
            return container
        raise NoContainer("its container ended as soon as it was started")

    def _run(
        self,
        where: Session,
        steps: tuple[Step, ...],
        record: Opened,
        before: Sequence[Check] = (),
        after: str = "",
        functions: str = "",
    ) -> list[Reply]:
        job, finished = self.job, record.finished
        variables = {} if where.host.is_head else {"RAY_HEAD_IP": self.deployment.head.ip}
        if job.ray_version is not None:
            variables[RAY_VERSION_VARIABLE] = job.ray_version
        environment = exports(variables) + functions
        runner = StepRunner(where, self.log, job.recipe.digest, job.attempt, environment, "setting-up")
        return runner.run([step for step in steps if step.key not in finished], Cause.SETUP, before, after)

    def _log_in_again(self) -> None:
        """A change such as `usermod -aG`, or one to limits.conf, applies only to a new login."""
        session = self.session
        session.line.hang_up()
        if self.head_files and session.host.is_head and not session.spec.traits.shares_our_machine:
            await_new_login(self.head_files, session.context)

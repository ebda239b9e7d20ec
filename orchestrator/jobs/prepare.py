"""Everything before Ray starts: file mounts, initialization, the container, synced files and setup."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.config.defaults import RAY_VERSION_VARIABLE
from orchestrator.config.frozen import freeze
from orchestrator.jobs.head_copy import HeadCopy
from orchestrator.jobs.mounts import OpenArchive, is_below, send_mount
from orchestrator.jobs.steps import NodeLog, StepRunner, exports
from orchestrator.model.containers import runs_on_host
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause
from orchestrator.model.inspection import Record, StartRecord
from orchestrator.model.jobs import Phase, Prepare, SharedHome
from orchestrator.model.recipes import SetupRecipe, Step, mounts_digest
from orchestrator.model.text import digest, one_line, stored_json
from orchestrator.remote.calls import NoContainer, Reply
from orchestrator.remote.library import needed_by, shell_text
from orchestrator.remote.session import Session

_REBUILDS = 2


@dataclass(frozen=True)
class _Opened:
    """What a record says, on a host or in its container."""

    replies: list[Reply]

    def first(self, kind: str) -> Reply | None:
        return next((reply for reply in self.replies if reply[0] == kind), None)

    @property
    def finished(self) -> dict[str, str]:
        return {reply[1]: reply[2] for reply in self.replies if reply[0] == "finished"}

    @property
    def start(self) -> StartRecord | None:
        fields = stored_json(reply[1] if (reply := self.first("start")) else None)
        return StartRecord(**freeze(fields)) if fields else None


def read_record(session: Session, recipe: SetupRecipe) -> Record:
    record = _Opened(session.inside.call("read_record", recipe.digest))
    return Record(record.finished.keys() >= set(recipe.keys), record.start)


def shares_with_head(replies: list[Reply], deployment: Deployment, path: str) -> bool:
    """Whether `path` on this node is the head's own file."""
    home = _Opened(replies).first("home")
    has_container = deployment.spec.head_commands.container is not None
    return bool(home and home[1] == deployment.head.id and not has_container and is_below(path, home[3]))


@dataclass(frozen=True)
class Preparation:
    session: Session
    deployment: Deployment
    job: Prepare
    open_archive: OpenArchive
    log: NodeLog
    head_copy: HeadCopy | None = None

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
        host = _Opened(session.call("open_host_record", *claim, *terms))
        # A damaged record is no reason to disturb a running Ray until an `up` has said so.
        if host.first("absent") or (job.only_if_recorded and host.first("start") and not host.start):
            return self._vouch(job.vouched_start) if job.vouched_start else Record(prepared=False)
        home = host.first("home")
        is_done = not recipe.container and self._has_mounts(host) and host.finished.keys() >= set(recipe.keys)
        if home and not job.has_turn and not is_done:
            return SharedHome(home[1], bool(home[2]))
        self._send_mounts(host)
        if not recipe.container:
            if host.first("container"):
                session.call("remove_container")
            self._sync(host, host)
        self._run(session, recipe.initialization, host)
        if not recipe.container:
            self._run(session, recipe.setup, host)
            return Record(True, host.start)
        container = self._make_container(host)
        inner = _Opened(session.inside.call("open_record", recipe.digest, "", keeps_ray))
        if "host" not in inner.finished:
            session.inside.call("mark_done", recipe.digest, "host", "")
        self._sync(host, inner)
        self._set_up_container(container, inner)
        return Record(True, inner.start)

    def _vouch(self, start_digest: str) -> Record:
        session, recipe = self.session, self.job.recipe
        self.log.heading("taken over from Ray's launcher: its setup and its running Ray are kept")
        start = StartRecord(start_digest, self.job.attempt, "done", {})
        words = "vouch", recipe.digest, start.json()
        if container := session.spec.head_commands.container:
            session.call("adopt_container", container.engine, container.name)
            session.inside.call(*words, *recipe.keys)
        session.call(*words, *(recipe.host_keys if container else recipe.keys))
        return Record(True, start)

    def _has_mounts(self, host: _Opened) -> bool:
        noted = host.finished.get("mounts")
        is_restart_only = self.deployment.set_up_mounts is not None
        return noted == mounts_digest(self.job.recipe.mounts) or (noted == "vouched" and not is_restart_only)

    def _send_mounts(self, host: _Opened) -> None:
        session, recipe, home = self.session, self.job.recipe, host.first("home")
        if self._has_mounts(host):
            return
        for mount in recipe.mounts:
            note = self.deployment.id, digest(mount.destination)
            is_shared = home and not recipe.container and is_below(mount.destination, home[3])
            if is_shared and session.call("sent_by_another", *note):
                continue
            session.context.report(Phase("syncing", f"sending {mount.destination}"))
            self.log.heading(f"file mount {mount.destination}")
            send_mount(session, mount, note, self.open_archive, bool(host.first("updating") or host.finished))
        session.call("mark_done", recipe.digest, "mounts", mounts_digest(recipe.mounts))

    def _sync(self, host: _Opened, record: _Opened) -> None:
        if self.head_copy and self.session.spec.paths_synced_from_head and not self.session.host.is_head:
            is_shared = partial(shares_with_head, host.replies, self.deployment)
            earlier = record.finished.get("synced")
            self.head_copy.send(self.session, self.job.recipe.digest, earlier, self.log, is_shared)

    def _make_container(self, host: _Opened) -> str:
        """Gives its id."""
        steps, running = self.job.recipe.container, host.first("container")
        if running and all(step.key in host.finished for step in steps):
            return running[1]
        if not running:
            self.session.call("stop_ray", "node")  # From before the cluster had a container.
        self._run(self.session, steps, host, needed_by("engine_access") + shell_text("engine.sh"))
        for _, container in self.session.call("check_container"):
            return container
        raise NoContainer("its container ended as soon as it was started")

    def _set_up_container(self, container: str, inner: _Opened) -> None:
        session, recipe = self.session, self.job.recipe
        for step in recipe.setup:
            if not runs_on_host(session.spec.head_commands.container, step.command):
                self._run(session.inside, (step,), inner)
            elif step.key not in inner.finished:
                self._run(session, (replace(step, key=f"{step.key}-{container[:12]}"),), inner)
                session.inside.call("mark_done", recipe.digest, step.key, "")

    def _run(self, where: Session, steps: tuple[Step, ...], record: _Opened, functions: str = "") -> None:
        job, finished = self.job, record.finished
        variables = {} if where.host.is_head else {"RAY_HEAD_IP": self.deployment.head.ip}
        if job.ray_version is not None:
            variables[RAY_VERSION_VARIABLE] = job.ray_version
        runner = StepRunner(where, self.log, job.recipe.digest, job.attempt, exports(variables) + functions)
        for step in (each for each in steps if each.key not in finished):
            where.context.report(Phase("setting-up", f"{step.title}: {one_line(step.command)}"))
            runner.run(step, Cause.SETUP)
            if step in job.recipe.initialization:
                where.line.hang_up()  # A change such as `usermod -aG` applies only to a new login.

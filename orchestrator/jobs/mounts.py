"""Checks a node's `file_mounts` and workdir by content, and sends what differs."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from orchestrator.content.deployed import WORKDIR, mounted
from orchestrator.content.meter import Meter
from orchestrator.content.snapshot import Snapshot
from orchestrator.content.store import Store, Unreadable
from orchestrator.jobs.record import Opened
from orchestrator.jobs.sources import Relay, Sources
from orchestrator.jobs.steps import Check, NodeLog
from orchestrator.model.containers import path_inside, path_on_host
from orchestrator.model.deployment import WORKDIR_PATH, Deployment, Mount
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import Note, Output, Phase
from orchestrator.model.recipes import SetupRecipe, mounts_digest
from orchestrator.model.text import counted, digest, names
from orchestrator.remote.calls import CallFailed, NoContainer
from orchestrator.remote.session import Session
from orchestrator.remote.transfer import peers
from orchestrator.remote.transfer.delivery import Delivered, Delivery, Supplier, no_supplier
from orchestrator.remote.transfer.folder import Folder, Target, untouched
from orchestrator.remote.transfer.new_folder import place_of
from orchestrator.remote.transfer.plan import Rule
from orchestrator.remote.transfer.staging import Stage

SETTLED = "settled"  # In the record: what setup has changed in the mounts is known.
STALE = "stale"  # And: some of that is lost.


@dataclass(frozen=True)
class Snapshots:
    mounts: Mapping[str, Snapshot] = field(default_factory=dict)  # By destination.
    workdir: Snapshot | None = None


OpenSnapshots = Callable[[], contextlib.AbstractContextManager[Snapshots]]


@contextlib.contextmanager
def snapshots_on_head(files: HeadFiles, deployment: Deployment) -> Iterator[Snapshots]:
    """As they are now: `sync` and `rsync-up` renew them with no new deployment."""
    if not (deployment.mounts or files.content.exists()):
        yield Snapshots()
        return
    try:
        with Store.at(files.content) as store:
            mounts = {
                m.destination: mounted(store, files, m.destination, m.digest, m.file_name)
                for m in deployment.mounts
            }
            yield Snapshots(mounts, Snapshot.load(store, root) if (root := store.ref(WORKDIR)) else None)
    except Unreadable as error:
        summary = "the head's copy of your files is damaged; `rayfleet up` sends it again"
        raise NodeError(Failure(Cause.SETUP, summary, output=str(error))) from error


def mount_target(session: Session, mount: Mount) -> Target:
    has_container, path = session.spec.head_commands.container is not None, mount.destination
    if has_container:
        path = path_on_host(session.spec.name, path, mount.file_name)
    return target_at(session, "mount", path, has_container and mount.file_name is not None)


def target_at(session: Session, role: str, path: str, in_place: bool = False) -> Target:
    """Hosts that share a home also share what is on record of a path in it."""
    owner = session.host.id if path.startswith("/") else ""
    return Target(path, digest(session.spec.name, role, path, owner), in_place)


def _workdir_target(session: Session) -> Target:
    return target_at(session, "workdir inside" if session.container else "workdir", WORKDIR_PATH)


@dataclass(frozen=True)
class NodeFiles:
    session: Session
    deployment: Deployment
    open_snapshots: OpenSnapshots
    log: NodeLog
    sources: Sources | None = None
    shows_state: bool = True  # Otherwise the node stays as it is, so that a failure ends no work.

    def vacancies(self) -> str:
        """A call, as shell text, whose replies tell a delivery that nothing is in its way."""
        session, places = self.session, list[str]()
        for mount in self.deployment.mounts:
            target = mount_target(session, mount)
            places += place_of(target, mount.file_name), target.key
        if session.spec.settings.workdir:
            places += WORKDIR_PATH, _workdir_target(session).key
        return shlex.join(["find_vacant", *places]) if places else ""

    def send_mounts(
        self,
        recipe: SetupRecipe,
        host: Opened,
        tells_lingering: bool = True,
        marks: list[Check] | None = None,
    ) -> bool:
        """False if setup must run again before Ray next starts, as what it did is lost.

        With `marks`, the caller has a first delivery put on record, before any step runs.
        """
        session, noted, wanted = self.session, host.finished.get("mounts"), mounts_digest(recipe.mounts)
        is_first = noted in (None, "vouched")
        follows_head = session.spec.file_mounts_sync_continuously and noted == wanted
        rule = Rule.CHECK if SETTLED in host.finished and not follows_head else Rule.ADOPT
        sender = replace(self, shows_state=True) if noted is None else self  # All setup is due.
        results = sender._send_each(host, Rule.COPY if is_first else rule, tells_lingering)
        has_container = not is_first and any(step.key in host.finished for step in recipe.container[1:])
        is_lost = any(each.lost_setup or (has_container and each.is_new) for each in results)
        if is_lost:
            session.call("mark_done", recipe.digest, STALE, "")
            again = "its container is replaced" if has_container else "setup runs again"
            self._note(f"a mount has lost what setup needs or made, so {again} before Ray next starts there")
        if is_first and host.finished.keys() & {SETTLED, STALE}:
            session.call("forget_steps", SETTLED, STALE)
        mark = "mark_mounts", self.deployment.id, recipe.digest, wanted
        if marks is not None and noted is None and not (host.first("home") or host.first("container")):
            marks.append(Check.call(session, *mark))
        elif noted != wanted or host.first("home"):
            session.call(*mark)
        return is_first or not (is_lost or STALE in host.finished)

    def settle(self, recipe: SetupRecipe, host: Opened, outcome: str) -> None:
        """Notes what setup has changed in the mounts, so that no later check undoes it."""
        self._send_each(host, Rule.ADOPT, tells_lingering=False)
        self.session.call("mark_done", recipe.digest, SETTLED, outcome)

    def settling_if_untouched(self, recipe: SetupRecipe) -> str:
        """Shell text that does so where setup has changed nothing, and replies that it has."""
        with self.open_snapshots() as snapshots:
            tests = " && ".join(self._untouched_mounts(snapshots))
        return f"if {tests} && mark_done {recipe.digest} {SETTLED} ''; then reply {SETTLED}; fi"

    def test_before_start(self, recipe: SetupRecipe) -> str:
        """Shell text that succeeds only if `check` would find nothing to do. Empty if there are no files."""
        with self.open_snapshots() as snapshots:
            tests = self._untouched_mounts(snapshots)
            if snapshots.workdir:
                tests.append(untouched(_workdir_target(self.session), snapshots.workdir))
        is_on_record = f"is_done mounts {mounts_digest(recipe.mounts)} && ! is_done {STALE}"
        return " && ".join([is_on_record, *tests]) if tests else ""

    def _untouched_mounts(self, snapshots: Snapshots) -> list[str]:
        targets = ((mount_target(self.session, each), each.destination) for each in self.deployment.mounts)
        return [untouched(target, snapshots.mounts[place]) for target, place in targets]

    def send_workdir(self, host: Opened, inside: bool, only_if_behind: bool = False) -> None:
        """With `inside` to the container, if there is one, which takes it from its host."""
        session = self.session.inside if inside else self.session
        with self.open_snapshots() as snapshots:
            if snapshots.workdir and (session.container or not inside):
                target = _workdir_target(session)
                others = tuple(
                    (path_inside(mount.destination, mount.file_name), snapshots.mounts[mount.destination])
                    for mount in self.deployment.mounts
                    if inside or not session.spec.head_commands.container
                )
                delivery = Delivery(
                    snapshots.workdir, target, Rule.MIRROR, only_if_behind=only_if_behind, others=others
                )
                result = self.deliver(
                    session, WORKDIR_PATH, delivery, host, self._from_host if inside else None
                )
                self._tell_restored(WORKDIR_PATH, result)
                if result.disowned:
                    self._note(f"kept in {WORKDIR_PATH}, as written there since: {names(result.disowned, 5)}")

    def check(self, recipe: SetupRecipe) -> None:
        """Just before Ray starts, which may be long after the node was prepared."""
        with self.open_snapshots() as snapshots:
            if snapshots == Snapshots():
                return
        session, words = self.session, (self.deployment.id, self.session.host.id, recipe.digest)
        host = Opened(session.call("read_host_record", *words))
        if "mounts" not in host.finished:
            return  # The start is refused for that.
        if not self.send_mounts(recipe, host, tells_lingering=False):
            raise NodeError(
                Failure(Cause.START, "it has lost mounted files since its setup, which runs again")
            )
        for inside in (False, True):
            self.send_workdir(host, inside)

    def deliver(
        self,
        session: Session,
        destination: str,
        delivery: Delivery,
        host: Opened,
        supplier: Supplier | None = None,
    ) -> Delivered:
        meter = Meter(destination, lambda text: session.context.report(Output(text)))
        sharer = None if session.container else host.sharer_of(delivery.target.path)
        may_relay = not (session.container or sharer or session.shell().is_local)
        if supplier is None and self.sources and may_relay:
            supplier = Relay(self.sources, destination, session, self.log, meter)

        def announce() -> None:
            if self.shows_state:
                session.context.report(Phase("syncing", f"sending {destination}"))
            self.log.heading(f"sending {destination}")

        is_vacant = ["vacant", delivery.target.key] in host.replies and not host.first("home")
        delivery = replace(
            delivery, meter=meter, supplier=supplier or no_supplier, on_sending=announce, is_vacant=is_vacant
        )
        with _writing(destination), contextlib.ExitStack() as turn:
            if sharer and self.sources:
                turn.enter_context(self.sources.turn_at_home(sharer, session))
            result = delivery.to(session)
        if result.unlinked:
            self._note(f"in {destination}, links have given way to your folders: {names(result.unlinked, 5)}")
        if result.is_the_source:
            self.log.heading(f"{destination} is the very folder that it comes from, and is left as it is")
        return result

    def _send_each(self, host: Opened, rule: Rule, tells_lingering: bool) -> list[Delivered]:
        if not self.deployment.mounts:
            return []
        may_be_second = rule is Rule.COPY and host.first("home")
        is_second = may_be_second and self.session.call("sent_by_another", self.deployment.id)
        results = []
        with self.open_snapshots() as snapshots:
            for mount in self.deployment.mounts:
                target, place = mount_target(self.session, mount), mount.destination
                own_rule = Rule.ADOPT if is_second and host.sharer_of(target.path) else rule
                delivery = Delivery(snapshots.mounts[place], target, own_rule)
                results.append(result := self.deliver(self.session, place, delivery, host))
                if rule is not Rule.COPY:
                    self._tell_restored(place, result)
                if result.lingering and tells_lingering:
                    what = f"{counted(len(result.lingering), 'file')} that you no longer have"
                    self._note(f"{place} keeps {what}, and new nodes will lack: {names(result.lingering, 5)}")
        return results

    def _tell_restored(self, destination: str, result: Delivered) -> None:
        if result.restored:
            self._note(f"restored in {destination}, as missing or changed there: {names(result.restored, 5)}")

    def _note(self, text: str) -> None:
        self.log.heading(text)
        self.session.context.report(Note(text))

    @contextlib.contextmanager
    def _from_host(self, folder: Folder, stage: Stage) -> Iterator[None]:
        container, wanted = self.session.inside.container, stage.wanted_whole()
        if container and sum(entry.size + 512 for entry in wanted.values()) > 1 << 20:
            peers.copy_from_host(folder, self.session.caller(), container, WORKDIR_PATH, wanted)
            stage.accept(wanted)
        yield


@contextlib.contextmanager
def _writing(destination: str) -> Iterator[None]:
    try:
        yield
    except NoContainer:
        raise
    except CallFailed as error:
        is_full = any(words in str(error) for words in ("No space left", "quota exceeded"))
        summary = f"{destination} cannot be written" + ": the disk is full" * is_full
        raise NodeError(Failure(Cause.SETUP, summary, output=str(error))) from error
    except NodeError as error:
        failure = replace(error.failure, summary=f"{destination} was not sent: {error.failure.summary}")
        raise NodeError(failure, error.node) from error

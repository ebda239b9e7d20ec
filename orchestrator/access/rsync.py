"""`rsync-up` and `rsync-down`."""

import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from orchestrator.content.deployed import mount_ref
from orchestrator.content.meter import Meter
from orchestrator.content.scan import Source
from orchestrator.content.snapshot import Snapshot, SourceChanged
from orchestrator.jobs.head_copy import place_of, selection_of
from orchestrator.jobs.mounts import mount_target
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head
from orchestrator.launcher.mounts import local_store, passing_store, snapshot_of, take_mounts
from orchestrator.launcher.upload import Upload
from orchestrator.model.audience import Audience
from orchestrator.model.containers import path_inside
from orchestrator.model.deployment import WORKDIR_PATH, Deployment
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session
from orchestrator.remote.transfer.delivery import Delivery
from orchestrator.remote.transfer.download import Download, find
from orchestrator.remote.transfer.folder import Target

Send = Callable[[Session], int]  # Gives the number of entries that were copied.


def rsync_up(
    head: Head, sessions: Iterable[Session], source: str | None, target: str | None, audience: Audience
) -> None:
    """With no paths, all file mounts."""
    head.use("rsync-up")
    paths, deployment = _both(source, target), head.deployed()
    with _paths(head, deployment, *paths, audience) if paths else _mounts(head, deployment, audience) as send:
        for session in sessions:
            with contextlib.closing(session), _naming(session):
                audience.say(f"{session.host.id}: {_copied(send(session))}")


def rsync_down(
    head: Head, session: Session, source: str | None, target: str | None, audience: Audience
) -> None:
    head.use("rsync-down")

    def fetch(remote: str, local: str) -> int:
        meter = Meter(f"fetching {remote}", audience.progress)
        return Download(selection_of(head.spec), meter).run(session.inside, remote, local)

    def fetch_mount(remote: str, local: str) -> int:
        if find(session.inside, remote)[0].kind == "directory":
            is_file = os.path.isfile(os.path.expanduser(local))
            remote = f"{remote.rstrip('/')}/{os.path.basename(local) if is_file else ''}"
        return fetch(remote, local)

    paths = _both(source, target)
    head.deployed()
    with _naming(session):
        audience.say(
            _copied(
                fetch(*paths) if paths else sum(fetch_mount(*each) for each in head.spec.file_mounts.items())
            )
        )


def send_path(session: Session, source: Source, target: Target, audience: Audience) -> int:
    with _sender(source, audience) as (_, send):
        return send(session, target)


@contextlib.contextmanager
def _sender(
    source: Source, audience: Audience
) -> Iterator[tuple[Snapshot, Callable[[Session, Target], int]]]:
    """It copies nothing beforehand, unless a file changes while it is being sent."""
    with passing_store() as store:
        taken = [snapshot_of(store, replace(source, is_copied=False), audience)]

        def send(session: Session, target: Target) -> int:
            meter = Meter(f"sending {source.path}", audience.progress)
            with contextlib.suppress(SourceChanged):
                return Delivery(taken[-1], target, meter=meter).to(session).copied
            taken.append(snapshot_of(store, source, audience))
            return Delivery(taken[-1], target, meter=meter).to(session).copied

        yield taken[0], send


@contextlib.contextmanager
def _paths(
    head: Head, deployment: Deployment, source: str, target: str, audience: Audience
) -> Iterator[Send]:
    as_entry = os.path.basename(source) not in ("", ".", "..")
    if not as_entry and os.path.isfile(os.path.expanduser(source.rstrip("/."))):
        raise UsageError(f"{source} cannot be read: Not a directory")
    with _sender(Source(source, selection_of(head.spec), as_entry), audience) as (snapshot, send):
        for place in _places_written(head.session.inside, deployment, snapshot, target):
            remedy = "`rayfleet sync`" if place == WORKDIR_PATH else "`rayfleet rsync-up -A` with no paths"
            audience.warn(
                f"this writes below {place}: new nodes will not get it, and a file that it replaces is put "
                f"back when Ray next starts. For a lasting change, edit your copy and run {remedy}"
            )
        yield lambda session: send(*_target_on(session, deployment, _expanded(session.inside, target)))


@contextlib.contextmanager
def _mounts(head: Head, deployment: Deployment, audience: Audience) -> Iterator[Send]:
    def send(snapshots: dict[str, Snapshot], session: Session) -> int:
        copied = 0
        for place, snapshot in snapshots.items():
            where, target = _target_on(session, deployment, place)
            target = mount_target(session, renewed[place]) if place in renewed else target
            copied += (
                Delivery(snapshot, target, meter=Meter(f"sending {place}", audience.progress))
                .to(where)
                .copied
            )
        return copied

    with local_store(head.spec) as store:
        taken = take_mounts(store, head.spec, audience)
        renewed = {
            m.destination: m
            for m in deployment.mounts
            if m.destination in taken and taken[m.destination].only == m.file_name
        }
        if not (renewed and head.session.call("is_ours", str(head.files.content))):
            renewed = {}  # The head may run the first release.
        else:
            refs = {mount_ref(place, mount.digest): taken[place] for place, mount in renewed.items()}
            Upload(head, [str(head.files.program)], audience).run(refs)
        for place in (each for each in taken if each not in renewed):
            audience.warn(f"new nodes will get this {place} only after `rayfleet up`")
        yield partial(send, taken)


def _target_on(session: Session, deployment: Deployment, path: str) -> tuple[Session, Target]:
    where, path, in_place = place_of(session, deployment, path)
    return where, Target(path, in_place=in_place)


def _expanded(session: Session, target: str) -> str:
    """As the node's shell would for rsync."""
    if not re.search(r"^~[^/]|[*?[]", target):
        return target
    first, *more = find(session, target, as_typed=True)
    if more:
        raise UsageError(f"{target} stands for several paths on {session.host.id}")
    return first.path


def _places_written(
    session: Session, deployment: Deployment, snapshot: Snapshot, target: str
) -> Iterator[str]:
    spec = deployment.spec
    places = {m.destination: m.file_name for m in deployment.mounts if not spec.file_mounts_sync_continuously}
    places |= {WORKDIR_PATH: None} if session.spec.settings.workdir else {}
    home = find(session, "~")[0].path if places else ""
    for place, file_name in places.items():
        paths = (re.sub("^~", lambda _: home, path_inside(*each)) for each in ((place, file_name), (target,)))
        way = posixpath.relpath(*paths)
        if set(way.split("/")) <= {".", ".."} or snapshot.at(f"./{way}"):
            yield place


def _both(source: str | None, target: str | None) -> tuple[str, str] | None:
    if (source is None) != (target is None):
        raise UsageError("give both a source and a target, or neither for all of `file_mounts`")
    return None if source is None or target is None else (source, target)


@contextlib.contextmanager
def _naming(session: Session) -> Iterator[None]:
    try:
        yield
    except CallFailed as error:
        raise LaunchError(f"{session.host.id}: {error}") from error


def _copied(count: int) -> str:
    return f"{count} copied" if count else "nothing differs"

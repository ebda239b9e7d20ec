"""The launching machine's snapshot of `file_mounts` and the workdir. What it has hashed is what nodes get."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.config.spec import ClusterSpec
from orchestrator.content.deployed import WORKDIR, mount_ref
from orchestrator.content.meter import Meter
from orchestrator.content.pruning import filling, prune
from orchestrator.content.scan import Source, mount_digest, take_snapshot
from orchestrator.content.selection import Selection
from orchestrator.content.snapshot import Snapshot
from orchestrator.content.store import Store, Unreadable
from orchestrator.jobs.head_copy import selection_of
from orchestrator.jobs.mounts import Snapshots
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import WORKDIR_PATH, Mount
from orchestrator.model.text import amount, counted, slug


@dataclass(frozen=True)
class Mounts:
    listed: tuple[Mount, ...]
    snapshots: Snapshots

    @classmethod
    @contextlib.contextmanager
    def read(cls, spec: ClusterSpec, audience: Audience, afresh: bool = False) -> Iterator["Mounts"]:
        """`afresh` reads every file, even one that has not changed since the last time."""
        if not (spec.file_mounts or spec.settings.workdir):
            yield cls((), Snapshots())
            return
        with local_store(spec) as store:
            if afresh:
                store.db.executescript("delete from scans")
            mounts, workdir = take_mounts(store, spec, audience), None
            if spec.settings.workdir:
                workdir = snapshot_of(store, workdir_source(spec), audience, "rayfleet.workdir: ")
                audience.say(summary(WORKDIR_PATH, spec.settings.workdir, workdir))
            yield cls(as_listed(mounts), Snapshots(mounts, workdir))

    @classmethod
    @contextlib.contextmanager
    def looked_at(cls, spec: ClusterSpec) -> Iterator["Mounts"]:
        """It copies nothing, and leaves nothing behind."""
        with passing_store() as store:

            def look(source: Source, key: str) -> Snapshot:
                return snapshot_of(store, replace(source, is_copied=False), Audience(), key)

            mounts = {place: look(each, "file_mounts: ") for place, each in _mount_sources(spec).items()}
            workdir = look(workdir_source(spec), "rayfleet.workdir: ") if spec.settings.workdir else None
            yield cls(as_listed(mounts), Snapshots(mounts, workdir))

    def place_of(self, path: str) -> str | None:
        """The mount, or the workdir, that takes this file of ours along."""
        for place, snapshot in (*self.snapshots.mounts.items(), (WORKDIR_PATH, self.snapshots.workdir)):
            if snapshot and snapshot.origin:
                name = os.path.relpath(os.path.realpath(os.path.expanduser(path)), snapshot.origin.path)
                if snapshot.at(f"./{name}"):
                    return place
        return None

    @property
    def refs(self) -> dict[str, Snapshot | None]:
        mounts = self.snapshots.mounts
        return {WORKDIR: self.snapshots.workdir} | {
            mount_ref(each.destination, each.digest): mounts[each.destination] for each in self.listed
        }


def take_mounts(store: Store, spec: ClusterSpec, audience: Audience) -> dict[str, Snapshot]:
    mounts = {}
    for place, source in _mount_sources(spec).items():
        mounts[place] = snapshot_of(store, source, audience, "file_mounts: ")
        audience.say(summary(place, source.path, mounts[place]))
    return mounts


def snapshot_of(store: Store, source: Source, audience: Audience, key: str = "") -> Snapshot:
    try:
        with filling(store):
            return take_snapshot(store, source, Meter(f"reading {source.path}", audience.progress))
    except OSError as error:
        if error.filename is None or str(error.filename).startswith(str(store.root)):
            raise UsageError(
                f"no copy of {source.path} can be kept in {store.root}: {error.strerror}"
            ) from error
        raise UsageError(f"{key}{error.filename} cannot be read: {error.strerror}") from error


def summary(destination: str, source: str, snapshot: Snapshot) -> str:
    return f"{destination}: {counted(snapshot.top.files, 'file')}, {amount(snapshot.top.size)}, from {source}"


@contextlib.contextmanager
def local_store(spec: ClusterSpec) -> Iterator[Store]:
    try:
        with Store.at(_store_root(spec)) as store:
            prune(store, [source.ref for source in (*_mount_sources(spec).values(), workdir_source(spec))])
            yield store
    except Unreadable as error:
        raise LaunchError(f"{error}; that has been cleared away, so run this again") from error


@contextlib.contextmanager
def passing_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder, Store.at(Path(folder)) as store:
        yield store


def drop_local_store(spec: ClusterSpec) -> None:
    if (root := _store_root(spec)).exists():
        with contextlib.suppress(OSError), Store.at(root) as store, store.alone() as is_alone:
            if is_alone:
                shutil.rmtree(root)
                for folder in root.parents[:2]:  # Unless they hold more.
                    folder.rmdir()


def _store_root(spec: ClusterSpec) -> Path:
    return Path.home() / ".rayfleet" / "content" / slug(spec.name)


def as_listed(mounts: dict[str, Snapshot]) -> tuple[Mount, ...]:
    return tuple(
        Mount(destination=place, digest=mount_digest(each), file_name=each.only)
        for place, each in mounts.items()
    )


def _mount_sources(spec: ClusterSpec) -> dict[str, Source]:
    return {
        place: Source(path, selection_of(spec), is_mount=True) for place, path in spec.file_mounts.items()
    }


def workdir_source(spec: ClusterSpec) -> Source:
    return Source(
        spec.settings.workdir or "", Selection(spec.rsync_exclude, spec.rsync_filter, follows_git=True)
    )

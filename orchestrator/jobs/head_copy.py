"""What worker nodes get from the head as it is now: `cluster_synced_files`, and continuous mounts."""

import contextlib
import json
import os
from collections.abc import Iterator

from orchestrator.config.spec import ClusterSpec
from orchestrator.content.pruning import prune
from orchestrator.content.scan import Source, take_snapshot
from orchestrator.content.selection import Selection
from orchestrator.content.snapshot import Snapshot, SourceChanged
from orchestrator.content.store import Store, Unreadable, locked, write_whole
from orchestrator.jobs.mounts import NodeFiles, target_at
from orchestrator.jobs.record import Opened
from orchestrator.model.containers import path_inside, path_on_host
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.text import digest, stored_json
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session
from orchestrator.remote.transfer.delivery import Delivery
from orchestrator.remote.transfer.download import Download, find


def selection_of(spec: ClusterSpec) -> Selection:
    return Selection(spec.rsync_exclude, spec.rsync_filter)


def place_of(session: Session, deployment: Deployment, path: str) -> tuple[Session, str, bool]:
    """Where to write what Ray sees as `path`, and whether it is a file that is mounted in the container."""
    spec, inside = session.spec, path_inside(path)
    mounts = deployment.mounts if spec.head_commands.container else ()
    for mount in sorted(mounts, key=lambda each: -len(each.destination)):
        mounted = path_inside(mount.destination, mount.file_name)
        if f"{inside}/".startswith(f"{mounted}/") or (mount.file_name and path == mount.destination):
            if mount.file_name:
                return session, path_on_host(spec.name, mounted), True
            return session, path_on_host(spec.name, path) + "/" * path.endswith("/"), False
    return session.inside, path, False


class HeadCopy:
    def __init__(self, deployment: Deployment, files: HeadFiles) -> None:
        self._deployment, self._files = deployment, files

    def stamp(self) -> str:
        with self._snapshots(is_copied=False) as snapshots:
            return digest({path: snapshot.id for path, snapshot in snapshots.items()})

    def send(self, files: NodeFiles, host: Opened) -> None:
        """New content is sent again, but it repeats no setup and restarts nothing."""
        try:
            self._send(files, host, is_copied=False)
        except SourceChanged:  # A copy holds still.
            self._send(files, host, is_copied=True)

    def _send(self, files: NodeFiles, host: Opened, is_copied: bool) -> None:
        deployment = self._deployment
        with self._snapshots(is_copied) as snapshots:
            for path, snapshot in snapshots.items():
                if deployment.spec.head_commands.container or host.sharer_of(path) != deployment.head.id:
                    where, place, in_place = place_of(files.session, deployment, path)
                    files.deliver(
                        where, path, Delivery(snapshot, target_at(where, "head", place, in_place)), host
                    )

    @contextlib.contextmanager
    def _snapshots(self, is_copied: bool) -> Iterator[dict[str, Snapshot]]:
        spec = self._deployment.spec
        try:
            found = {path: self._readable(path) for path in spec.paths_synced_from_head}
            sources = {
                path: Source(each, selection_of(spec), is_copied=is_copied)
                for path, each in found.items()
                if each
            }
            with Store.at(self._files.own_content) as store:
                prune(store, [source.ref for source in sources.values()])
                yield {path: take_snapshot(store, source) for path, source in sources.items()}
        except (OSError, CallFailed, Unreadable) as error:
            raise NodeError(Failure(Cause.SETUP, f"the head's files cannot be sent: {error}")) from error

    def _readable(self, path: str) -> str | None:
        """A path on this host with the same content. What lies in the container is copied out first."""
        spec = self._deployment.spec
        name = next((m.file_name for m in self._deployment.mounts if m.destination == path), None)
        if spec.head_commands.container is None:
            source = os.path.join(os.path.expanduser("~"), os.path.expanduser(path))
            source = os.path.join(source, name) if name and os.path.isdir(source) else source
            return source if os.path.exists(source) else None
        head = Session.here(spec, self._deployment.head.host).inside
        path = path_inside(path, name)
        ((kind, full_path),) = find(head, path)
        if kind == "missing":
            return None
        copy = self._files.root / "synced" / digest(path)
        with locked(self._files.lock("synced")):
            records = copy.with_suffix(".json")
            fetched = stored_json(records.read_bytes() if records.exists() else None)
            Download(selection_of(spec), fetched=fetched).run(
                head, full_path + "/" * (kind == "directory"), f"{copy}/"
            )
            write_whole(records, json.dumps(fetched).encode())
        return str(copy if kind == "directory" else copy / os.path.basename(path))

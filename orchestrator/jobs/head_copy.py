"""What worker nodes get from the head as it is now: `cluster_synced_files`, and continuous mounts."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator

from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.mounts import writing
from orchestrator.jobs.steps import NodeLog
from orchestrator.model.containers import path_inside, path_on_host
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.text import digest
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session
from orchestrator.remote.transfer import download, listing, upload
from orchestrator.remote.trees import Selection, Tree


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
        with self._trees() as trees:
            return _stamp(trees)

    def send(
        self,
        session: Session,
        recipe_digest: str,
        earlier: str | None,
        log: NodeLog,
        is_shared: Callable[[str], bool],
    ) -> None:
        """New content is sent again, but it repeats no setup and restarts nothing."""
        with self._trees() as trees:
            stamp = _stamp(trees)
            if stamp == earlier:
                return
            for path, tree in trees.items():
                with writing(path):
                    if not is_shared(path):
                        where, target, in_place = place_of(session, self._deployment, path)
                        if upload(where, tree, target, in_place):
                            log.heading(f"sent the head's {path}")
        session.inside.call("mark_done", recipe_digest, "synced", stamp)

    @contextlib.contextmanager
    def _trees(self) -> Iterator[dict[str, Tree]]:
        spec = self._deployment.spec
        try:
            sources = {path: self._readable(path) for path in spec.paths_synced_from_head}
            yield {path: Tree(source, selection_of(spec)) for path, source in sources.items() if source}
        except (OSError, CallFailed) as error:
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
        found = listing(head, path)
        if found is None:
            return None
        copy = self._files.root / "synced" / digest(path)
        with self._files.lock("synced").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            download(head, path + "/" * found.is_directory, f"{copy}/", selection_of(spec), delete=True)
        return str(copy if found.is_directory else copy / os.path.basename(path))


def _stamp(trees: dict[str, Tree]) -> str:
    looks = {path: tree.looks() for path, tree in trees.items()}
    newest = max((look.modified for each in looks.values() for look in each.values()), default=0)
    is_unsettled = abs(time.time() - newest) < 2  # It could change again with no change in its time.
    return digest(looks, is_unsettled)

"""`rsync-up` and `rsync-down`."""

import os

from orchestrator.jobs.head_copy import place_of, selection_of
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session
from orchestrator.remote.transfer import download, listing, upload
from orchestrator.remote.trees import Tree


def rsync(head: Head, session: Session, source: str | None, target: str | None, down: bool) -> int:
    """With no paths, all file mounts. Gives the number of entries that were copied."""
    if (source is None) != (target is None):
        raise UsageError("give both a source and a target, or neither for all of `file_mounts`")
    deployment = head.deployed()

    def send(local: str, remote: str, as_entry: bool = False) -> int:
        try:
            tree = Tree(local, selection_of(head.spec), as_entry)
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}") from error
        where, remote, in_place = place_of(session, deployment, remote)
        return upload(where, tree, remote, in_place)

    try:
        if source is not None and target is not None:
            if down:
                return download(session.inside, source, target, selection_of(head.spec))
            return send(source, target, as_entry=os.path.basename(source) not in ("", ".", ".."))
        mounts = head.spec.file_mounts.items()
        if down:
            return sum(_mount_down(head, session, remote, local) for remote, local in mounts)
        return sum(send(local, remote) for remote, local in mounts)
    except CallFailed as error:
        raise LaunchError(f"{session.host.id}: {error}") from error


def _mount_down(head: Head, session: Session, remote: str, local: str) -> int:
    found = listing(session.inside, remote)
    if found and found.is_directory:
        is_file = os.path.isfile(os.path.expanduser(local))
        remote = f"{remote.rstrip('/')}/{os.path.basename(local) if is_file else ''}"
    return download(session.inside, remote, local, selection_of(head.spec))

"""The snapshots that the head keeps for its nodes."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from orchestrator.content.scan import Source, take_snapshot
from orchestrator.content.snapshot import Snapshot
from orchestrator.content.store import Store, Unreadable, locked
from orchestrator.model.head_files import HeadFiles

WORKDIR = "workdir"  # Its ref. The deployment does not name it, so that it can change alone.


def mount_ref(destination: str, digest: str) -> str:
    return json.dumps([destination, digest])


def refs_like(ref: str, refs: Iterable[str]) -> list[str]:
    """Those of the same destination."""
    return [each for each in refs if each.rpartition(", ")[0] == ref.rpartition(", ")[0]]


def mounted(store: Store, files: HeadFiles, destination: str, digest: str, file_name: str | None) -> Snapshot:
    ref, archive = mount_ref(destination, digest), files.archive(digest)
    if store.ref(ref) is None and archive.exists():
        with locked(store.root / "importing"):
            store.set_refs({ref: store.ref(ref) or _from_archive(store, archive, file_name).id})
    if root := store.ref(ref):
        return Snapshot.load(store, root)
    raise Unreadable(f"{store.root} lacks {destination}")


def _from_archive(store: Store, archive: Path, file_name: str | None) -> Snapshot:
    """The first release kept a mount as a tar, with no entry for the folder itself."""
    with tempfile.TemporaryDirectory(dir=store.root) as folder:
        if subprocess.run(["tar", "-xzpf", archive, "-C", folder], capture_output=True).returncode:
            raise Unreadable(f"{archive} cannot be unpacked")
        source = Source(os.path.join(folder, file_name or ""), is_mount=True)
        found = take_snapshot(store, source)
    store.set_refs({source.ref: None})
    return Snapshot.save(store, found.top._replace(kind=""), found.only, None, None)

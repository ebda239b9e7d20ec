"""Entries of a snapshot as the tar that a node unpacks."""

import tarfile
from collections.abc import Mapping
from pathlib import Path

from orchestrator.content.snapshot import Entry, Snapshot, pieces_of
from orchestrator.content.store import Packed, locked, write_whole
from orchestrator.model.text import digest


def staged_mode(entry: Entry) -> int:
    """We must be able to read it, and to move it."""
    return entry.mode | (0o700 if entry.kind == "d" else 0o400)


def tar_of(snapshot: Snapshot, entries: Mapping[str, Entry]) -> bytes:
    with snapshot.store.reading():
        contents = {
            name: b"".join(snapshot.read(name, piece) for piece in pieces_of(snapshot.store, entry))
            for name, entry in entries.items()
            if entry.kind == "f"
        }
    parts = []
    for name, entry in entries.items():
        header, data = tarfile.TarInfo(name), contents.get(name, b"")
        header.mode, header.mtime = staged_mode(entry), entry.modified
        header.type = {"f": tarfile.REGTYPE, "d": tarfile.DIRTYPE, "l": tarfile.SYMTYPE}[entry.kind]
        header.size, header.linkname = len(data), entry.id if entry.kind == "l" else ""
        parts += [header.tobuf(tarfile.GNU_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE)]
    return b"".join(parts) + bytes(2 * tarfile.BLOCKSIZE)


def shared_tar(snapshot: Snapshot, entries: Mapping[str, Entry]) -> Path:
    """It is kept in the store, for the other nodes that lack the same. It may be compressed."""
    path = snapshot.store.root / "batches" / digest(list(entries.items()))
    path.parent.mkdir(exist_ok=True)
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            write_whole(path, Packed.of(tar_of(snapshot, entries)).data)
    return path


def drop_shared_tars(snapshot: Snapshot) -> None:
    for path in snapshot.store.root.glob("batches/*"):
        path.unlink(missing_ok=True)


def is_gzip(start: bytes) -> bool:
    return not start.startswith(b".")  # A tar starts with a name.

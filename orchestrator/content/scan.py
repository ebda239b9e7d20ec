"""Takes a snapshot. A file is read unless its inode and ctime, which no program sets, are as before."""

import errno
import hashlib
import io
import json
import marshal
import os
import re
import socket
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from orchestrator.content.meter import Meter
from orchestrator.content.selection import EVERYTHING, RuleFile, Selection, read_rules
from orchestrator.content.snapshot import Entry, Origin, Snapshot
from orchestrator.content.store import LARGE, Store, id_of, locked
from orchestrator.model.text import digest

Stamp = tuple[int, int, int, int, int]  # Mode, inode, size, mtime and ctime.

_PIECE_BYTES = 1 << 18  # On average, beyond the least, which is a quarter of it.
_SETTLED_NS = 2 * 10**9  # A newer file could change again within one tick of its file system's clock.
_READS = 3
_DEEPEST = 200
_OUR_STAGE = re.compile(r"\.rayfleet-[0-9a-f]{16}")


@dataclass(frozen=True)
class Source:
    """A file, or a folder's contents. Pipes, sockets and devices are left out."""

    path: str
    selection: Selection = EVERYTHING
    as_entry: bool = False  # The one entry that `path` names, as for rsync with no slash at the end.
    is_copied: bool = True  # Otherwise its files are read again when they are sent.
    is_mount: bool = False

    @property
    def full_path(self) -> str:
        return str(Path(os.path.expanduser(self.path)).absolute())

    @property
    def ref(self) -> str:
        return digest(self.full_path, repr(self))


def take_snapshot(store: Store, source: Source, meter: Meter | None = None) -> Snapshot:
    with locked(store.root / "scanning"), ThreadPoolExecutor(2) as threads:
        return _Scan(store, source, meter or Meter(), threads).run()


def mount_digest(snapshot: Snapshot) -> str:
    """Of names, modes and content, so that a fresh checkout repeats no setup."""

    def of(entry: Entry) -> str:
        return entry.digest or id_of(_heading(entry.kind, entry.mode, entry.id))[:24]

    entries = {name[2:]: of(entry) for name, entry in snapshot.walk() if name != "."}
    return id_of(ascii((snapshot.only, entries)).encode())[:24]


def cut(file: IO[bytes]) -> Iterator[bytes]:
    """At places that the content picks, so that an insertion changes only the pieces around it."""
    from pyfastcdc import FastCDC

    return (bytes(chunk.data) for chunk in FastCDC(_PIECE_BYTES).cut_stream(file))


def this_machine() -> str:
    path = Path("/etc/machine-id")
    return f"{socket.gethostname()} {path.read_text().strip() if path.is_file() else ''}"


def _heading(kind: str, mode: int, target: str = "") -> bytes:
    return ascii((kind, 0, target) if kind == "l" else (kind, mode, "")).encode()


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Scan:
    def __init__(self, store: Store, source: Source, meter: Meter, threads: ThreadPoolExecutor) -> None:
        self._store, self._source, self._meter, self._threads = store, source, meter, threads
        self._ref, self._settled = source.ref, time.time_ns() - _SETTLED_NS
        rows = store.db.execute("select folder, summary from scans where ref = ?", (self._ref,))
        self._before: dict[bytes, str] = dict(rows)
        self._rows: list[tuple[str, bytes, str, str]] = []
        self._own_folders = {os.path.realpath(each) for each in (store.root, Path.home() / ".rayfleet")}

    def run(self) -> Snapshot:
        source, store, path = self._source, self._store, self._source.full_path
        only = os.path.basename(path) if source.as_entry or not os.path.isdir(path) else None
        folder = os.path.realpath(os.path.dirname(path), strict=True)
        path = os.path.join(folder, only) if source.as_entry and only else os.path.realpath(path, strict=True)
        stamp = _stamp(os.lstat(path))
        if only is None:
            top = self._directory(path, "", stamp, source.selection.rules_above(Path(path)))
        else:
            top = self._lone(path, only, stamp)
        origin = Origin(this_machine(), os.stat(os.path.dirname(path) if only else path).st_ino, path)
        snapshot = Snapshot.save(store, top, only, origin, None if source.is_copied else path)
        store.flush()
        if not (self._rows or self._before) and store.ref(self._ref) == snapshot.id:
            return snapshot
        with store.db:  # What is left of `_before` is gone.
            store.db.executemany(
                "delete from scans where ref = ? and folder = ?", [(self._ref, f) for f in self._before]
            )
            store.db.executemany("replace into scans values (?, ?, ?, ?)", self._rows)
            store.set_refs({self._ref: snapshot.id})
        return snapshot

    def _lone(self, path: str, name: str, stamp: Stamp) -> Entry:
        self._before.pop(b"", None)
        is_taken = not self._source.as_entry or self._source.selection.takes(name, stat.S_ISDIR(stamp[0]), ())
        entries = self._entries("", {name: (path, stamp)} if is_taken else {}, (), {})
        return self._listing("", {name: stamp}, entries, "")._replace(kind="")

    def _directory(self, path: str, folder: str, own: Stamp, rules: tuple[RuleFile, ...]) -> Entry:
        """One whose entries all have the stamps that they had costs no more than listing it."""
        if folder.count("/") > _DEEPEST:
            raise OSError(errno.ELOOP, f"it lies over {_DEEPEST} folders deep", path)
        selection, stamps = self._source.selection, _stamps_in(path)
        if selection.filter_files or selection.follows_git:
            named = (*selection.filter_files, ".gitignore")
            kinds = {name: stat.S_ISDIR(stamps[name][0]) for name in named if name in stamps}
            rules += selection.rules_in(
                folder, kinds, lambda name: read_rules(f"{path}/{name[len(folder) :]}")
            )
        signature = id_of(marshal.dumps((stamps, tuple(map(tuple, rules))), 2))
        was, kept, below = json.loads(self._before.pop(os.fsencode(folder), '["", null, {}]'))
        inner: dict[str, Entry | None] = {}
        if was == signature:
            inner = {
                name: self._entry(f"{path}/{name}", folder + name, stamps[name], rules) for name in below
            }
        if was == signature and all(entry and entry.id == below[name] for name, entry in inner.items()):
            entry = Entry(*kept)
        else:
            taken = {
                name: (f"{path}/{name}", stamp)
                for name, stamp in sorted(stamps.items())
                if selection.takes(folder + name, stat.S_ISDIR(stamp[0]), rules)
                and not self._is_ours(path, name)
            }
            entry = self._listing(folder, stamps, self._entries(folder, taken, rules, inner), signature)
        return entry._replace(mode=stat.S_IMODE(own[0]), modified=own[3] // 10**9)

    def _is_ours(self, path: str, name: str) -> bool:
        return f"{path}/{name}" in self._own_folders or bool(_OUR_STAGE.fullmatch(name))

    def _entries(
        self,
        folder: str,
        taken: dict[str, tuple[str, Stamp]],
        rules: tuple[RuleFile, ...],
        known: dict[str, Entry | None],
    ) -> dict[str, Entry]:
        query = "select files from scans where ref = ? and folder = ?"
        row = self._store.db.execute(query, (self._ref, os.fsencode(folder))).fetchone()
        files, entries = json.loads(row[0]) if row else {}, {}
        for name, (path, stamp) in taken.items():
            if name in files and tuple(files[name][0]) == stamp:
                entries[name] = Entry(*files[name][1])
            elif entry := known.get(name) or self._entry(path, folder + name, stamp, rules):
                entries[name] = entry
        return entries

    def _listing(
        self, folder: str, stamps: dict[str, Stamp], entries: dict[str, Entry], signature: str
    ) -> Entry:
        text = json.dumps(entries, separators=(",", ":")).encode()
        if len(text) > LARGE:
            _, listing_id, pieces = self._keep_pieces(io.BytesIO(text), True, [])
        else:
            listing_id, pieces = self._store.put(text), ""
        size, files = (sum(getattr(each, field) for each in entries.values()) for field in ("size", "files"))
        entry = Entry("d", 0, 0, size, listing_id, pieces, files)
        below = {name: each.id for name, each in entries.items() if each.kind == "d"}
        others = {name: (stamps[name], each) for name, each in entries.items() if each.kind != "d"}
        settled = {name: pair for name, pair in others.items() if pair[0][4] < self._settled}
        summary = [signature if len(settled) == len(others) else "", entry, below]
        self._rows.append((self._ref, os.fsencode(folder), json.dumps(summary), json.dumps(settled)))
        return entry

    def _entry(self, path: str, name: str, stamp: Stamp, rules: tuple[RuleFile, ...]) -> Entry | None:
        try:
            if stat.S_ISDIR(stamp[0]):
                return self._directory(path, f"{name}/", stamp, rules)
            if stat.S_ISLNK(stamp[0]):
                return Entry("l", 0, stamp[3] // 10**9, 0, os.readlink(path))
            return self._file(path) if stat.S_ISREG(stamp[0]) else None
        except (FileNotFoundError, NotADirectoryError) as error:
            if error.filename != path:
                raise
            return None  # It went while we looked.

    def _file(self, path: str) -> Entry:
        """One that is being written is read again. One that never rests is taken as it was read."""
        with open(path, "rb") as file:
            for _ in range(_READS):
                stamp = _stamp(os.fstat(file.fileno()))
                entry = self._content(file, stamp)
                if _stamp(os.fstat(file.fileno())) == stamp:
                    break
                file.seek(0)
        self._meter.add(files=1)
        return entry

    def _content(self, file: IO[bytes], stamp: Stamp) -> Entry:
        mode, is_copied = stat.S_IMODE(stamp[0]), self._source.is_copied
        extra = [hashlib.sha256(_heading("f", mode))] if self._source.is_mount else []
        if stamp[2] > LARGE:
            size, content_id, pieces = self._keep_pieces(file, is_copied, extra)
        else:
            data = file.read(stamp[2])
            size, content_id, pieces = len(data), self._store.put(data) if is_copied else id_of(data), ""
            self._meter.add(size=size)
            for hashed in extra:
                hashed.update(data)
        short = extra[0].hexdigest()[:24] if extra else ""
        return Entry("f", mode, stamp[3] // 10**9, size, content_id, pieces, digest=short)

    def _keep_pieces(self, file: IO[bytes], is_copied: bool, extra: list[Any]) -> tuple[int, str, str]:
        """Gives the size, the id of the whole, and that of the list of pieces."""
        whole, pieces = hashlib.sha256(), []
        for data in cut(file):
            hashing = [self._threads.submit(hashed.update, data) for hashed in (whole, *extra)]
            pieces.append((self._store.put(data) if is_copied else id_of(data), len(data)))
            self._meter.add(size=len(data))
            for each in hashing:
                each.result()
        return (
            sum(size for _, size in pieces),
            whole.hexdigest(),
            self._store.put(json.dumps(pieces).encode()),
        )


def _stamps_in(path: str) -> dict[str, Stamp]:
    stamps = {}
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(folder):
            try:
                s = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                continue
            stamps[name] = s.st_mode, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error
    finally:
        os.close(folder)
    return stamps

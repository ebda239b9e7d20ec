"""Bytes by their SHA-256, and the names of the snapshots that are worth keeping."""

import contextlib
import fcntl
import gzip
import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

LARGE = 1 << 20  # A larger file is cut into pieces.

_OWN_FILE = 1 << 17  # From this size an object is compressed, and kept outside the database.
_SAMPLE = 1 << 11
_BATCH = 4 << 20
_TABLES = """
    pragma auto_vacuum = incremental; begin immediate;
    create table if not exists objects (id blob primary key, is_zipped integer not null, data blob);
    create table if not exists refs (
        name text primary key, root text, at real, is_whole integer, is_used integer);
    create table if not exists scans (
        ref text, folder blob, summary text, files text, primary key (ref, folder));
    create table if not exists sizes (name text primary key, bytes integer);
    insert or ignore into sizes values ('kept', 0), ('added', 0);
    pragma user_version = 1; commit;
"""


class Unreadable(Exception):
    """An object is missing or damaged."""


class Packed(NamedTuple):
    """Bytes as they are kept and sent. Every node has gzip, and takes several of its members in a row."""

    is_zipped: bool
    data: bytes

    @classmethod
    def of(cls, data: bytes) -> "Packed":
        step = max(len(data) // 4, _SAMPLE)
        sample = b"".join(data[start : start + _SAMPLE] for start in range(0, len(data), step))
        if len(zlib.compress(sample, 1)) > 0.9 * len(sample):
            return cls(False, data)
        return cls(True, gzip.compress(data, 1, mtime=0))

    def opened(self) -> bytes:
        return gzip.decompress(self.data) if self.is_zipped else self.data

    def checked(self, object_id: str) -> bytes | None:
        with contextlib.suppress(gzip.BadGzipFile, EOFError, zlib.error):
            if id_of(data := self.opened()) == object_id:
                return data
        return None


def id_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Store:
    """For one thread. While any is open, nothing is removed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = (root / "lock").open("a")
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        self._pending: dict[str, tuple[bool, bytes | None]] = {}
        self._pending_bytes = 0
        try:
            self.db = self._connect()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:  # All of it can be made or sent again.
            self._empty()
            self.db = self._connect()

    @classmethod
    @contextlib.contextmanager
    def at(cls, root: Path) -> Iterator["Store"]:
        """Damage is cleared away as it is met, so that the next try mends it."""
        try:
            with contextlib.closing(cls(root)) as store:
                try:
                    yield store
                except Unreadable:
                    store.drop_damaged()
                    raise
                except sqlite3.DatabaseError as error:
                    if isinstance(error, sqlite3.OperationalError):
                        raise
                    store._empty()
                    raise Unreadable(str(error)) from error
        except sqlite3.OperationalError as error:
            raise OSError(f"{root}: {error}") from error

    def close(self) -> None:
        with self._lock:
            self.db.close()

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """For many reads in a row, which then lock the database once. Writers wait meanwhile."""
        with self.db:
            self.db.execute("begin")
            yield

    def has(self, object_id: str) -> bool:
        found = self.db.execute("select 1 from objects where id = ?", (bytes.fromhex(object_id),))
        return object_id in self._pending or found.fetchone() is not None

    def put(self, data: bytes, is_likely_there: bool = False) -> str:
        object_id = id_of(data)
        if len(data) < _OWN_FILE and not is_likely_there:
            self.put_packed(object_id, Packed(False, data))
        elif not self.has(object_id):
            self.put_packed(object_id, Packed.of(data) if len(data) >= _OWN_FILE else Packed(False, data))
        return object_id

    def put_packed(self, object_id: str, packed: Packed) -> None:
        is_own_file = len(packed.data) >= _OWN_FILE
        if is_own_file:
            write_whole(self._path(object_id), packed.data)
        self._pending[object_id] = packed.is_zipped, None if is_own_file else packed.data
        self._pending_bytes += len(packed.data) + 100
        if self._pending_bytes > _BATCH:
            self.flush()

    def flush(self) -> None:
        """In short transactions, so that a slow upload holds up no other writer."""
        rows = [(bytes.fromhex(object_id), *row) for object_id, row in self._pending.items()]
        if rows:
            with self.db:
                self.db.executemany("insert or ignore into objects values (?, ?, ?)", rows)
                self.db.execute(
                    "update sizes set bytes = bytes + ? where name = 'added'", (self._pending_bytes,)
                )
        self._pending, self._pending_bytes = {}, 0

    def packed(self, object_id: str) -> Packed:
        """Unchecked: whoever gets it checks it."""
        query = "select is_zipped, data from objects where id = ?"
        row = self._pending.get(object_id) or self.db.execute(query, (bytes.fromhex(object_id),)).fetchone()
        if row:
            with contextlib.suppress(FileNotFoundError):
                return Packed(bool(row[0]), self._path(object_id).read_bytes() if row[1] is None else row[1])
        raise Unreadable(f"{self.root} lacks a piece")

    def get(self, object_id: str) -> bytes:
        if (data := self.packed(object_id).checked(object_id)) is None:
            raise Unreadable(f"{self.root} has a damaged piece")
        return data

    def ref(self, name: str) -> str | None:
        row = self.db.execute("select root from refs where name = ?", (name,)).fetchone()
        return row[0] if row else None

    def whole_refs(self) -> dict[str, str]:
        return dict(self.db.execute("select name, root from refs where is_whole order by at desc"))

    def set_refs(self, roots: Mapping[str, str | None]) -> None:
        self.flush()
        before = {self.ref(name) for name, root in roots.items() if root}
        with self.db:
            if before == {None}:  # Nothing was replaced, so there is nothing more to prune.
                self.db.execute("update sizes set bytes = 0 where name = 'added'")
            for name, root in roots.items():
                self.db.execute("replace into refs values (?, ?, ?, 1, 0)", (name, root, time.time()))
            self.db.execute("delete from refs where root is null")

    def drop_damaged(self) -> None:
        self.flush()
        self.db.executescript("update refs set is_whole = 0; delete from scans")
        self._remove([each for each in self._ids() if not self._is_readable(each)])

    def keep_only(self, needed: set[str]) -> None:
        """Files go first, as the database needs room even to delete."""
        for path in self.root.glob("pieces/*"):
            if path.name not in needed:
                path.unlink()
        self._pending, self._pending_bytes = {}, 0
        self._remove([each for each in self._ids() if each not in needed])
        self.db.executescript("pragma incremental_vacuum")

    def _ids(self) -> list[str]:
        return [raw.hex() for (raw,) in self.db.execute("select id from objects")]

    def _remove(self, ids: list[str]) -> None:
        with self.db:
            self.db.executemany("delete from objects where id = ?", [(bytes.fromhex(each),) for each in ids])

    @contextlib.contextmanager
    def alone(self) -> Iterator[bool]:
        """Whether nobody else has it open. Then nobody can open it meanwhile."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_alone = False
        else:
            is_alone = True
        try:
            yield is_alone
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def _is_readable(self, object_id: str) -> bool:
        with contextlib.suppress(Unreadable):
            return self.get(object_id) is not None
        return False

    def _connect(self) -> sqlite3.Connection:
        """With no write-ahead log, so that it can be read on a full disk."""
        db = sqlite3.connect(self.root / "objects.db", timeout=60)
        if db.execute("pragma user_version").fetchone() == (0,):
            db.executescript(_TABLES)
        db.execute("pragma synchronous = normal")
        return db

    def _empty(self) -> None:
        for path in self.root.glob("objects.db*"):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.root / "pieces", ignore_errors=True)

    def _path(self, object_id: str) -> Path:
        return self.root / "pieces" / object_id


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        os.unlink(partial)
        raise

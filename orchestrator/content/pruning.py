"""Removes from a store what no snapshot needs any more."""

import contextlib
import errno
import json
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterator

from orchestrator.content.snapshot import Snapshot
from orchestrator.content.store import Store, Unreadable

_LEAST_GAIN = 16 << 20
_AWAITED_SECONDS = 24 * 3600


def prune(store: Store, in_use: Collection[str]) -> None:
    """A ref that was never in use is kept for a day: it may be that of an `up` which is still under way."""
    db, names = store.db, json.dumps(list(in_use))
    named = "name in (select value from json_each(?))"
    with db:
        db.execute(f"update refs set is_used = 1 where {named} and not is_used", (names,))
        stale = time.time() - _AWAITED_SECONDS
        dropped = db.execute(f"delete from refs where not {named} and (is_used or at < ?)", (names, stale))
        if dropped.rowcount:
            db.execute("delete from scans where ref not in (select name from refs)")
    sizes = dict(db.execute("select name, bytes from sizes"))
    size = _size(store)
    if size > sizes["kept"]:  # The most since the last sweep.
        with db:
            db.execute("replace into sizes values ('kept', ?)", (size,))
    is_due = dropped.rowcount or max(sizes["added"], sizes["kept"] - size) > max(_LEAST_GAIN, size // 4)
    mark = store.root / "unfinished"
    if is_due and not (mark.exists() and mark.stat().st_mtime > stale):
        _sweep(store)


@contextlib.contextmanager
def filling(store: Store) -> Iterator[None]:
    """What has filled the disk is taken back. What was cut short otherwise stays, for the next try."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if not isinstance(error, OSError) or error.errno in (errno.ENOSPC, errno.EDQUOT):
            with contextlib.suppress(OSError, sqlite3.OperationalError):
                _sweep(store)
        raise


def note_unfinished(store: Store, is_unfinished: bool) -> None:
    mark = store.root / "unfinished"
    mark.touch() if is_unfinished else mark.unlink(missing_ok=True)


def _snapshots(store: Store) -> Iterator[Snapshot]:
    for (root,) in store.db.execute("select distinct root from refs").fetchall():
        with contextlib.suppress(Unreadable):
            yield Snapshot.load(store, root)


def _size(store: Store) -> int:
    return sum(snapshot.top.size for snapshot in _snapshots(store))


def _sweep(store: Store) -> None:
    with store.alone() as is_alone:
        if not is_alone:
            return
        needed: set[str] = set()
        for snapshot in _snapshots(store):
            with contextlib.suppress(Unreadable):  # It will be sent again.
                needed.update(snapshot.objects())
        shutil.rmtree(store.root / "batches", ignore_errors=True)
        store.keep_only(needed)
        with store.db:
            store.db.executemany("replace into sizes values (?, ?)", [("kept", _size(store)), ("added", 0)])

"""Removes from a store what no snapshot needs any more."""

import contextlib
import json
import shutil
import time
from collections.abc import Collection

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
    if dropped.rowcount or sizes["added"] > max(_LEAST_GAIN, sizes["kept"] // 4):
        with store.alone() as is_alone:
            if is_alone:
                _sweep(store)


def _sweep(store: Store) -> None:
    needed: set[str] = set()
    size = 0
    for (root,) in store.db.execute("select distinct root from refs").fetchall():
        with contextlib.suppress(Unreadable):  # It will be sent again.
            snapshot = Snapshot.load(store, root)
            needed.update(snapshot.objects())
            size += snapshot.top.size
    store.remove(each for each in store.ids() if each not in needed)
    for path in store.root.glob("pieces/*"):  # Those of a process that was killed have no row.
        if path.name not in needed:
            path.unlink()
    shutil.rmtree(store.root / "batches", ignore_errors=True)
    with store.db:
        store.db.executemany("replace into sizes values (?, ?)", [("kept", size), ("added", 0)])
    store.db.executescript("pragma incremental_vacuum")

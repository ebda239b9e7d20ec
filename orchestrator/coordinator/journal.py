"""What the coordinator remembers across restarts. All of it can be lost without losing a machine."""

import contextlib
import json
import logging
import sqlite3
import time
from collections.abc import Callable
from dataclasses import asdict, fields
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.config.frozen import freeze
from orchestrator.model.control import Event
from orchestrator.model.deployment import NewerFormat
from orchestrator.model.history import Entry
from orchestrator.model.machines import Intent, LaunchRequest
from orchestrator.model.masking import masked

FORMAT = 1
_EVENTS_KEPT = 20_000
_CACHE_KIB = 256  # Old events are never read again, and would fill SQLite's usual 2 MB.
_TABLES = f"""
    create table if not exists intents (token text primary key, request text not null, at real not null);
    create table if not exists events (
        seq integer primary key autoincrement, at real not null, node text, state text, text text not null);
    create table if not exists host_keys (node text primary key, key text not null);
    create table if not exists lessons (kind text, key text, value text not null, primary key (kind, key));
    pragma user_version = {FORMAT};
"""

log = logging.getLogger(__name__)


Unwritable = sqlite3.OperationalError
Value = TypeVar("Value")


def _fields_of(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


_as_json = json.JSONEncoder(default=_fields_of).encode  # With asdict, it would first copy all of the value.


class Journal:
    def __init__(self, path: Path | None) -> None:
        """None keeps it in memory."""
        self._path = path
        self._trouble: sqlite3.OperationalError | None = None
        self.lessons_learnt = 0  # It grows with every change to a Remembered.
        self.listeners: list[Callable[[Event], None]] = []
        self.history_listeners: list[Callable[[Entry], None]] = []
        try:
            self._db = _open(path)
        except sqlite3.OperationalError as error:  # A full disk must not stop repairs and releases.
            log.error("the journal cannot be opened (%s), so nothing is launched until it can", error)
            self._db, self._trouble = _open(None), error
        except sqlite3.DatabaseError as error:
            assert path is not None
            aside = path.rename(path.with_suffix(f".damaged-{time.time():.0f}"))
            log.warning("the journal is damaged (%s); kept as %s, and starting a new one", error, aside.name)
            self._db = _open(path)

    def can_move_to_disk(self) -> bool:
        """It is in memory for want of a disk, and that is back."""
        if self._trouble:
            with contextlib.suppress(Unwritable), contextlib.closing(_open(self._path)):
                return True
        return False

    def begin_launch(self, request: LaunchRequest, now: float) -> None:
        """On disk before the call is made, so that a restart asks again under the same token."""
        self._surely("insert into intents values (?, ?, ?)", request.token, json.dumps(asdict(request)), now)

    def withdraw_launch(self, intent: Intent) -> None:
        stored = asdict(intent.request) | {"withdrawn_at": intent.withdrawn_at}
        self._try("update intents set request = ? where token = ?", json.dumps(stored), intent.request.token)

    def end_launch(self, token: str) -> None:
        self._try("delete from intents where token = ?", token)

    def launches(self) -> list[Intent]:
        rows = self._db.execute("select request, at from intents order by rowid")
        found = [(stored := json.loads(text), at, stored.pop("withdrawn_at", None)) for text, at in rows]
        return [Intent(LaunchRequest(**freeze(stored)), at, withdrawn) for stored, at, withdrawn in found]

    def record(self, now: float, text: str, node: str | None = None, state: str | None = None) -> None:
        text = masked(text)
        log.info("%s", ": ".join(filter(None, (node, state, text))))
        seq = self._try("insert into events values (null, ?, ?, ?, ?)", now, node, state, text)
        for listener in self.listeners:
            listener(Event(seq or 0, now, node, state, text))
        if seq and seq % 1000 == 0:
            self._try("delete from events where seq <= ?", seq - _EVENTS_KEPT)

    def remember(self, entry: Entry) -> None:
        """For `history`."""
        for listener in self.history_listeners:
            listener(entry)

    def events(self, after: int | None, most: int) -> list[Event]:
        """The first ones after a number, or with None the latest ones."""
        if after is None:
            rows = self._db.execute("select * from events order by seq desc limit ?", (most,)).fetchall()
            rows.reverse()
        else:
            rows = self._db.execute("select * from events where seq > ? limit ?", (after, most)).fetchall()
        return [Event(*row) for row in rows]

    def last_event(self) -> int:
        return max((event.seq for event in self.events(None, 1)), default=0)

    def host_key(self, node: str) -> str | None:
        row = self._db.execute("select key from host_keys where node = ?", (node,)).fetchone()
        return row[0] if row else None

    def pin_host_key(self, node: str, key: str | None) -> None:
        if key:
            self._try("insert or replace into host_keys values (?, ?)", node, key)
        else:
            self._try("delete from host_keys where node = ?", node)

    def close(self) -> None:
        self._db.close()

    def _surely(self, statement: str, *values: object) -> None:
        if self._trouble:
            raise self._trouble
        self._db.execute("pragma synchronous = full")
        self._db.execute(statement, values)
        self._db.execute("pragma synchronous = normal")

    def _try(self, statement: str, *values: object) -> int | None:
        """A full disk must not stop repairs and releases."""
        try:
            return self._db.execute(statement, values).lastrowid
        except sqlite3.OperationalError as error:
            log.error("the journal cannot be written: %s", error)
            return None


class Remembered(dict[str, Value]):
    """One kind of lesson, by key. `form` makes a value from its stored fields."""

    def __init__(self, journal: Journal, kind: str, form: Callable[..., Value] | None = None) -> None:
        self._journal, self._kind = journal, kind
        for key, text in journal._db.execute("select key, value from lessons where kind = ?", (kind,)):
            self[key] = form(**json.loads(text)) if form else json.loads(text)

    def put(self, key: str, value: Value | None, surely: bool = False) -> None:
        """None forgets. With `surely` it raises Unwritable, for a lesson that somebody relies on."""
        write, kind = self._journal._surely if surely else self._journal._try, self._kind
        if value is None and key in self:
            write("delete from lessons where kind = ? and key = ?", kind, key)
            del self[key]
            self._journal.lessons_learnt += 1
        elif value is not None and value != self.get(key):
            text = _as_json(value)
            write("insert or replace into lessons values (?, ?, ?)", kind, key, text)
            self[key] = value
            self._journal.lessons_learnt += 1


def event_log(path: Path, largest: int = 10 * 2**20) -> Callable[[Event], None]:
    """A listener that writes events as JSON lines, for log shippers."""
    write = _line_writer(path, largest, backups=3)
    return lambda event: write(json.dumps(vars(event)))


def history_log(path: Path, largest: int = 10 * 2**20) -> Callable[[Entry], None]:
    write = _line_writer(path, largest, backups=1)
    return lambda entry: write(entry.line())


def _line_writer(path: Path, largest: int, backups: int) -> Callable[[str], None]:
    handler = RotatingFileHandler(path, maxBytes=largest, backupCount=backups, encoding="utf-8", delay=True)
    return lambda line: handler.emit(logging.makeLogRecord({"msg": line}))


def _open(path: Path | None) -> sqlite3.Connection:
    if path and not path.exists():
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
    db = sqlite3.connect(path or ":memory:", isolation_level=None)
    try:
        (found,) = db.execute("pragma user_version").fetchone()
        if found > FORMAT:
            raise NewerFormat(f"{path} has format {found}, which needs a newer rayfleet")
        if db.execute("pragma quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("its pages do not add up")
        db.execute(f"pragma cache_size = -{_CACHE_KIB}")
        db.executescript(f"pragma journal_mode = wal; pragma synchronous = normal; {_TABLES}")
    except BaseException:
        db.close()
        raise
    return db

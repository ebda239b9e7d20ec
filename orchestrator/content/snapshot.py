"""A folder as it was at one time. Each directory is an object, so equal parts compare in one step."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from orchestrator.content.store import Packed, Store

ROOT = "."  # Every other name starts with "./", so no program takes one for an option.


class Entry(NamedTuple):
    kind: str  # f, d or l. Empty for a root that only holds the others, and has no mode or time.
    mode: int
    modified: int
    size: int  # Of a directory: of all files below it.
    id: str  # Of a link: its target.
    pieces: str = ""  # The id of their list, if it is large.
    files: int = 1
    digest: str = ""  # Of a mounted file, as format 1 of the deployment hashes it.


class Piece(NamedTuple):
    id: str
    offset: int
    size: int


class Origin(NamedTuple):
    """Tells the very folder that a snapshot was taken from, should a node have that as its destination."""

    machine: str
    inode: int
    path: str


Changes = dict[str, tuple[Entry | None, Entry | None]]  # Before and after, with parents first.


class SourceChanged(Exception):
    """A file that was not copied into the store is no longer as it was hashed."""


@dataclass(frozen=True)
class Snapshot:
    store: Store
    id: str
    top: Entry
    only: str | None  # The name of its one entry, if it is not of a folder's contents.
    origin: Origin | None
    source: str | None  # Where its files are read from, if they were not copied into the store.
    _listings: dict[str, dict[str, Entry]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def load(cls, store: Store, root: str) -> "Snapshot":
        top, only, origin, source = json.loads(store.get(root))
        return cls(store, root, Entry(*top), only, origin and Origin(*origin), source)

    @classmethod
    def save(
        cls, store: Store, top: Entry, only: str | None, origin: Origin | None, source: str | None
    ) -> "Snapshot":
        return cls.load(
            store, store.put(json.dumps([top, only, origin, source]).encode(), is_likely_there=True)
        )

    def called(self, name: str | None) -> "Snapshot":
        """With another name for its one entry."""
        if not (name and self.only):
            return self
        listing = dict.fromkeys([name], entry) if (entry := self.at(f"./{self.only}")) else {}
        return replace(self, only=name, _listings={self.top.id: listing})

    def children(self, entry: Entry | None) -> dict[str, Entry]:
        if entry is None or entry.kind not in ("d", ""):
            return {}
        if entry.id not in self._listings:
            self._listings[entry.id] = read_listing(self.store, entry)
        return self._listings[entry.id]

    def at(self, name: str) -> Entry | None:
        entry: Entry | None = self.top
        for part in name.split("/")[1:]:
            entry = self.children(entry).get(part)
        return entry

    def walk(self, name: str = ROOT) -> Iterator[tuple[str, Entry]]:
        """That entry and all below it, in the order of their names."""
        waiting = [(name, entry)] if (entry := self.at(name)) else []
        while waiting:
            name, entry = waiting.pop()
            yield name, entry
            waiting += [(f"{name}/{child}", each) for child, each in reversed(self.children(entry).items())]

    def changes_since(self, old: "Snapshot | None") -> Changes:
        changes: Changes = {}
        waiting: list[tuple[str, Entry | None, Entry | None]] = [(ROOT, old.top if old else None, self.top)]
        while waiting:
            name, before, after = waiting.pop()
            if before == after:
                continue
            changes[name] = before, after
            if not (before and after and before.id == after.id):
                had, has = old.children(before) if old else {}, self.children(after)
                waiting += [(f"{name}/{child}", had.get(child), has.get(child)) for child in had | has]
        return changes

    def objects(self, old: "Snapshot | None" = None) -> Iterator[str]:
        """All that it needs of the store, but for what `old` is known to need as well."""
        yield self.id
        for _, entry in self.changes_since(old).values():
            if entry and entry.pieces:
                yield entry.pieces
            if entry and entry.kind != "l":
                yield from (piece.id for piece in pieces_of(self.store, entry))

    def read(self, name: str, piece: Piece) -> bytes:
        if self.source is None:
            return self.store.get(piece.id)
        below = name.split("/")[2 if self.only else 1 :]
        try:
            with open(os.path.join(self.source, *below), "rb", buffering=0) as file:
                data = os.pread(file.fileno(), piece.size, piece.offset)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise SourceChanged(name) from None
        if len(data) != piece.size:
            raise SourceChanged(name)
        return data

    def packed(self, name: str, piece: Piece) -> Packed:
        return self.store.packed(piece.id) if self.source is None else Packed.of(self.read(name, piece))


def pieces_of(store: Store, entry: Entry) -> list[Piece]:
    if not entry.pieces:
        return [Piece(entry.id, 0, entry.size)]
    found, offset = [], 0
    for piece_id, size in json.loads(store.get(entry.pieces)):
        found.append(Piece(piece_id, offset, size))
        offset += size
    return found


def read_listing(store: Store, entry: Entry) -> dict[str, Entry]:
    text = b"".join(store.get(piece.id) for piece in pieces_of(store, entry))
    return {name: Entry(*fields) for name, fields in json.loads(text).items()}


def count_changes(changes: Changes) -> int:
    """Of files and links, in more than their time."""

    def without_time(entry: Entry | None) -> object:
        return (entry.kind, entry.mode, entry.id) if entry and entry.kind in ("f", "l") else None

    return sum(without_time(before) != without_time(after) for before, after in changes.values())


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def shown(name: str) -> str:
    """A name need not be text, and may hold a line's end."""
    text = os.fsencode(name.removeprefix("./")).decode(errors="backslashreplace")
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)

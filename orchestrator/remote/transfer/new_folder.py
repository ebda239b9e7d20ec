"""A small delivery to a place where nothing is yet. It needs no questions, and so takes one call."""

import contextlib
import itertools
import os
import posixpath
from dataclasses import dataclass

from orchestrator.content.snapshot import ROOT, Entry, Snapshot
from orchestrator.model.text import digest
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session
from orchestrator.remote.shell import ConnectionLost
from orchestrator.remote.transfer.folder import Target
from orchestrator.remote.transfer.looking import ESCAPED
from orchestrator.remote.transfer.tars import is_gzip, shared_tar, staged_mode

_MOST_BYTES = 4 << 20  # More is worth resuming, or fetching from another node.
_MOST_ENTRIES = 1000  # Their names are arguments.


def place_of(target: Target, file_name: str | None) -> str:
    """The folder or the file that the delivery makes."""
    is_into = file_name and target.path.endswith("/")
    return f"{target.path}{file_name}" if is_into else target.path.rstrip("/") or "/"


@dataclass(frozen=True)
class NewFolder:
    snapshot: Snapshot
    target: Target
    entries: dict[str, Entry]
    root: str  # Empty for a lone file, whose folder is not ours.

    @classmethod
    def of(cls, snapshot: Snapshot, target: Target) -> "NewFolder | None":
        """None where it takes a full delivery."""
        name = posixpath.basename(place_of(target, snapshot.only))
        if snapshot.source or snapshot.top.size > _MOST_BYTES or name in (".", ".."):
            return None
        snapshot = snapshot.called(name)
        entries = dict(itertools.islice(snapshot.walk(), _MOST_ENTRIES + 1))
        if snapshot.only:
            del entries[ROOT]
        kinds = {entry.kind for entry in entries.values()}
        is_usual = kinds == {"f"} if snapshot.only else "f" in kinds and snapshot.top.kind == "d"
        is_usual = is_usual and all(map(_is_plain, entries, entries.values()))
        fits = is_usual and len(entries) <= _MOST_ENTRIES
        return cls(snapshot, target, entries, "" if snapshot.only else ROOT) if fits else None

    @property
    def names(self) -> list[str]:
        return sorted(self.entries.keys() - {ROOT}, key=os.fsencode)

    def send(self, session: Session) -> bool:
        """False if anything goes wrong. A full delivery then clears up, and finds out why."""
        snapshot = self.snapshot
        sums = "\n".join(f"{entry.id}  {name}" for name, entry in self.entries.items() if entry.kind == "f")
        about = place_of(self.target, snapshot.only), self.target.key, snapshot.id, digest(snapshot.only)
        with contextlib.suppress(OSError, CallFailed), shared_tar(snapshot, self.entries).open("rb") as tar:
            words = *about, self.root, "-z" * is_gzip(tar.read(1)), sums, *self.names
            try:
                list(session.caller().follow("unpack_new", *words, data=tar))
                return True
            except ConnectionLost:
                session.line.hang_up()
        return False


def _is_plain(name: str, entry: Entry) -> bool:
    has_its_mode = entry.kind == "l" or staged_mode(entry) == entry.mode <= 0o777
    return has_its_mode and ESCAPED.isdisjoint(name)

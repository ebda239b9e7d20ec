"""A folder on a node that is held for one delivery, and what the node has on record about it."""

import contextlib
import gzip
import json
import os
import posixpath
import shlex
from collections.abc import Collection
from dataclasses import dataclass

from orchestrator.content.snapshot import ROOT, Snapshot, parent_of
from orchestrator.content.store import Unreadable
from orchestrator.model.text import digest, stored_json
from orchestrator.remote.host_facts import LOCAL_DISK
from orchestrator.remote.transfer.exchange import Exchange, data_in, list_in, zipped_list
from orchestrator.remote.transfer.looking import Found, found_in, locate, look

# What setup has changed: for each name, the id that the snapshot then had, and whether the entry was there.
# Under the empty name, that it has added or removed something.
Kept = dict[str, tuple[str, bool]]


@dataclass(frozen=True)
class Target:
    path: str
    key: str = ""  # Names the node's index of it. Without one, nothing is kept on record.
    in_place: bool = False  # It is one file, which is mounted in a container.


def untouched(target: Target, snapshot: Snapshot) -> str:
    """Shell text that succeeds only if the node has had that snapshot there, and nothing has touched it."""
    return shlex.join(["is_untouched", target.key, snapshot.id])


class Folder:
    def __init__(self, exchange: Exchange, target: Target, snapshot: Snapshot) -> None:
        self.exchange, self.target = exchange, target
        path, self.snapshot = self._place_for(snapshot)
        self._key = key = target.key or digest(path)
        request = shlex.join(["open_folder", path, key])
        if target.key:
            request += f" && read_index {digest(self.snapshot.only)}"
        replies = exchange.ask(request)
        fields = {reply[0]: reply[1:] for reply in replies}
        was, owner, home, self._machine, self._disk, tar = fields["folder"]
        self.has_gnu_tar = tar == "gnu"
        self.was_missing, self.owner, self.is_home = was == "missing", int(owner), bool(home)
        self.path, self.stage = os.fsdecode(data_in(replies, "path")), ""
        self.root = found_in(replies, "root")[ROOT]
        self.last_id, is_indexed = fields.get("had", ("", ""))  # Of the snapshot that it last got whole.
        self.known = self._load(self.last_id) if is_indexed else None
        self.changed: list[Found] = []  # Records from the index that no longer hold, and their successors.
        self.others: list[str] = []  # What we brought that is not in the index.
        self.has_brought_all = False  # Of what is in the index.
        self.kept: Kept = {}
        self.delivered_at = 0.0

    def way_to_source(self) -> str | None:
        """If the snapshot was taken in here, as when the launching machine is the head or shares its disk."""
        origin, only = self.snapshot.origin, self.snapshot.only
        if origin is None or not (origin.machine == self._machine or self._disk != LOCAL_DISK):
            return None
        way = posixpath.relpath(origin.path, self.path)
        if way.split("/")[0] == "..":
            return None
        name = ROOT if way == ROOT else f"./{way}"
        witness = (parent_of(name) if only else name) or ROOT
        found = self.root if witness == ROOT else look(self.exchange, [witness]).get(witness)
        return name if found and found.inode == origin.inode else None

    def open_stage(self, parent: str) -> str:
        """Gives the request that makes it."""
        self.stage = f"{parent}/.rayfleet-{self._key}"
        return f"open_stage {shlex.quote(self.stage)}"

    def survey(self) -> None:
        if not self.target.key:
            return
        replies = self.exchange.ask("survey" if self.known else 'rm -f "$state".{of,names,records} && survey')
        self.changed = list(map(Found.of, list_in(replies, "changed")))
        self.others, self.has_brought_all = list_in(replies, "others"), ["brought-all"] in replies
        self.kept = {name: (was[0], was[1]) for name, was in stored_json(data_in(replies, "kept")).items()}
        self.delivered_at = next((float(each.split(" ")[4]) for each in list_in(replies, "since")), 0.0)

    def brought_among(self, names: Collection[str]) -> set[str]:
        asks = names and self.target.key
        return set(list_in(self.exchange.about(names, "among_brought"), "brought")) if asks else set()

    def note_brought(self, gone: Collection[str], new: Collection[str]) -> None:
        if self.target.key and (gone or new):
            self._edit('"$brought"', gone, new)

    def note_kept(self, kept: Kept) -> None:
        if self.target.key and kept != self.kept:
            data = gzip.compress(json.dumps(kept).encode(), 1)
            self.exchange.tell(f"keep_list {len(data)}", data)

    def note_index(self, names: tuple[list[str], list[str]], records: tuple[set[str], set[str]]) -> None:
        """Each pair is what goes, and what comes. An index that is half written is none."""
        is_current = self.known is not None and self.known.id == self.snapshot.id
        if not self.target.key or (is_current and records[0] == records[1]):
            return
        self.exchange.tell('rm -f "$state.of"')
        if any(names) or self.known is None:
            self._edit('"$state.names"', *names)
        self._edit('"$state.records"', *records)
        self.exchange.tell(f'write_line "$state.of" "{self.snapshot.id} $index_of"')

    def seal(self, snapshot_id: str) -> None:
        """For `untouched`."""
        if self.target.key:
            is_root_ours = bool(self.snapshot.top.kind) and not self.is_home
            self.exchange.tell(shlex.join(["seal_folder", snapshot_id, ROOT * is_root_ours]))

    def _edit(self, file: str, gone: Collection[str], new: Collection[str]) -> None:
        lists = zipped_list(gone), zipped_list(new)
        self.exchange.tell(f"edit_list {file} {len(lists[0])} {len(lists[1])}", *lists)

    def _place_for(self, snapshot: Snapshot) -> tuple[str, Snapshot]:
        """As with rsync, a lone file goes into a directory, and otherwise takes the target's name."""
        path, entries = (
            self.target.path,
            list(snapshot.children(snapshot.top).values()) if snapshot.only else [],
        )
        if not entries or path.endswith("/") or snapshot.children(entries[0]):
            return path, snapshot
        ((kind, path),) = locate(self.exchange, path)
        if kind == "directory" and self.target.in_place:  # It is ours: the mount was a directory once.
            self.exchange.tell(f"remove_all {shlex.quote(path)}")
        elif kind == "directory" or path.endswith(("/.", "/..")):
            return path, snapshot
        return posixpath.dirname(path), snapshot.called(posixpath.basename(path))

    def _load(self, root: str) -> Snapshot | None:
        if root == self.snapshot.id:
            return self.snapshot
        with contextlib.suppress(Unreadable, ValueError):  # It is long gone, or came from another machine.
            return Snapshot.load(self.snapshot.store, root).called(self.snapshot.only)
        return None

"""Gets entries into a folder's stage, from what the node has and from here, and checks them there."""

import contextlib
import itertools
import shlex
import tarfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from orchestrator.content.meter import Meter
from orchestrator.content.snapshot import Entry, Piece, SourceChanged, parent_of, pieces_of, shown
from orchestrator.content.store import Packed, Unreadable
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.transfer.exchange import in_lines
from orchestrator.remote.transfer.folder import Folder
from orchestrator.remote.transfer.looking import find_pieces, has_pieces, hashes, look, look_below
from orchestrator.remote.transfer.plan import Plan
from orchestrator.remote.transfer.tars import drop_shared_tars, is_gzip, shared_tar, staged_mode, tar_of

_BATCH_BYTES = 4 << 20
_PATCH_SHARE = 10
_SHARED_FROM = 200  # A batch of so many entries is kept, for the other nodes that lack the same.


class Range(NamedTuple):
    name: str
    offset: int
    size: int


class Stage:
    def __init__(self, folder: Folder, plan: Plan, meter: Meter) -> None:
        self._folder, self._plan, self._meter = folder, plan, meter
        self._exchange, self._snapshot = folder.exchange, folder.snapshot
        self._pieces = {
            name: pieces_of(self._snapshot.store, e)
            for name, e in plan.write.items()
            if e.pieces and e.kind == "f"
        }
        self._there = self._pieces_there() if self._pieces else {}
        self._lacking = dict(plan.write)

    def wanted_whole(self) -> dict[str, Entry]:
        """The files of which the node has less than half."""
        files = ((name, entry) for name, entry in self._lacking.items() if entry.kind == "f")
        return {name: entry for name, entry in files if 2 * self._bytes_lacking(name, entry) >= entry.size}

    def accept(self, offered: Mapping[str, Entry]) -> int:
        """Keeps only what is right of all that another has put there, and gives the number of files."""
        stage, parents = self._folder.stage, set()
        for name in offered:
            while (name := parent_of(name)) and name not in parents:
                parents.add(name)
        there = {f".{name[len(stage) :]}": found for name, found in look_below(self._exchange, stage).items()}
        alike = [
            name
            for name, entry in offered.items()
            if (found := there.get(name))
            and (found.kind, found.mode, found.size, found.modified)
            == ("f", staged_mode(entry), entry.size, entry.modified)
        ]
        right = set(alike) - set(self._wrong_among(alike))
        wrong = [
            f for name, f in there.items() if name not in right and not (name in parents and f.kind == "d")
        ]
        list(self._exchange.run(in_lines("rm -rf", (shlex.quote(each.name) for each in wrong))))
        for name in right:
            del self._lacking[name]
        return len(right)

    def fill(self) -> None:
        lacking = self._lacking
        files = [name for name, entry in lacking.items() if entry.kind == "f"]
        size = sum(self._bytes_lacking(name, lacking[name]) for name in files)
        self._meter.expect(sum(entry.kind != "d" for entry in lacking.values()), size)
        for name in (each for each in lacking if each in self._pieces):
            self._send_large(name)
        small = [name for name, entry in lacking.items() if name not in self._pieces and entry.kind != "d"]
        # Directories come last, so that they keep their times.
        for batch in self._batches(
            [*small, *reversed([name for name in lacking if lacking[name].kind == "d"])]
        ):
            packed = self._tar_for(batch)
            self._exchange.tell(f"{_taking(packed.is_zipped, len(packed.data))} | untar", packed.data)
            sent = [lacking[name] for name in batch if lacking[name].kind != "d"]
            self._meter.add(len(sent), sum(entry.size for entry in sent))
        for name in self._wrong_among([each for each in files if not self._is_patched_right(each)]):
            self._blame(name)

    def _is_patched_right(self, name: str) -> bool:
        """Only a few new pieces are read back, if the rest came from files that are still as they were."""
        pieces, staged = self._pieces.get(name, []), self._folder.stage + name[1:]
        new = [piece for piece in pieces if piece.id not in self._there]
        if len(new) * _PATCH_SHARE >= len(pieces):
            return False
        sources = {self._there[piece.id].name for piece in pieces if piece.id in self._there}
        now = look(self._exchange, {staged, *sources})
        if staged not in now or now[staged].size != self._plan.write[name].size:
            return False
        is_as_before = all(now.get(each) == self._plan.found[each] for each in sources)
        return is_as_before and has_pieces(self._exchange, staged, new)

    def _bytes_lacking(self, name: str, entry: Entry) -> int:
        pieces = self._pieces.get(name)
        return sum(piece.size for piece in pieces if piece.id not in self._there) if pieces else entry.size

    def _pieces_there(self) -> dict[str, Range]:
        """In any large file that is about to change or go, so that a renamed one does not travel either."""
        plan = self._plan
        there: dict[str, Range] = {}
        for name, (before, _) in plan.changes.items():
            if before and before.kind == "f" and before.pieces and plan.ids.get(name) == before.id:
                with contextlib.suppress(Unreadable):
                    there |= {
                        p.id: Range(name, p.offset, p.size) for p in pieces_of(self._snapshot.store, before)
                    }
        known = {each.name for each in there.values()}
        for name, pieces in self._pieces.items():
            if name not in known and (found := plan.found.get(name)) and found.kind == "f":
                places = find_pieces(self._exchange, found, pieces)
                there |= {piece.id: Range(name, offset, piece.size) for piece, offset in places.items()}
        return there

    def _send_large(self, name: str) -> None:
        entry, path = self._plan.write[name], shlex.quote(f"{self._folder.stage}/{name}")
        self._exchange.tell(f"mkdir -p {shlex.quote(f'{self._folder.stage}/{parent_of(name)}')} && : >{path}")
        for is_there, run in itertools.groupby(self._pieces[name], lambda piece: piece.id in self._there):
            if is_there:
                for each in _joined(self._there[piece.id] for piece in run):
                    self._exchange.tell(f"range {shlex.join(map(str, each))} >>{path}")
                continue
            for is_zipped, parts in self._packed_runs(name, run):
                self._exchange.tell(f"{_taking(is_zipped, sum(map(len, parts)))} >>{path}", *parts)
        self._exchange.tell(f"chmod {staged_mode(entry):05o} {path} && touch -d @{entry.modified} {path}")
        self._meter.add(files=1)

    def _packed_runs(self, name: str, pieces: Iterable[Piece]) -> Iterator[tuple[bool, list[bytes]]]:
        parts: list[bytes] = []
        is_zipped = False
        for piece in pieces:
            packed = self._snapshot.packed(name, piece)
            if parts and (packed.is_zipped != is_zipped or sum(map(len, parts)) > _BATCH_BYTES):
                yield is_zipped, parts
                parts = []
            is_zipped = packed.is_zipped
            parts.append(packed.data)
            self._meter.add(size=piece.size)
        yield is_zipped, parts

    def _batches(self, names: list[str]) -> Iterator[list[str]]:
        batch, size = [], 0
        for name in names:
            batch.append(name)
            entry = self._lacking[name]
            # Directories stay in one batch: tar would give a parent that came earlier a new time.
            if entry.kind != "d" and (size := size + entry.size + tarfile.BLOCKSIZE) > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _tar_for(self, names: list[str]) -> Packed:
        entries = {name: self._lacking[name] for name in names}
        if len(names) >= _SHARED_FROM and not self._snapshot.source:
            with contextlib.suppress(OSError):  # A full disk here holds up no node.
                data = shared_tar(self._snapshot, entries).read_bytes()
                return Packed(is_gzip(data), data)
        return Packed.of(tar_of(self._snapshot, entries))

    def _wrong_among(self, names: Collection[str]) -> list[str]:
        write, stage = self._plan.write, self._folder.stage
        found = hashes(self._exchange, {stage + name[1:]: write[name].size for name in names})
        return [name for name in names if found.get(stage + name[1:]) != write[name].id]

    def _blame(self, name: str) -> None:
        """Finds out whose fault it is that a file came out wrong."""
        if self._snapshot.source:
            raise SourceChanged(name)
        pieces = pieces_of(self._snapshot.store, self._plan.write[name])
        for piece in pieces:
            self._snapshot.store.get(piece.id)
        drop_shared_tars(self._snapshot)
        self._exchange.ask('rm -f "$state.of"')
        raise CallFailed(f"{shown(name)} is not as it was sent: it changed meanwhile, or the disk is faulty")


def _taking(is_zipped: bool, size: int) -> str:
    return f"{'unzipped' if is_zipped else 'take'} {size}"


def _joined(ranges: Iterable[Range]) -> list[Range]:
    joined: list[Range] = []
    for each in ranges:
        if joined and (last := joined[-1]).name == each.name and last.offset + last.size == each.offset:
            joined[-1] = last._replace(size=last.size + each.size)
        else:
            joined.append(each)
    return joined

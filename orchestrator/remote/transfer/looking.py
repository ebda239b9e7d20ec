"""Questions about the entries of the folder that an exchange has entered."""

import os
import shlex
import stat
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from orchestrator.content.snapshot import Piece
from orchestrator.remote.calls import Reply, decode
from orchestrator.remote.transfer.exchange import Exchange, data_in, list_in

_KINDS = {stat.S_IFREG: "f", stat.S_IFDIR: "d", stat.S_IFLNK: "l"}
_OWN_PROCESS_BYTES = 4 << 20
ESCAPED = frozenset("\n\r\\")  # In names, by some builds of sha256sum and not by others.


class Found(NamedTuple):
    """An entry, as a record of `stat` shows it."""

    record: str
    name: str
    kind: str  # As in a snapshot, or "?".
    mode: int
    owner: int
    size: int
    inode: int
    modified: int
    changed: str  # Its ctime, in seconds with nine decimals.
    is_untouched: bool  # We give what we write a time in whole seconds, which no later write has.

    @classmethod
    def of(cls, record: str) -> "Found":
        bits, owner, size, inode, modified, changed, name = record.split(" ", 6)
        mode = int(bits, 16)
        kind = _KINDS.get(stat.S_IFMT(mode), "?")
        seconds, _, fraction = modified.partition(".")
        numbers = mode & 0o7777, int(owner), int(size), int(inode), int(seconds)
        return cls(record, name, kind, *numbers, changed, not fraction.strip("0"))


class Located(NamedTuple):
    kind: str  # directory, also through a link; other; or missing.
    path: str  # Absolute.


def locate(exchange: Exchange, path: str, as_typed: bool = False) -> list[Located]:
    """A path as a person typed it may have wildcards, and start with another user's `~`."""
    replies = exchange.ask(shlex.join(["locate" if as_typed else "describe", path]))
    return [Located(*os.fsdecode(decode(reply[1])).split(" ", 1)) for reply in replies]


def found_in(replies: Iterable[Reply], kind: str = "records") -> dict[str, Found]:
    return {found.name: found for found in map(Found.of, list_in(replies, kind))}


def look(exchange: Exchange, names: Collection[str]) -> dict[str, Found]:
    return found_in(exchange.about(names, "records | reply_data records")) if names else {}


def look_below(exchange: Exchange, name: str) -> dict[str, Found]:
    return found_in(exchange.ask(f"list_below {shlex.quote(name)}"))


def contents(exchange: Exchange, entries: Collection[Found]) -> dict[str, str]:
    """Their ids, as in a snapshot. One that cannot be read has none."""
    links = [each.name for each in entries if each.kind == "l"]
    targets = list_in(exchange.about(links, "link_targets"), "links") if links else []
    sizes = {each.name: each.size for each in entries if each.kind == "f"}
    return dict(zip(targets[::2], targets[1::2], strict=True)) | hashes(exchange, sizes)


def hashes(exchange: Exchange, sizes: Mapping[str, int]) -> dict[str, str]:
    alone = [
        name for name, size in sizes.items() if size >= _OWN_PROCESS_BYTES or not ESCAPED.isdisjoint(name)
    ]
    found = dict(zip(alone, _hashes_of(exchange, "hash_large", map(shlex.quote, alone)), strict=True))
    small = sizes.keys() - found.keys()
    printed = data_in(exchange.about(small, "hash_files"), "hashes") if small else b""
    return found | {line[66:]: line[:64] for line in os.fsdecode(printed).split("\n")[:-1]}


def find_pieces(exchange: Exchange, theirs: Found, ours: Sequence[Piece]) -> dict[Piece, int]:
    """Where their file has each piece of ours: as far from its start, or else as far from its end."""
    found: dict[Piece, int] = {}
    for shift in dict.fromkeys((0, theirs.size - sum(piece.size for piece in ours))):
        tried = [
            each for each in ours if each not in found and 0 <= each.offset + shift <= theirs.size - each.size
        ]
        ranges = (f"{shlex.quote(theirs.name)} {piece.offset + shift} {piece.size}" for piece in tried)
        ids = _hashes_of(exchange, "hash_range", ranges)
        found |= {
            piece: piece.offset + shift for piece, got in zip(tried, ids, strict=True) if got == piece.id
        }
    return found


def has_pieces(exchange: Exchange, name: str, pieces: Sequence[Piece]) -> bool:
    ranges = (f"{shlex.quote(name)} {piece.offset} {piece.size}" for piece in pieces)
    return _hashes_of(exchange, "hash_range", ranges) == [piece.id for piece in pieces]


def _hashes_of(exchange: Exchange, function: str, arguments: Iterable[str]) -> list[str]:
    lines = [f"{function} {each}" for each in arguments]
    replies = exchange.run(["find_openssl", *lines], f"find_openssl {function}") if lines else ()
    return [reply[1][:64] for reply in replies]

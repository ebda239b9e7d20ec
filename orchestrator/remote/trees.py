"""A local file or directory on its way to nodes: listed once, hashed, and packed as a tar."""

import contextlib
import gzip
import hashlib
import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from orchestrator.remote.filters import Rule, exclude_option, filter_file

Children = Callable[[str], Mapping[str, bool]]  # Of a directory: whether each is a directory.


class Look(NamedTuple):
    """What tells that an entry has changed, without reading it."""

    kind: str  # As find prints it: f, d or l.
    mode: int = 0
    size: int = 0
    modified: int = 0
    link: str = ""

    @classmethod
    def of(cls, kind: str, mode: int, size: int, modified: int, link: str) -> "Look":
        if kind == "f":
            return cls(kind, mode, size, modified)
        return cls(kind, link=link) if kind == "l" else cls(kind, mode)


class Selection:
    """Chooses entries as rsync would. An excluded directory is never entered."""

    def __init__(self, excludes: Sequence[str] = (), filter_files: Sequence[str] = ()) -> None:
        self._options = [exclude_option(text) for text in excludes if text]
        self._filter_files = filter_files

    def walk(
        self, children: Children, read: Callable[[str], str], prefix: str = "", inherited: Sequence[Rule] = ()
    ) -> Iterator[str]:
        """Both functions take a name from the root of the transfer."""
        found, rules = children(prefix), list(inherited)
        for name in self._filter_files:
            if found.get(name) is False:
                rules += filter_file(read(prefix + name), prefix)
        for child, is_directory in sorted(found.items()):
            name = prefix + child
            match = next((rule for rule in self._options + rules if rule.matches(name, is_directory)), None)
            if match is None or match.includes:
                yield name
                if is_directory:
                    yield from self.walk(children, read, f"{name}/", rules)


EVERYTHING = Selection()


class Tree:
    """A file, or a directory's contents. Pipes, sockets and devices are left out.

    With `as_entry`, the tree is the one entry that `source` names, as for rsync with no trailing slash.
    """

    def __init__(self, source: str, selection: Selection = EVERYTHING, as_entry: bool = False) -> None:
        path = Path(os.path.abspath(os.path.expanduser(source)))
        self.file_name = None if path.is_dir() and not (as_entry and path.is_symlink()) else path.name
        self.as_entry = as_entry
        if self.file_name and not as_entry:
            self.entries = {path.name: path.resolve(strict=True)}
            return
        root = path.parent if as_entry else path

        def children(prefix: str) -> dict[str, bool]:
            if as_entry and not prefix:
                return {path.name: stat.S_ISDIR(path.lstat().st_mode)}
            with os.scandir(root / prefix) as found:
                kept = (entry for entry in found if entry.is_symlink() or entry.is_file() or entry.is_dir())
                return {entry.name: entry.is_dir(follow_symlinks=False) for entry in kept}

        names = selection.walk(children, lambda name: (root / name).read_text(errors="surrogateescape"))
        self.entries = {name: root / name for name in names}

    @cached_property
    def manifest(self) -> dict[str, str]:
        """A hash for each entry, without its time, so that a fresh checkout changes nothing."""
        return {name: _hash(path) for name, path in self.entries.items()}

    def content_digest(self) -> str:
        return hashlib.sha256(ascii((self.file_name, self.manifest)).encode()).hexdigest()[:24]

    def looks(self) -> dict[str, Look]:
        return {name: look_at(path) for name, path in self.entries.items()}

    def pack(self, file: IO[bytes], names: Iterable[str] | None = None) -> None:
        pack(self.entries if names is None else {name: self.entries[name] for name in names}, file)


def look_at(path: Path) -> Look:
    status = path.lstat()
    kind = "d" if stat.S_ISDIR(status.st_mode) else "l" if stat.S_ISLNK(status.st_mode) else "f"
    link = os.readlink(path) if kind == "l" else ""
    return Look.of(kind, stat.S_IMODE(status.st_mode), status.st_size, int(status.st_mtime), link)


def _hash(path: Path) -> str:
    look = look_at(path)
    hashed = hashlib.sha256(ascii((look.kind, look.mode, look.link)).encode())
    if look.kind == "f":
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                hashed.update(chunk)
    return hashed.hexdigest()[:24]


@contextlib.contextmanager
def new_archive(file: IO[bytes]) -> Iterator[tarfile.TarFile]:
    with (
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as zipped,
        tarfile.open(fileobj=zipped, mode="w|", format=tarfile.GNU_FORMAT) as archive,
    ):
        yield archive


def pack(entries: dict[str, Path], file: IO[bytes]) -> None:
    with new_archive(file) as archive:
        for name, path in entries.items():
            archive.inodes.clear()  # type: ignore[attr-defined]  # As with rsync, hard links become files.
            archive.add(path, f"./{name}", recursive=False)

"""A local file or directory on its way to nodes: listed once, hashed, and packed as a tar."""

import gzip
import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from orchestrator.remote.filters import Rule, exclude_option, filter_file


class Tree:
    """Excluded files are never opened. Pipes, sockets and devices are left out."""

    def __init__(self, source: str, excludes: Sequence[str] = (), filter_files: Sequence[str] = ()) -> None:
        root = Path(source).expanduser()
        self._filter_files = filter_files
        self._options = [exclude_option(text) for text in excludes if text]
        self.file_name = None if root.is_dir() else root.name
        if self.file_name:
            self.entries = {self.file_name: root.resolve(strict=True)}
        else:
            self.entries = dict(self._walk(root, "", []))

    def content_digest(self) -> str:
        """Times are left out, so that a fresh checkout of the same files changes nothing."""
        hashed = hashlib.sha256(repr(self.file_name).encode())
        for name, path in self.entries.items():
            status = path.lstat()
            is_file = stat.S_ISREG(status.st_mode)
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            hashed.update(ascii((name, status.st_mode, is_file and status.st_size, link)).encode())
            if is_file:
                with path.open("rb") as file:
                    while chunk := file.read(1 << 20):
                        hashed.update(chunk)
        return hashed.hexdigest()[:24]

    def stamp(self) -> list[tuple[str, int, int, int]]:
        """A cheap sign of change, from sizes and times."""
        statuses = ((name, path.lstat()) for name, path in self.entries.items())
        return [(name, each.st_mode, each.st_size, each.st_mtime_ns) for name, each in statuses]

    def pack(self, file: IO[bytes]) -> None:
        pack(self.entries, file)

    def _walk(self, folder: Path, prefix: str, inherited: list[Rule]) -> Iterator[tuple[str, Path]]:
        rules = inherited.copy()
        for name in self._filter_files:
            if (folder / name).is_file():
                rules += filter_file((folder / name).read_text(errors="surrogateescape"), prefix)
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            name, is_directory = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            match = next((rule for rule in self._options + rules if rule.matches(name, is_directory)), None)
            if match and not match.includes:
                continue
            if is_directory or entry.is_symlink() or entry.is_file():
                yield name, Path(entry.path)
            if is_directory:
                yield from self._walk(Path(entry.path), f"{name}/", rules)


def pack(entries: dict[str, Path], file: IO[bytes]) -> None:
    with (
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as zipped,
        tarfile.open(fileobj=zipped, mode="w|", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name, path in entries.items():
            archive.add(path, f"./{name}", recursive=False)

"""Copies files to and from a node with rsync's results, sending only what differs. Nodes need no rsync."""

import io
import os
import posixpath
import shutil
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session
from orchestrator.remote.trees import EVERYTHING, Look, Selection, Tree, look_at, new_archive

_FIELDS = 6


@dataclass(frozen=True)
class Listing:
    is_directory: bool  # Also through a link.
    looks: dict[str, Look]  # The path itself is under the empty name.


def listing(session: Session, path: str) -> Listing | None:
    data = io.BytesIO()
    replies = session.retrying(lambda caller: caller.receive("list_tree", path, into=data))
    if not replies:
        return None
    fields = iter(map(os.fsdecode, data.getvalue().split(b"\0")[:-1]))
    looks = {
        name: Look.of(kind, int(mode, 8), int(size), int(modified), link)
        for kind, mode, size, modified, link, name in zip(*[fields] * _FIELDS, strict=False)
        if kind in "fdl"
    }
    return Listing(replies[0][1] == "directory", looks)


def _differing(ours: Mapping[str, Look], theirs: Mapping[str, Look]) -> list[str]:
    """A file from the last seconds could change again with no change in its time, so it always counts."""
    lately = time.time() - 2
    return [name for name, look in ours.items() if theirs.get(name) != look or look.modified > lately]


def upload(session: Session, tree: Tree, target: str, in_place: bool = False) -> int:
    """Gives the number of entries that were sent."""
    names, file_name = list(tree.entries), tree.file_name
    if tree.as_entry and len(names) == 1 and not file_name and listing(session, target) is None:
        file_name = names[0]  # rsync treats a lone, empty directory as it does a file.
    if not file_name:
        there: dict[str, Look] = {}
        tops = {name.partition("/")[0] for name in names}
        below = f"{next(iter(tops))}/" if len(tops) == 1 else ""  # The target may be a whole home directory.
        if found := listing(session, posixpath.join(target, below)):
            there = {(below + name).rstrip("/"): look for name, look in found.looks.items()}
        names = _differing(tree.looks(), there)
    if names or not tree.entries:
        with tempfile.TemporaryFile() as archive:
            tree.pack(archive, names)
            session.call("unpack", target, (file_name or "") if names else "", "yes" * in_place, data=archive)
    return len(names)


def copy_differing(session: Session, archive: IO[bytes], target: str, into: IO[bytes]) -> None:
    """Writes a smaller archive, of the entries that the directory `target` lacks or has otherwise."""
    found = listing(session, f"{target}/")
    there = found.looks if found else {}
    with tarfile.open(fileobj=archive, mode="r|gz") as whole, new_archive(into) as part:
        for entry in whole:
            kind = "d" if entry.isdir() else "l" if entry.issym() else "f"
            look = Look.of(kind, entry.mode, entry.size, int(entry.mtime), entry.linkname)
            if there.get(entry.name.removeprefix("./")) != look or entry.size < _TRUSTED_SIZE:
                part.addfile(entry, whole.extractfile(entry) if entry.isfile() else None)


# Smaller files are always sent. They cost little, and are the ones that get edited twice in a second.
_TRUSTED_SIZE = 1 << 16


def download(
    session: Session, source: str, target: str, selection: Selection = EVERYTHING, delete: bool = False
) -> int:
    """Raises FileNotFoundError if the node has no `source`. `delete` removes what the node no longer has."""
    found = listing(session, source)
    if found is None:
        raise FileNotFoundError(f"{source} does not exist on {session.host.id}")
    folder, last = posixpath.split(source)
    if last in ("", ".", "..", "~"):
        folder, looks = source, {name: look for name, look in found.looks.items() if name}
    else:
        looks = {f"{last}/{name}".rstrip("/"): look for name, look in found.looks.items()}
    looks = {name: looks[name] for name in _select(session, folder, looks, selection)}
    root, renamed = Path(target).expanduser(), {}
    if list(looks) == [last] and not (target.endswith("/") or root.is_dir()):
        root, renamed = root.parent, {last: root.name}
    root.mkdir(parents=True, exist_ok=True)
    paths = {name: root / renamed.get(name, name) for name in looks}
    if delete:
        _delete_others(root, paths.values())
    names = _differing(looks, {name: look_at(path) for name, path in paths.items() if os.path.lexists(path)})
    if names:
        wanted = io.BytesIO(b"".join(b"./" + os.fsencode(name) + b"\0" for name in names))
        with tempfile.TemporaryFile() as archive:
            session.retrying(lambda caller: caller.receive("pack", folder, into=archive, data=wanted))
            _extract(archive, root, {name: paths[name] for name in names})
    return len(names)


def _select(session: Session, folder: str, looks: Mapping[str, Look], selection: Selection) -> list[str]:
    children: dict[str, dict[str, bool]] = defaultdict(dict)
    for name, look in looks.items():
        parent, slash, child = name.rpartition("/")
        if child not in ("", ".", ".."):
            children[parent + slash][child] = look.kind == "d"

    def read(name: str) -> str:
        return os.fsdecode(session.get(posixpath.join(folder, name)) or b"")

    return list(selection.walk(children.__getitem__, read))


def _delete_others(root: Path, kept: Iterable[Path]) -> None:
    for path in sorted(set(Tree(str(root)).entries.values()) - set(kept), reverse=True):
        path.rmdir() if look_at(path).kind == "d" else path.unlink()


def _extract(file: IO[bytes], root: Path, paths: Mapping[str, Path]) -> None:
    """Only what was asked for, and never through a link: a node may not write elsewhere on this machine."""
    folders = []
    with tarfile.open(fileobj=file, mode="r|gz") as archive:
        for entry in archive:
            path = paths.get(entry.name.removeprefix("./"))
            if path is None or path.parent.resolve() != root.resolve() / path.parent.relative_to(root):
                raise CallFailed(f"the node sent {entry.name!r}, which is not a place that it may write")
            if entry.isdir():
                if os.path.lexists(path) and look_at(path).kind != "d":
                    path.unlink()
                path.mkdir(exist_ok=True)
                folders.append((path, entry))
            else:
                _write(archive, entry, path)
    for path, entry in reversed(folders):
        _set_attributes(path, entry)


def _write(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    """Whole or not at all."""
    with tempfile.TemporaryDirectory(prefix=".rayfleet.", dir=path.parent) as folder:
        partial = Path(folder) / "partial"
        if entry.issym():
            partial.symlink_to(entry.linkname)
        elif entry.isfile() and (content := archive.extractfile(entry)):
            with partial.open("wb") as file:
                shutil.copyfileobj(content, file)
            _set_attributes(partial, entry)
        else:
            return
        partial.replace(path)


def _set_attributes(path: Path, entry: tarfile.TarInfo) -> None:
    path.chmod(entry.mode & 0o1777)
    os.utime(path, (entry.mtime, entry.mtime))

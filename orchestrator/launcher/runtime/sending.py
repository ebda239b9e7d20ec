"""Files of the runtime, from this machine to a folder on the head."""

import io
import tarfile
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import IO

from orchestrator.launcher.runtime.build import own_files
from orchestrator.providers.contract import Plugin
from orchestrator.remote.session import Session


def files_in(folder: Path) -> dict[str, Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def send(session: Session, files: Mapping[str, Path], folder: str, follows_links: bool = True) -> None:
    with tempfile.TemporaryFile() as archive:
        _pack(files, archive, follows_links)
        session.call("unpack", folder, data=archive)


def send_own_files(session: Session, plugin: Plugin, folder: str) -> None:
    session.call("unpack", folder, data=io.BytesIO(own_archive(plugin)))


@cache
def own_archive(plugin: Plugin) -> bytes:
    _pack(own_files(plugin), archive := io.BytesIO(), follows_links=True)
    return archive.getvalue()


def _pack(files: Mapping[str, Path], archive: IO[bytes], follows_links: bool) -> None:
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1, dereference=follows_links) as packed:
        for name, path in files.items():
            packed.add(path, name, recursive=False)

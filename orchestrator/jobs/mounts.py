"""Puts `file_mounts` on a node, from the archives that the launcher packed."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

from orchestrator.model.containers import path_on_host
from orchestrator.model.deployment import Mount
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.remote.calls import CallFailed, NoContainer
from orchestrator.remote.session import Session
from orchestrator.remote.transfer import copy_differing

OpenArchive = Callable[[Mount], IO[bytes]]

SMALL_ARCHIVE = 1 << 20  # Sending it whole is quicker than finding out what has changed.


def send_mount(
    session: Session, mount: Mount, note: tuple[str, str], open_archive: OpenArchive, is_update: bool
) -> None:
    has_container = session.spec.head_commands.container is not None
    target, file_name = mount.destination, mount.file_name
    if has_container:
        target = path_on_host(session.spec.name, target, file_name)
    with writing(mount.destination), open_archive(mount) as archive, contextlib.ExitStack() as stack:
        if is_update and not file_name and archive.seek(0, io.SEEK_END) > SMALL_ARCHIVE:
            archive.seek(0)
            copy_differing(session, archive, target, part := stack.enter_context(tempfile.TemporaryFile()))
            archive = part
        session.call("unpack_mount", *note, target, file_name or "", "yes" * has_container, data=archive)


def is_below(path: str, home: str) -> bool:
    return not path.startswith("/") or f"{path}/".startswith(f"{home.rstrip('/')}/")


@contextlib.contextmanager
def writing(destination: str) -> Iterator[None]:
    try:
        yield
    except NoContainer:
        raise
    except CallFailed as error:
        failure = Failure(Cause.SETUP, f"{destination} cannot be written", output=str(error))
        raise NodeError(failure) from error

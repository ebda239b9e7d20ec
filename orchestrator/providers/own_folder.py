"""Where a provider whose service has no idempotency key keeps its notes, and takes turns."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.text import slug
from orchestrator.providers.contract import fatal


def own_folder(spec: ClusterSpec, files: HeadFiles | None) -> Path:
    return files.root / "provider" if files else Path.home() / ".rayfleet" / "providers" / slug(spec.name)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[IO[str]]:
    """For one thread of one process at a time. Reading starts at its beginning, and writing appends."""
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            file = stack.enter_context(open(path, "a+", buffering=1))
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            raise fatal(f"{path} cannot be written: {error.strerror}") from error
        file.seek(0)
        yield file

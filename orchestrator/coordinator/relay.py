"""The client's end of the control socket: lines of JSON in and out, for use over SSH."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    """A socket's path may have only about 100 bytes, which a long home directory can use up."""
    if len(os.fsencode(path)) < 100:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def relay(path: Path) -> None:
    """Ends without a word when the coordinator is not there or goes away."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        with short_path(path) as name:
            connection.connect(name)
        replies = connection.makefile("rb")
        for request in sys.stdin.buffer:
            connection.sendall(request)
            reply = replies.readline()
            if not reply.endswith(b"\n"):
                return
            sys.stdout.buffer.write(reply)
            sys.stdout.buffer.flush()

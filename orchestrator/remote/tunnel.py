"""Forwards a loopback port of this machine to a port on a node."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

from orchestrator.remote.shell import ConnectionLost, Stream


@contextlib.contextmanager
def forwarding(port: int, dial: Callable[[], Stream], complain: Callable[[str], None]) -> Iterator[None]:
    """Raises OSError if the port is taken."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=_accept, args=(listener, dial, complain), daemon=True).start()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake the thread.


def joined_to(far: Stream) -> socket.socket:
    """A real socket for a library that needs one. Unlike a port, nobody else on this machine can use it."""
    ours, near = socket.socketpair()
    threading.Thread(target=_serve, args=(near, lambda: far, lambda _: None), daemon=True).start()
    return ours


def _accept(listener: socket.socket, dial: Callable[[], Stream], complain: Callable[[str], None]) -> None:
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=_serve, args=(listener.accept()[0], dial, complain), daemon=True).start()


def _serve(near: socket.socket, dial: Callable[[], Stream], complain: Callable[[str], None]) -> None:
    try:
        with near, contextlib.closing(dial()) as far:
            sender = threading.Thread(target=_pump, args=(near, far), daemon=True)
            sender.start()
            _pump(far, near)
            sender.join()
    except ConnectionLost as error:
        complain(str(error))


def _pump(source: Stream, target: Stream) -> None:
    with contextlib.suppress(OSError, EOFError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError, EOFError):
        target.shutdown(socket.SHUT_WR)

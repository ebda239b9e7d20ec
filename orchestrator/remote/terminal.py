"""Joins an SSH channel to this process's standard streams, with a terminal where there is one."""

import contextlib
import os
import shutil
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator

import paramiko

from orchestrator.remote.shell import ConnectionLost, Sink

_CHUNK = 32768
# sshd's own shell reads ~/.bashrc too. Whatever that prints comes before this mark, and is dropped.
_MARK = "@rf-output-begins@"
_PRINT_MARK = f"bash --norc -c 'printf {_MARK}; [ -t 2 ] || printf {_MARK} >&2'"


def bridge(channel: paramiko.Channel, command: str) -> int:
    with contextlib.closing(channel), contextlib.ExitStack() as stack:
        if os.isatty(0) and os.isatty(1):
            channel.get_pty(os.environ.get("TERM", "xterm"), *shutil.get_terminal_size())
            stack.enter_context(_raw_terminal(channel))
        channel.exec_command(f"{_PRINT_MARK}; {command}")
        threading.Thread(target=_send_input, args=(channel,), daemon=True).start()
        errors = threading.Thread(target=_copy, args=(channel.recv_stderr, 2), daemon=True)
        errors.start()
        if not _copy(channel.recv, 1):
            return 128 + signal.SIGPIPE
        errors.join()
        return _exit_status(channel)


def capture(channel: paramiko.Channel, command: str, output: Sink, errors: Sink) -> int:
    def hand_over(receive: Callable[[int], bytes], sink: Sink) -> None:
        for data in filter(None, _after_mark(receive)):
            sink(data)

    with contextlib.closing(channel):
        channel.exec_command(f"{_PRINT_MARK}; {command}")
        channel.shutdown_write()
        reader = threading.Thread(target=hand_over, args=(channel.recv_stderr, errors), daemon=True)
        reader.start()
        hand_over(channel.recv, output)
        reader.join()
        return _exit_status(channel)


def _exit_status(channel: paramiko.Channel) -> int:
    status = channel.recv_exit_status()
    if status < 0:
        cause = "it was killed, or the connection broke"
        raise ConnectionLost(f"the command ended without an exit status: {cause}")
    return status


@contextlib.contextmanager
def _raw_terminal(channel: paramiko.Channel) -> Iterator[None]:
    saved = termios.tcgetattr(0)
    handler = signal.signal(signal.SIGWINCH, lambda *_: channel.resize_pty(*shutil.get_terminal_size()))
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
        signal.signal(signal.SIGWINCH, handler)


def _send_input(channel: paramiko.Channel) -> None:
    with contextlib.suppress(OSError):  # A closed standard input is an empty one.
        while data := os.read(0, _CHUNK):
            channel.sendall(data)
    with contextlib.suppress(OSError, EOFError):
        channel.shutdown_write()


def _copy(receive: Callable[[int], bytes], descriptor: int) -> bool:
    """False if the reader went away."""
    try:
        for data in _after_mark(receive):
            while data:
                data = data[os.write(descriptor, data) :]
    except BrokenPipeError:
        return False
    return True


def _after_mark(receive: Callable[[int], bytes]) -> Iterator[bytes]:
    early = b""
    while _MARK.encode() not in early and (data := receive(_CHUNK)):
        early += data
    yield early.split(_MARK.encode(), 1)[-1]  # With no mark, this is why the command never ran.
    yield from iter(lambda: receive(_CHUNK), b"")

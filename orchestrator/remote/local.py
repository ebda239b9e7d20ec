"""Runs commands on this machine: for the head's own pipeline, and for sandbox nodes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping

from orchestrator.remote.shell import ConnectionLost, Stream

# `down` ends every process that has this variable, and steps must outlive the coordinator.
COORDINATOR_MARKER = "RAYFLEET_COORDINATOR"
_NOT_INHERITED = (COORDINATOR_MARKER, "RAYFLEET_NODE", "RAYFLEET_STEP", "RAYFLEET_RUN")


class LocalShell:
    is_local = True
    host_key: str | None = None

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        given = os.environ if environment is None else environment
        self._environment = {name: value for name, value in given.items() if name not in _NOT_INHERITED}
        self._home = self._environment.setdefault("HOME", os.path.expanduser("~"))

    def open(self, command: str) -> Stream:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = self._spawn(command, theirs.fileno(), new_session=True)
            except OSError as error:
                ours.close()
                raise ConnectionLost(f"cannot run a shell in {self._home}: {error.strerror}") from error
        threading.Thread(target=process.wait, daemon=True).start()
        return ours

    def interact(self, command: str) -> int:
        # An interactive bash takes over its terminal, so it only gets one that is meant for it.
        on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        process = self._spawn(command, None, new_session=not on_terminal)
        try:
            status = process.wait()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGHUP)
            raise
        return status if status >= 0 else 128 - status

    def close(self) -> None:
        pass

    def _spawn(self, command: str, streams: int | None, new_session: bool) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            ["/bin/sh", "-c", f"exec {command}"],
            stdin=streams,
            stdout=streams,
            stderr=streams,
            env=self._environment,
            cwd=self._home,
            start_new_session=new_session,
        )

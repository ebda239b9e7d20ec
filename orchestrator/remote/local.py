"""Runs commands on this machine: for the head's own pipeline, and for sandbox nodes."""

import os
import socket
import threading
from collections.abc import Mapping
from functools import partial
from subprocess import Popen

from orchestrator.environment import as_the_user_had_it
from orchestrator.remote.local_process import LocalProcess, exit_status_of
from orchestrator.remote.shell import ConnectionLost, Process, SharedStream, Stream

# `down` ends every process that has this variable, and steps must outlive the coordinator.
COORDINATOR_MARKER = "RAYFLEET_COORDINATOR"
_NOT_INHERITED = (COORDINATOR_MARKER, "RAYFLEET_NODE", "RAYFLEET_STEP", "RAYFLEET_RUN", "RAYFLEET_CONTAINER")


class LocalShell:
    is_local = True
    host_key: str | None = None

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.idle_streams: list[SharedStream] = []
        given = as_the_user_had_it(os.environ if environment is None else environment)
        self._environment = {name: value for name, value in given.items() if name not in _NOT_INHERITED}
        self._home = self._environment.setdefault("HOME", os.path.expanduser("~"))

    def open(self, command: str) -> Stream:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = self._spawn(command, (theirs.fileno(),) * 3, new_session=True)
            except OSError as error:
                ours.close()
                raise ConnectionLost(f"cannot run a shell in {self._home}: {error.strerror}") from error
        threading.Thread(target=process.wait, daemon=True).start()
        return ours

    def interact(self, command: str) -> int:
        return exit_status_of(self._spawn(command, (None,) * 3, new_session=False))

    def start(self, command: str) -> Process:
        return LocalProcess(partial(self._spawn, command, new_session=True))

    def dial(self, host: str, port: int) -> Stream:
        try:
            connection = socket.create_connection((host, port), 5)
        except OSError as error:
            raise ConnectionLost(f"no connection to port {port} of {host}: {error}") from error
        connection.settimeout(None)
        return connection

    def close(self) -> None:
        pass

    def _spawn(self, command: str, streams: tuple[int | None, ...], new_session: bool) -> Popen[bytes]:
        return Popen(
            ["/bin/sh", "-c", f"exec {command}"],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            env=self._environment,
            cwd=self._home,
            start_new_session=new_session,
        )

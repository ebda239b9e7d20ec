"""A shell over SSH."""

import threading
from dataclasses import replace

import paramiko

from orchestrator.remote.shell import AccessDenied, ConnectionLost, Process, SharedStream, Stream
from orchestrator.remote.ssh_connection import CONNECT_SECONDS, Connection, Login, Through, as_lost, connect
from orchestrator.remote.terminal import bridge


class SshShell:
    is_local = False

    def __init__(self, login: Login, through: Through = None) -> None:
        first = connect(login, through)
        self.host_key: str | None = first.host_key
        self.idle_streams: list[SharedStream] = []
        self._login, self._through = replace(login, host_keys=(first.host_key,)), through
        self._connections, self._is_closed = [first], False
        self._one_opening_at_a_time = threading.Lock()

    def open(self, command: str) -> Stream:
        connection, channel = self._session()
        with connection.deadline():
            channel.set_combine_stderr(True)
            channel.exec_command(command)
        return channel

    def interact(self, command: str) -> int:
        with as_lost():
            return bridge(self._session()[1], command)

    def start(self, command: str) -> Process:
        connection, channel = self._session()
        with connection.deadline():
            channel.exec_command(command)
        return channel

    def dial(self, host: str, port: int) -> Stream:
        transport, target, origin = self._connections[0].transport, (host, port), ("127.0.0.1", 0)
        with as_lost(f"no connection to port {port} of {host}"):
            return transport.open_channel("direct-tcpip", target, origin, timeout=CONNECT_SECONDS)

    def close(self) -> None:
        self._is_closed = True
        for connection in self._connections:
            connection.close()

    def _session(self) -> tuple[Connection, paramiko.Channel]:
        """sshd limits the sessions of each connection, so those past its limit get another."""
        with self._one_opening_at_a_time:
            for connection in self._connections:
                if channel := connection.session():
                    return connection, channel
            try:
                self._connections.append(connection := connect(self._login, self._through))
            except AccessDenied as error:
                raise ConnectionLost(
                    f"its sshd's `MaxSessions` calls for a second login, but {error}"
                ) from error
            if self._is_closed:  # By another thread, meanwhile.
                connection.close()
            if channel := connection.session():
                return connection, channel
            self._connections.pop().close()
            raise ConnectionLost("its sshd refuses to run commands; see `MaxSessions` in its sshd_config")

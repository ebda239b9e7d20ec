"""One SSH connection, with a deadline on every wait that paramiko leaves open."""

import contextlib
import getpass
import logging
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import paramiko

from orchestrator.remote.keys import fingerprint, key_text, login_keys
from orchestrator.remote.proxy import Proxy
from orchestrator.remote.shell import AccessDenied, ConnectionLost, Stream
from orchestrator.remote.terminal import bridge

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 30.0
_BROKEN = (paramiko.SSHException, OSError, EOFError)

logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # It logs a traceback for each failed handshake.


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    user: str | None
    key_file: str | None
    host_keys: tuple[str, ...] = ()  # Empty on first use: then any key is accepted, to be pinned.
    proxy_command: str | None = None


class SshShell:
    is_local = False

    def __init__(self, login: Login) -> None:
        self._user = login.user or getpass.getuser()
        self._proxy = (
            Proxy(login.proxy_command, login.host, login.port, self._user) if login.proxy_command else None
        )
        self._transport = paramiko.Transport(self._proxy.socket if self._proxy else _dial(login))
        self._transport.banner_timeout = _REPLY_SECONDS
        try:
            with self._deadline():
                self.host_key: str | None = self._check_host(login)
            with self._deadline():
                self._authenticate(login)
        except BaseException as error:
            complaint = self._proxy.close() if self._proxy else ""
            self.close()
            if complaint and isinstance(error, ConnectionLost):
                raise ConnectionLost(f"`auth.ssh_proxy_command` failed: {complaint}") from error
            raise
        self._transport.set_keepalive(10)

    def open(self, command: str) -> Stream:
        with self._deadline():
            channel = self._transport.open_session(timeout=_REPLY_SECONDS)
            channel.set_combine_stderr(True)
            channel.exec_command(command)
        return channel

    def interact(self, command: str) -> int:
        with self._deadline():
            channel = self._transport.open_session(timeout=_REPLY_SECONDS)
        try:
            return bridge(channel, command)
        except _BROKEN as error:
            raise ConnectionLost(f"the SSH connection broke: {error}") from error

    def close(self) -> None:
        self._transport.close()
        if self._proxy:
            self._proxy.close()

    @contextlib.contextmanager
    def _deadline(self) -> Iterator[None]:
        watchdog = threading.Timer(_REPLY_SECONDS, self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            yield
        except _BROKEN as error:
            raise ConnectionLost(f"the SSH connection broke: {error or 'closed by the host'}") from error
        finally:
            watchdog.cancel()

    def _check_host(self, login: Login) -> str:
        known_kinds = {text.split()[0] for text in login.host_keys}
        if "ssh-rsa" in known_kinds:
            known_kinds |= {"rsa-sha2-256", "rsa-sha2-512"}
        options = self._transport.get_security_options()
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in known_kinds)
        self._transport.start_client()
        offered = key_text(self._transport.get_remote_server_key())
        if login.host_keys and offered not in login.host_keys:
            raise AccessDenied(
                f"its SSH host key has changed to {fingerprint(offered)}. If the host was reinstalled, "
                "put its new key in ~/.ssh/known_hosts on the launching machine and run `rayfleet up`"
            )
        return offered

    def _authenticate(self, login: Login) -> None:
        user = self._user
        with contextlib.closing(login_keys(login.key_file)) as keys:
            for key in keys:
                with contextlib.suppress(paramiko.AuthenticationException):
                    self._transport.auth_publickey(user, key)
                if self._transport.is_authenticated():
                    return
                if not self._transport.is_active():
                    raise EOFError
        offered = "the key in `auth.ssh_private_key`" if login.key_file else "the agent's and default keys"
        raise AccessDenied(f"SSH refused {offered} for user {user}; check `auth` in the cluster file", True)


def _dial(login: Login) -> socket.socket:
    try:
        connection = socket.create_connection((login.host, login.port), _CONNECT_SECONDS)
    except socket.gaierror as error:
        raise ConnectionLost("its name does not resolve") from error
    except ConnectionRefusedError as error:
        raise ConnectionLost(f"nothing listens on its SSH port {login.port}") from error
    except OSError as error:
        raise ConnectionLost(f"no answer on its SSH port {login.port}") from error
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # With the keepalives, this notices a peer that vanished.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(_REPLY_SECONDS * 1000))
    return connection

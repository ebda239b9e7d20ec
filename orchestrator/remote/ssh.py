"""One SSH connection, with a deadline on every wait that paramiko leaves open."""

import contextlib
import getpass
import logging
import os
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import paramiko

from orchestrator.remote.keys import fingerprint, key_text, login_keys
from orchestrator.remote.proxy import Proxy
from orchestrator.remote.shell import AccessDenied, ConnectionLost, Sink, Stream
from orchestrator.remote.terminal import bridge, capture

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 30.0
_ANSWER_SECONDS = 120.0  # For a person, at a proxy's prompt.

logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # It logs a traceback for each failed handshake.


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    user: str | None
    key_files: tuple[str, ...]
    only_these_keys: bool
    host_keys: tuple[str, ...] = ()  # Empty on first use: then any key is accepted, to be pinned.
    proxy_command: str | None = None
    alias: str = ""


class SshShell:
    is_local = False

    def __init__(self, login: Login, through: Stream | None = None) -> None:
        """`through` is a connection that another machine has made for us."""
        self._user = login.user or getpass.getuser()
        self.idle_streams: list[Stream] = []
        self._proxy = None
        if login.proxy_command and through is None:
            self._proxy = Proxy(login.proxy_command, login.host, login.port, self._user, login.alias)
        connection: Any = through or (self._proxy.socket if self._proxy else _dial(login))
        patience = _ANSWER_SECONDS if self._proxy and self._proxy.may_ask else _REPLY_SECONDS
        self._transport = paramiko.Transport(connection)
        self._transport.banner_timeout = self._transport.handshake_timeout = patience
        try:
            with self._deadline(patience):
                self.host_key: str | None = self._check_host(login)
            with self._deadline(_ANSWER_SECONDS if os.isatty(0) else _REPLY_SECONDS):
                self._authenticate(login)
        except BaseException as error:
            complaint = self._proxy.close() if self._proxy else ""
            self.close()
            if complaint and isinstance(error, ConnectionLost):
                raise ConnectionLost(f"its SSH proxy or jump host failed: {complaint}") from error
            raise
        self._transport.set_keepalive(10)

    def open(self, command: str) -> Stream:
        with self._deadline():
            channel = self._transport.open_session(timeout=_REPLY_SECONDS)
            channel.set_combine_stderr(True)
            channel.exec_command(command)
        return channel

    def interact(self, command: str) -> int:
        with _as_lost():
            return bridge(self._session(), command)

    def capture(self, command: str, output: Sink, errors: Sink) -> int:
        with _as_lost():
            return capture(self._session(), command, output, errors)

    def dial(self, host: str, port: int) -> Stream:
        target, origin = (host, port), ("127.0.0.1", 0)
        with _as_lost(f"no connection to port {port} of {host}"):
            return self._transport.open_channel("direct-tcpip", target, origin, timeout=_CONNECT_SECONDS)

    def _session(self) -> paramiko.Channel:
        with self._deadline():
            return self._transport.open_session(timeout=_REPLY_SECONDS)

    def close(self) -> None:
        self._transport.close()
        if self._proxy:
            self._proxy.close()

    @contextlib.contextmanager
    def _deadline(self, seconds: float = _REPLY_SECONDS) -> Iterator[None]:
        watchdog = threading.Timer(seconds, self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            with _as_lost():
                yield
        finally:
            watchdog.cancel()

    def _check_host(self, login: Login) -> str:
        known_kinds = {text.split()[0] for text in login.host_keys}
        if "ssh-rsa" in known_kinds:
            known_kinds |= {"rsa-sha2-256", "rsa-sha2-512"}
        options = self._transport.get_security_options()
        # With GCM, paramiko does no second pass over each packet.
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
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
        with contextlib.closing(login_keys(login.key_files, login.only_these_keys)) as keys:
            for key in keys:
                with contextlib.suppress(paramiko.AuthenticationException):
                    self._transport.auth_publickey(user, key)
                if self._transport.is_authenticated():
                    return
                if not self._transport.is_active():
                    raise EOFError
        offered = "the key that it was given" if login.only_these_keys else "the agent's and default keys"
        raise AccessDenied(f"SSH refused {offered} for user {user}; check `auth` in the cluster file", True)


@contextlib.contextmanager
def _as_lost(what: str = "the SSH connection broke") -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, OSError, EOFError) as error:
        cause = str(error) or "closed by the host"  # paramiko's EOFError has no message.
        raise ConnectionLost(f"{what}: {cause}") from error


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

"""One SSH connection, with a deadline on every wait that paramiko leaves open."""

import contextlib
import getpass
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import paramiko

from orchestrator.remote.agent import NotSigned
from orchestrator.remote.keys import fingerprint, key_text
from orchestrator.remote.login_keys import login_keys
from orchestrator.remote.proxy import Proxy
from orchestrator.remote.shell import AccessDenied, ConnectionLost, Stream

Through = Callable[[], Stream] | None  # Has another machine make the TCP connection for us.

CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 30.0
_WAKE_SECONDS = 2.5  # For keepalives. Left alone, each connection's thread wakes ten times a second.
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
    certificate_files: tuple[str, ...] = ()
    agent: str | None = None  # Its socket.
    why_refused: str = ""  # If it is known beforehand why that would be.
    has_clusters_key: bool = False


def connect(login: Login, through: Through) -> "Connection":
    """sshd hangs up after a few wrong keys, so the rest are offered on a new connection."""
    keys = login_keys(login.key_files, login.certificate_files, login.agent, login.only_these_keys)
    with contextlib.closing(keys):
        left: Iterator[paramiko.PKey] = keys
        while True:
            connection = Connection(login, through)
            try:
                connection.authenticate(left)
                return connection
            except _CutShort as cut:
                login, left = replace(login, host_keys=(connection.host_key,)), chain(cut.unanswered, keys)


class _CutShort(Exception):
    def __init__(self, *unanswered: paramiko.PKey) -> None:
        self.unanswered = unanswered


class Connection:
    def __init__(self, login: Login, through: Through) -> None:
        self._login, self._user = login, login.user or getpass.getuser()
        self._proxy = None
        if login.proxy_command and through is None:
            self._proxy = Proxy(login.proxy_command, login.host, login.port, self._user, login.alias)
        line: Any = through() if through else self._proxy.socket if self._proxy else _dial(login)
        patience = _ANSWER_SECONDS if self._proxy and self._proxy.may_ask else _REPLY_SECONDS
        self.transport = paramiko.Transport(line)
        self._socket = line if isinstance(line, socket.socket) else None
        if self._socket:
            self._socket.settimeout(_WAKE_SECONDS)
        self.transport.banner_timeout = self.transport.handshake_timeout = patience
        with self._closed_on_error(), self.deadline(patience):
            self.host_key = self._check_host(login)

    def authenticate(self, keys: Iterator[paramiko.PKey]) -> None:
        # An agent may ask its owner in a window of its own.
        patience = _ANSWER_SECONDS if os.isatty(0) or self._login.agent else _REPLY_SECONDS
        self.transport.auth_timeout = patience
        with self._closed_on_error(), self.deadline(patience):
            self._offer(keys)
        self.transport.set_keepalive(10)

    def session(self) -> paramiko.Channel | None:
        """None if sshd refuses one."""
        with self.deadline():
            try:
                return self.transport.open_session()
            except paramiko.SSHException:
                if self.transport.is_active():
                    return None
                raise

    def close(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):  # Closing it would not wake the thread that reads it.
                self._socket.shutdown(socket.SHUT_RDWR)
        self.transport.close()
        if self._proxy:
            self._proxy.close()

    @contextlib.contextmanager
    def deadline(self, seconds: float = _REPLY_SECONDS) -> Iterator[None]:
        watchdog = threading.Timer(seconds, self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            with as_lost():
                yield
        finally:
            watchdog.cancel()

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            complaint = self._proxy.close() if self._proxy else ""
            self.close()
            if complaint and isinstance(error, ConnectionLost):
                raise ConnectionLost(f"its SSH proxy or jump host failed: {complaint}") from error
            raise

    def _check_host(self, login: Login) -> str:
        known_kinds = {text.split()[0] for text in login.host_keys}
        if "ssh-rsa" in known_kinds:
            known_kinds |= {"rsa-sha2-256", "rsa-sha2-512"}
        options = self.transport.get_security_options()
        # With GCM, paramiko does no second pass over each packet.
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in known_kinds)
        self.transport.start_client()
        offered = key_text(self.transport.get_remote_server_key())
        if login.host_keys and offered not in login.host_keys:
            raise AccessDenied(
                f"its SSH host key has changed to {fingerprint(offered)}. If the host was reinstalled, "
                "put its new key in ~/.ssh/known_hosts on the launching machine and run `rayfleet up`"
            )
        return offered

    def _offer(self, keys: Iterator[paramiko.PKey]) -> None:
        for refused, key in enumerate(keys):
            try:
                self.transport.auth_publickey(self._user, key)
            except NotSigned as error:  # paramiko ends the connection for that.
                raise _CutShort from error
            except paramiko.SSHException:
                if not self.transport.is_active():
                    raise _CutShort(key) if refused else EOFError from None
            if self.transport.is_authenticated():
                return
        if why := self._login.why_refused:
            raise AccessDenied(f"SSH refused your keys for user {self._user}: {why}")
        given, usual = "the key that it was given", "the agent's and default keys"
        offered = f"{given}, and {usual}," if self._login.has_clusters_key else usual
        offered = given if self._login.only_these_keys else offered
        fix = "check `auth` in the cluster file, or have your key added to `rayfleet.authorized_keys`"
        raise AccessDenied(f"SSH refused {offered} for user {self._user}; {fix}", True)


@contextlib.contextmanager
def as_lost(what: str = "the SSH connection broke") -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, OSError, EOFError) as error:
        cause = str(error) or "closed by the host"  # paramiko's EOFError has no message.
        raise ConnectionLost(f"{what}: {cause}") from error


def _dial(login: Login) -> socket.socket:
    try:
        connection = socket.create_connection((login.host, login.port), CONNECT_SECONDS)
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

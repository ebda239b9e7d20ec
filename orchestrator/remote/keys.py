"""The keys that we log in with, and the host keys that the user already trusts."""

import base64
import contextlib
import hashlib
import os
from collections.abc import Generator
from functools import lru_cache
from pathlib import Path

import paramiko

from orchestrator.remote.shell import AccessDenied

_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")


def login_keys(key_file: str | None) -> Generator[paramiko.PKey, None, None]:
    """A named key is the only one offered, as each offer counts against the server's limit."""
    if key_file:
        yield _load(os.path.expanduser(key_file))
        return
    with contextlib.suppress(paramiko.SSHException), contextlib.closing(paramiko.Agent()) as agent:
        yield from agent.get_keys()
    for name in _USUAL_KEYS:
        with contextlib.suppress(AccessDenied):
            yield _load(os.path.expanduser(f"~/.ssh/{name}"))


def _load(path: str) -> paramiko.PKey:
    try:
        return _parse(path, os.stat(path).st_mtime_ns)
    except OSError as error:
        raise AccessDenied(f"the key {path} cannot be read: {error.strerror}") from error
    except TypeError as error:
        raise AccessDenied(f"the key {path} has a passphrase; use a key without one") from error
    except (ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType) as error:
        raise AccessDenied(f"{path} is not an RSA, ECDSA or Ed25519 private key") from error


@lru_cache(maxsize=8)
def _parse(path: str, _modified: int) -> paramiko.PKey:
    return paramiko.PKey.from_path(path)  # Checking an RSA key takes longer than a handshake.


def key_text(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def fingerprint(text: str) -> str:
    hashed = hashlib.sha256(base64.b64decode(text.split()[1])).digest()
    return "SHA256:" + base64.b64encode(hashed).decode().rstrip("=")


def known_hosts_name(host: str, port: int) -> str:
    return host if port == 22 else f"[{host}]:{port}"


class KnownHosts:
    def __init__(self, path: Path) -> None:
        self._keys = paramiko.HostKeys()
        with contextlib.suppress(FileNotFoundError):
            for line in path.read_text(errors="replace").splitlines():
                self._add(line.strip())

    def _add(self, line: str) -> None:
        # One odd line must not hide the others, as it does in paramiko's own loader.
        with contextlib.suppress(paramiko.SSHException, paramiko.hostkeys.InvalidHostKey, ValueError):
            entry = None if line[:1] in "#@" else paramiko.hostkeys.HostKeyEntry.from_line(line)
            for name in entry.hostnames if entry else ():
                if entry and entry.key:
                    self._keys.add(name, entry.key.get_name(), entry.key)

    def keys_of(self, host: str, port: int) -> tuple[str, ...]:
        return tuple(map(key_text, (self._keys.lookup(known_hosts_name(host, port)) or {}).values()))

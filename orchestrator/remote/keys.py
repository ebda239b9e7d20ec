"""The keys that we log in with, and the host keys that the user already trusts."""

import base64
import contextlib
import hashlib
import io
import os
from collections.abc import Generator, Sequence
from functools import lru_cache
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from orchestrator.remote.private_keys import KeyFile, private_text
from orchestrator.remote.shell import AccessDenied


def login_keys(names: Sequence[str], only_these: bool) -> Generator[paramiko.PKey, None, None]:
    """Few are offered, as each offer counts against the server's limit. A passphrase is the last resort."""
    files = [KeyFile.read(name) for name in names if os.path.exists(os.path.expanduser(name))]
    is_the_only_way = only_these and len(names) == 1
    needs_agent = not only_these or any(f.is_locked or b"PRIVATE KEY" not in f.content for f in files)
    with contextlib.ExitStack() as stack:
        for key in _agent_keys(stack) if needs_agent else ():
            own = [file for file in files if file.is_for(key.asbytes())]
            files = [file for file in files if file not in own or file.certificate]
            if own or not only_these:
                yield key
    for file in sorted(files, key=lambda file: file.is_locked):
        with contextlib.suppress(*(() if is_the_only_way else (AccessDenied,))):
            yield _load(file, file.certificate)


def _agent_keys(stack: contextlib.ExitStack) -> Sequence[paramiko.PKey]:
    try:
        return stack.enter_context(contextlib.closing(paramiko.Agent())).get_keys()
    except (paramiko.SSHException, OSError):
        return ()


@lru_cache(maxsize=16)
def _load(file: KeyFile, certificate: Path | None) -> paramiko.PKey:
    key = file.key()
    kind: type[paramiko.PKey] = paramiko.Ed25519Key
    if isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        kind = paramiko.RSAKey if isinstance(key, rsa.RSAPrivateKey) else paramiko.ECDSAKey
    loaded = kind.from_private_key(io.StringIO(private_text(key).decode()))
    if certificate:
        loaded.load_certificate(str(certificate))
    return loaded


def key_text(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def is_key_text(text: str) -> bool:
    try:
        serialization.load_ssh_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        return False
    return True


def fingerprint(text: str) -> str:
    hashed = hashlib.sha256(base64.b64decode(text.split()[1])).digest()
    return "SHA256:" + base64.b64encode(hashed).decode().rstrip("=")


def known_hosts(path: str) -> paramiko.HostKeys:
    """One odd line must not hide the others, as it does in paramiko's own loader."""
    keys = paramiko.HostKeys()
    with contextlib.suppress(OSError):
        for line in map(str.strip, Path(path).expanduser().read_text(errors="replace").splitlines()):
            with contextlib.suppress(paramiko.SSHException, paramiko.hostkeys.InvalidHostKey, ValueError):
                entry = None if line[:1] in "#@" else paramiko.hostkeys.HostKeyEntry.from_line(line)
                if entry and entry.key:
                    for name in entry.hostnames:
                        keys.add(name, entry.key.get_name(), entry.key)
    return keys

"""The keys that we log in with, in the order in which they are offered."""

import contextlib
import io
import os
from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from itertools import chain

import paramiko
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from paramiko.pkey import PublicBlob

from orchestrator.remote.agent import HeldKey, agent_keys
from orchestrator.remote.certificates import Certificate, certificates_at
from orchestrator.remote.private_keys import KeyFile, private_text
from orchestrator.remote.shell import AccessDenied


def login_keys(
    key_files: Sequence[str], certificate_files: Sequence[str], agent: str | None, only_these: bool
) -> Generator[paramiko.PKey, None, None]:
    """Each key with its certificates and then without, since a certificate may have expired."""
    certificates = certificates_at(*certificate_files, *(f"{name}-cert.pub" for name in key_files))
    offered: set[bytes] = set()
    with agent_keys(agent) as held:
        for key in _in_order(key_files, certificates, held, only_these):
            for certificate in certificates:
                if certificate.key == key.asbytes() and certificate.blob not in offered:
                    offered.add(certificate.blob)
                    yield _Certified(key, certificate)
            if key.asbytes() not in offered:
                offered.add(key.asbytes())
                yield key


def _in_order(
    names: Sequence[str], certificates: Sequence[Certificate], held: Sequence[HeldKey], only_these: bool
) -> Iterator[paramiko.PKey]:
    """The configured keys, then the agent's others. A passphrase is the last resort."""
    skipped = () if only_these and len(names) == 1 else (AccessDenied,)  # Else the user must hear why.
    files = []
    for name in names:
        with contextlib.suppress(*skipped):
            files += [KeyFile.read(path) for path in (name, f"{name}.pub") if _exists(path)][:1]
    unheld, others = list(files), []
    for key in held:
        certificate = Certificate.parse(key.blob)
        plain = certificate.key if certificate else key.blob
        if own := [file for file in files if file.is_for(plain)]:
            unheld = [file for file in unheld if file not in own or certificate]
        if own or any(plain == each.key for each in certificates):
            yield key
        elif not only_these:
            others.append(key)

    def loaded(is_locked: bool) -> Iterator[paramiko.PKey]:
        for file in unheld:
            with contextlib.suppress(*skipped):
                if file.is_locked == is_locked:
                    yield _load(file)

    yield from chain(loaded(is_locked=False), others, loaded(is_locked=True))


def _exists(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name))


@lru_cache(maxsize=16)
def _load(file: KeyFile) -> paramiko.PKey:
    key = file.key()
    if isinstance(key, rsa.RSAPrivateKey):  # From its text it would be checked again, which takes long.
        return paramiko.RSAKey(key=key)
    kind = paramiko.ECDSAKey if isinstance(key, ec.EllipticCurvePrivateKey) else paramiko.Ed25519Key
    return kind.from_private_key(io.StringIO(private_text(key).decode()))


class _Certified(paramiko.PKey):
    def __init__(self, key: paramiko.PKey, certificate: Certificate) -> None:
        self._key, self.public_blob = key, PublicBlob(certificate.kind, certificate.blob)

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        return self._key.sign_ssh_data(data, algorithm)

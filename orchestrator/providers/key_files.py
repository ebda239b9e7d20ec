"""SSH keys that we make for a cloud account, in the files and the format that Ray uses."""

import os
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.remote.private_keys import KeyFile, public_text
from orchestrator.remote.shell import AccessDenied


def ssh_folder() -> Path:
    return Path.home() / ".ssh"


def ensure_key(path: Path) -> None:
    """Of two launches that race, one writes the file and both use it."""
    if path.exists():
        return
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as partial:
        partial.write(pem)
        partial.flush()
        try:
            os.link(partial.name, path)
        except FileExistsError:
            return


def public_key(path: Path) -> str:
    try:
        return public_text(KeyFile.read(str(path)).key())
    except AccessDenied as error:
        raise ProviderError(Refusal.FATAL, str(error)) from error

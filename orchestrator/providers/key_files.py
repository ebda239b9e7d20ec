"""SSH keys that we make for a cloud account, in the files and the format that Ray uses."""

import os
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from orchestrator.model.machines import ProviderError, Refusal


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
    content = path.read_bytes()
    load = serialization.load_ssh_private_key if b"OPENSSH" in content else serialization.load_pem_private_key
    try:
        key = load(content, None).public_key()
    except (ValueError, TypeError) as error:
        raise ProviderError(Refusal.FATAL, f"{path} is not a private key without a passphrase") from error
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()

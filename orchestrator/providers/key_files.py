"""SSH keys that we make for a cloud account, in the files and the format that Ray uses."""

import contextlib
import os
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from orchestrator.providers.contract import fatal
from orchestrator.remote.private_keys import KeyFile, private_text, public_text
from orchestrator.remote.shell import AccessDenied


def ensure_key(path: Path) -> None:
    """Of two launches that race, one writes the file and both use it."""
    if path.exists():
        return
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as partial:
        partial.write(private_text(key, serialization.PrivateFormat.TraditionalOpenSSL))
        partial.flush()
        with contextlib.suppress(FileExistsError):
            os.link(partial.name, path)


def public_key(path: Path) -> str:
    try:
        return public_text(KeyFile.read(str(path)).key())
    except AccessDenied as error:
        raise fatal(str(error)) from error

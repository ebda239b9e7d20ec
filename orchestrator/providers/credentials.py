"""Cloud settings that exist only in the login shell that Ray runs in."""

import contextlib
import os

from orchestrator.model.failures import HostError
from orchestrator.model.head_files import HeadFiles
from orchestrator.remote.session import Session


def variables_in(environ: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in environ.split(b"\0"))
    return {name: value for name, _, value in pairs}


def adopt_login_environment(head: Session, files: HeadFiles, prefixes: tuple[str, ...]) -> None:
    """Called before each new client on the head, as the head's setup may only just have written them."""
    found = {}
    with contextlib.suppress(HostError):  # The SDK then says which credentials it misses.
        found = variables_in(head.login_output("env -0"))
    found |= files.borrowed_environment()
    os.environ.update({name: value for name, value in found.items() if name.startswith(prefixes)})

"""Cloud settings that exist only in the login shell that Ray runs in."""

import contextlib
import os

from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine
from orchestrator.remote.calls import Caller, CallFailed, decode
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import ConnectionLost

_PRINT = r"""printf '\n@rf\tenvironment\t%s\n' "$(env -0 | base64 | tr -d '\n')" """


def variables_in(encoded: str) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in decode(encoded).split(b"\0"))
    return {name: value for name, _, value in pairs}


def login_environment(caller: Caller) -> dict[str, str]:
    return next((variables_in(encoded) for _, encoded in caller.call("in_login_shell", _PRINT)), {})


def adopt_login_environment(files: HeadFiles, prefixes: tuple[str, ...]) -> None:
    """Called before each new client on the head, as the head's setup may only just have written them."""
    found = {}
    with contextlib.suppress(CallFailed, ConnectionLost):  # The SDK then says which credentials it misses.
        found = login_environment(Caller(LocalShell(), "", Machine("", "", "").host))
    found |= files.borrowed_environment()
    os.environ.update({name: value for name, value in found.items() if name.startswith(prefixes)})

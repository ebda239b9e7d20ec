"""Cloud settings that exist only in the login shell that Ray runs in."""

import os

from orchestrator.model.machines import Machine
from orchestrator.remote.calls import Caller, CallFailed, decode
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import ConnectionLost

_PREFIXES = ("AWS_", "GOOGLE_", "CLOUDSDK_", "GCE_", "NO_GCE_", "HTTPLIB2_")
_PRINT = r"""printf '\n@rf\tenvironment\t%s\n' "$(env -0 | base64 | tr -d '\n')" """


def adopt_login_environment() -> None:
    """Called before each new client on the head, as the head's setup may only just have written them."""
    try:
        replies = Caller(LocalShell(), "", Machine("", "", "")).call("in_login_shell", _PRINT)
    except (CallFailed, ConnectionLost):
        return  # The SDK then says which credentials it misses.
    for _, encoded in replies:
        pairs = (os.fsdecode(entry).partition("=") for entry in decode(encoded).split(b"\0"))
        os.environ.update({name: value for name, _, value in pairs if name.startswith(_PREFIXES)})

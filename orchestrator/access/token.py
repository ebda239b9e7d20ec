"""Brings a cluster's token to this machine, for Ray's own tools."""

import contextlib
import os
import shlex
from pathlib import Path

from orchestrator.content.store import write_whole
from orchestrator.gcs.endpoint import token_in
from orchestrator.launcher.head import Head
from orchestrator.model.text import slug


def bring_token(head: Head) -> str:
    """Gives what there is to say. One that this machine has already may be another cluster's, and stays."""
    if (token := head.token()) is None:
        return ""
    usual, own = (
        Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"),
        token_in(os.environ),
    )
    if own == token:
        return f"Ray's tools here have its token{'' if 'RAY_AUTH_TOKEN' in os.environ else f', in {usual}'}."
    with contextlib.suppress(OSError):
        if own is None and not head.spec.traits.shares_our_machine:
            write_whole(usual, token.encode())
            return f"Its token is now in {usual}, where Ray's tools look."
        path = Path.home() / ".rayfleet" / "tokens" / slug(head.spec.name)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(path, token.encode())
        unset = "unset RAY_AUTH_TOKEN; " * ("RAY_AUTH_TOKEN" in os.environ)
        exported = f"export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH={shlex.quote(str(path))}"
        return f"Ray's tools need its token:\n  $ {unset}{exported}"
    return "If it asks for a token, that is in ~/.ray/auth_token on the head."

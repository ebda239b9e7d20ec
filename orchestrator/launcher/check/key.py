"""The file in `auth.ssh_private_key`. The head logs in to worker nodes with it, and has no agent."""

import os
from collections.abc import Iterator
from functools import partial

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.errors import LaunchError
from orchestrator.model.checks import Check
from orchestrator.remote.login import has_key
from orchestrator.remote.private_keys import KeyFile
from orchestrator.remote.shell import AccessDenied

_FIX = "name an RSA, ECDSA or Ed25519 private key that you can read in `auth.ssh_private_key`"


def check_key(spec: ClusterSpec) -> Iterator[Check]:
    """It asks for no passphrase. A file that is missing is among what `validate` finds."""
    name, line = spec.auth.ssh_private_key, partial(Check, "key", "")
    if not name or spec.traits.shares_our_machine or not os.path.isfile(os.path.expanduser(name)):
        return
    try:
        file = KeyFile.read(name)
        if spec.traits.fixed_hosts and (file.is_locked or b"PRIVATE KEY" not in file.content):
            return  # The head then gets a key of its own, and the logins show whether this one works.
        if file.is_locked:
            detail = f"{name} has a passphrase; a new head needs it unlocked, so `up` must ask on a terminal"
            yield line("warning", detail, "in a script, use a key without one")
        else:
            file.key()
            yield line("ok", f"{name} is a private key that the head can use")
    except AccessDenied as error:
        yield line("failed", str(error), _FIX)


def require_key(bill: Bill) -> None:
    """Before a head is bought that could not be given the key. One that exists may have it already."""
    spec = bill.client.spec
    if not (spec.traits.bills and spec.auth.ssh_private_key and (spec.max_workers or not has_key(spec))):
        return
    if (has_key(spec) and all(each.result == "ok" for each in check_key(spec))) or any(
        m.is_head for m in bill.machines()
    ):
        return
    try:
        file = KeyFile.read(spec.auth.ssh_private_key)
        if file.is_locked and not os.isatty(0):
            cause = f"{file.path} has a passphrase, and the head needs it unlocked"
            raise LaunchError(f"{cause}; run `up` on a terminal, or use a key without one")
        file.key()
    except AccessDenied as error:
        raise LaunchError(f"{error}; {_FIX}") from error

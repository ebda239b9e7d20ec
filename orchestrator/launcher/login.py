"""Keeps the coordinator's login current, since the head's steps and Ray inherit it."""

import contextlib
import time
from dataclasses import replace

from orchestrator.jobs.head_login import request_file
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.model.control import Status
from orchestrator.model.failures import NodeError
from orchestrator.remote.session import Line
from procs.worker import JobContext

_LOGIN_SECONDS = 20.0
_AWAIT_REQUEST = 'for ((n = $2; n; n--)); do [[ -O $1 ]] && break; sleep 0.05; done; is_ours "$1"'
# All that a login gives its processes, less what differs in each. After a reboot the login is cron's.
_DESCRIBE = """
now=$({ boot; id -G; umask; ulimit -Ha; ulimit -Sa
    export -p | grep -vE '^declare -x (SSH_|XDG_SESSION_|KRB5CCNAME|OLDPWD|SHLVL)'; } | sha256sum)
"""


def has_login_changed(head: Head) -> bool:
    """Whether that of this connection is unlike the one that started the coordinator."""
    compare = 'read_line "$1/login"; [[ $line == "$now" ]] || reply changed'
    return not head.session.shell().is_local and bool(head.script(_DESCRIBE + compare, head.files.root))


def note_login(head: Head) -> None:
    """While no coordinator runs, and just before this connection starts one."""
    head.run(_DESCRIBE + 'write_line "$1/login" "$now"', head.files.root)


def pause_or_log_in(head: Head, status: Status, seconds: float, audience: Audience) -> None:
    """Every node waits for the head, so while that is being set up the pause is spent watching it."""
    if not any(node.head and node.state == "setting-up" for node in status.nodes):
        time.sleep(seconds)
    elif head.script(_AWAIT_REQUEST, request_file(head.files), round(seconds / 0.05)):
        _log_in(head, audience)


def _log_in(head: Head, audience: Audience) -> None:
    """On a second connection: the first shows the coordinator that somebody is there."""
    line = Line(head.session.line.connect)
    session = replace(head.session, line=line, patience=_LOGIN_SECONDS, context=JobContext())
    with contextlib.closing(Head(session)) as again:
        again.files = head.files
        try:
            session.shell()
        except NodeError as error:
            audience.warn(f"the head goes on with its old groups and limits: {error.failure.text}")
        else:
            if has_login_changed(again):
                _restart_coordinator(again)
                return
    _answer(head)


def _answer(head: Head) -> None:
    head.run('rm -f "$1"', request_file(head.files))


def _restart_coordinator(head: Head) -> None:
    try:
        with head.in_one_call():
            head.stop_coordinator()
            note_login(head)
            _answer(head)
    finally:  # Also on Ctrl-C, as worker nodes may be billing.
        head.start_coordinator()

"""Gives a cloud's worker node word that a coordinator lives. Without that it powers itself off in the end."""

import math
import shlex

from orchestrator.model.jobs import Watched
from orchestrator.remote.calls import Reply
from orchestrator.remote.library import shell_text
from orchestrator.remote.session import Session

_STILL_BILLED = "its cloud goes on billing for it until it is released"


def give_word(session: Session) -> Watched:
    return watched_by(session.run(call) if (call := word_for(session)) else [])


def word_for(session: Session) -> str:
    """The call, as shell text. Empty for a node that is not watched."""
    if session.host.is_head or not session.spec.traits.can_power_off:
        return ""
    settings, terms = session.spec.settings, ""
    if session.host.machine.bills_when_off:
        is_wanted = settings.orphan_minutes is not None
        return shlex.join(["reply", "cannot-power-off", _STILL_BILLED]) * is_wanted
    if settings.orphan_minutes is not None:
        limits = settings.orphan_minutes * 60, settings.busy_hold_minutes * 60, settings.busy_cpu_percent
        terms = " ".join(str(math.ceil(limit)) for limit in limits)
    return shlex.join(["keep_watch", terms, shell_text("watchdog.sh")])


def watched_by(replies: list[Reply]) -> Watched:
    return Watched(next((reply[1].strip() for reply in replies if reply[0] == "cannot-power-off"), ""))

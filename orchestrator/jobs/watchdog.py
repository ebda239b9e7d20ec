"""Gives a cloud's worker node word that a coordinator lives. Without that it powers itself off in the end."""

import math

from orchestrator.model.jobs import Watched
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.library import shell_text
from orchestrator.remote.session import Session


def give_word(session: Session) -> Watched:
    if session.host.is_head or not session.spec.traits.can_power_off:
        return Watched()
    settings, terms = session.spec.settings, ""
    if settings.orphan_minutes is not None:
        limits = settings.orphan_minutes * 60, settings.busy_hold_minutes * 60, settings.busy_cpu_percent
        terms = " ".join(str(math.ceil(limit)) for limit in limits)
    try:
        session.call("keep_watch", terms, shell_text("watchdog.sh"))
    except CallFailed as error:
        return Watched(str(error))
    return Watched()

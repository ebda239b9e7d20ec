"""How often, and how soon, a failed thing is tried again."""

from collections.abc import Iterable

from orchestrator.model.failures import Cause
from orchestrator.model.view import Bar

NEVER = float("inf")
ATTEMPTS = 3
RESTARTS = 5
STABLE_SECONDS = 600.0  # A node that stays ready this long has its restarts forgiven.

# Trying these again runs none of the user's commands, so on a private host it can go on for ever,
# with at most this long between tries.
ENDLESS = {Cause.UNREACHABLE: 5.0, Cause.PORT: 20.0, Cause.ACCESS: 600.0, Cause.INTERNAL: 60.0}
AWAITED_RETRIES = 6  # Of a provider's call, by `up`: about a minute. Throttling mostly passes sooner.
SETUP_STRIKES = 3
PROBE_SECONDS = 3600.0
_FORGOTTEN_SECONDS = 1800.0
_ROUNDING_SECONDS = 0.001


def just_before_next(moments: Iterable[float], now: float) -> float:
    """Until then, no comparison of the time with one of these comes out otherwise, however it is rounded."""
    return min([at for at in moments if at > now - _ROUNDING_SECONDS], default=NEVER) - _ROUNDING_SECONDS


def exponential(first: float, count: int, longest: float) -> float:
    return min(first * 2.0 ** min(max(count - 1, 0), 32), longest)


def retry_delay(cause: Cause, attempts: int) -> float | None:
    """None where only another `up` may try again."""
    if cause in ENDLESS:
        return exponential(5, attempts, ENDLESS[cause])
    return None if attempts >= ATTEMPTS or cause is Cause.RAY else exponential(10, attempts, 300)


def restart_delay(earlier_restarts: int) -> float:
    return 0.0 if earlier_restarts < 2 else exponential(5, earlier_restarts - 1, 60)


def bar_after_refusal(earlier: Bar | None, reason: str, now: float) -> Bar:
    """Sold out, over quota, or refused."""
    strikes = earlier.strikes + 1 if earlier and now - earlier.until < _FORGOTTEN_SECONDS else 1
    return Bar(reason, now, now + exponential(30, strikes, 600), strikes, bool(earlier and earlier.is_setup))


def bar_after_failed_node(earlier: Bar | None, reason: str, now: float) -> Bar:
    """A fresh node never became ready. After a few in a row it is the spec's fault, not the machines'."""
    strikes = earlier.strikes + 1 if earlier and earlier.is_setup else 1
    wait = PROBE_SECONDS if strikes >= SETUP_STRIKES else exponential(30, strikes, 600)
    failed = f"{strikes} new nodes in a row failed" if strikes > 1 else "a new node failed"
    return Bar(f"{failed}: {reason}", now, now + wait, strikes, is_setup=True)

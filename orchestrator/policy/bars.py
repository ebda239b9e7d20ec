"""How long a node type is left alone after it let us down."""

from orchestrator.model.view import Bar
from orchestrator.policy.backoff import exponential

SETUP_STRIKES = 3
PROBE_SECONDS = 3600.0
_FORGOTTEN_SECONDS = 1800.0


def after_refusal(earlier: Bar | None, reason: str, now: float) -> Bar:
    """Sold out, over quota, or refused."""
    strikes = earlier.strikes + 1 if earlier and now - earlier.until < _FORGOTTEN_SECONDS else 1
    return Bar(reason, now, now + exponential(30, strikes, 600), strikes, bool(earlier and earlier.is_setup))


def after_failed_node(earlier: Bar | None, reason: str, now: float) -> Bar:
    """A fresh node never became ready. After a few in a row it is the spec's fault, not the machines'."""
    strikes = earlier.strikes + 1 if earlier and earlier.is_setup else 1
    wait = PROBE_SECONDS if strikes >= SETUP_STRIKES else exponential(30, strikes, 600)
    failed = f"{strikes} new nodes in a row failed" if strikes > 1 else "a new node failed"
    return Bar(f"{failed}: {reason}", now, now + wait, strikes, is_setup=True)

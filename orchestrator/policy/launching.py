"""What a provider's reply means for a launch, the head's or a worker node's."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.config.costs import ROUNDING, Hourly
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Intent, Machine, ProviderError, Refusal
from orchestrator.model.nodes import DEADLINES, State
from orchestrator.model.text import digest
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.spending import headroom

_EAGER = "eager-"


@dataclass(frozen=True)
class Verdict:
    """A successor asks elsewhere, or for fewer. Without one or a refusal, it is settled or asked again."""

    intent: Intent  # As it now stands. One that is answered is withdrawn, and counts only what it made.
    successor: Intent | None = None
    refusal: str = ""
    news: str = ""
    unmade: frozenset[str] = frozenset()  # Machines that were listed while the cloud tried to make them.


def after_reply(
    intent: Intent, reply: ProviderReply, now: float, new_token: Callable[[], str], listings_work: bool
) -> Verdict:
    if (token := intent.request.token).startswith(_EAGER):
        new_token = partial(_next_eager_token, token)
    made, error = frozenset(machine.id for machine in reply.machines), reply.error
    if error and error.refusal is Refusal.RETRY:
        return _unanswered(replace(intent, arrived=intent.arrived | made), error, now, listings_work)
    if error and error.refusal is Refusal.FATAL:  # It may have refused only the repeat of a call that worked.
        made |= intent.arrived
    verdict = _answered(replace(intent, arrived=made), reply, now, new_token)
    return replace(verdict, unmade=intent.arrived - made)


def _answered(intent: Intent, reply: ProviderReply, now: float, new_token: Callable[[], str]) -> Verdict:
    request, error = intent.request, reply.error
    answered = replace(intent, request=replace(request, count=len(intent.arrived)), withdrawn_at=now)
    missing, refusal = intent.outstanding * (intent.withdrawn_at is None), error and error.refusal
    if missing and reply.has_more and refusal in (None, Refusal.ELSEWHERE, Refusal.NOT_HERE):
        successor = Intent(request.in_next_place(new_token(), reply.place, missing), now)
        news = f"no {request.node_type} in {reply.place}: {error}" if error else ""
        return Verdict(answered, successor, news=news)
    if missing > 1 and refusal is Refusal.QUOTA:  # A cloud may refuse all of a request of which some fits.
        return Verdict(answered, Intent(request.for_fewer(new_token(), missing // 2), now))
    if error:
        return Verdict(answered, refusal=f"{error.refusal.value}: {error}")
    is_let_down = not intent.arrived and intent.withdrawn_at is None
    return Verdict(answered, refusal="the provider has no machine to give" * is_let_down)


def _unanswered(intent: Intent, error: ProviderError, now: float, listings_work: bool) -> Verdict:
    text = str(error)
    news = f"launching {intent.request.node_type} will be tried again: {text}" * (text != intent.error)
    pause = backoff.exponential(1, intent.errors + 1, 30)
    alone_for = intent.alone_for + pause * (listings_work and not error.is_awaited)
    intent = replace(intent, errors=intent.errors + 1, error=text, is_awaited=error.is_awaited)
    intent = replace(intent, retry_at=now + pause, alone_for=alone_for)
    is_overdue = intent.alone_for > DEADLINES[State.REQUESTED]
    if is_overdue or intent.withdrawn_at is not None:  # This very call may have made machines.
        return Verdict(replace(intent, withdrawn_at=now), refusal=text * is_overdue)
    return Verdict(intent, news=news)


def eager_token(head: Machine, node_type: str) -> str:
    """Nothing in it or its successors is random, as two `up`s and a coordinator may each go on with it."""
    return f"{_EAGER}{digest(head.token)}-{digest(node_type)}"


def is_eager_for(head: Machine, token: str) -> bool:
    return token.startswith(f"{_EAGER}{digest(head.token)}-")


def _next_eager_token(token: str) -> str:
    return f"{token.rpartition('-')[0]}-{digest(token)}"


def missing_minimum(spec: ClusterSpec, have: Counter[str], hourly: Hourly) -> dict[str, int]:
    """By type: what the minimum lacks, as far as the limits and the cap have room beside the head."""
    room, cap, missing = spec.max_workers - have.total(), spec.settings.max_hourly_cost, {}
    left = math.inf if cap is None else cap + ROUNDING
    billing = +have + Counter([spec.head_node_type])
    prices = {name: 0.0 if cap is None else hourly.get(name) for name in (*billing, *spec.node_types)}
    for name, count in billing.items():
        left -= math.inf if (price := prices[name]) is None else price * count
    for name, each in spec.node_types.items():
        count, price = min(min(each.min_workers, each.max_workers) - have[name], room), prices[name]
        if price is None or left < 0:
            continue
        if (count := min(count, int(left / price)) if price else count) > 0:
            missing[name], room, left = count, room - count, left - count * price
    return missing


def beyond_limits(view: View) -> Iterator[str]:
    """The tokens of launches that the limits have no room for any more."""
    if headroom(view) < 0:  # One that is withdrawn may still have made machines, so that frees no room.
        yield from view.intents
    counts = view.counts_toward_limits()
    for token, intent in view.intents.items():
        name = intent.request.node_type
        counts[name] += intent.outstanding
        most = view.spec.node_types[name].max_workers if name in view.spec.node_types else -1
        if counts[name] > most or counts.total() > view.spec.max_workers:
            yield token

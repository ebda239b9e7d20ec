"""What a provider's reply means for a launch, the head's or a worker node's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Intent, Refusal
from orchestrator.model.nodes import DEADLINES, State
from orchestrator.model.view import View
from orchestrator.policy import backoff


@dataclass(frozen=True)
class Verdict:
    """With a successor, ask in the next place. Without that or a refusal, it is settled or asked again."""

    intent: Intent  # As it now stands. One that is answered is withdrawn, and counts only what it made.
    successor: Intent | None = None
    refusal: str = ""
    news: str = ""


def after_reply(
    intent: Intent, reply: ProviderReply, now: float, new_token: Callable[[], str], listings_work: bool
) -> Verdict:
    intent = replace(intent, arrived=intent.arrived | {machine.id for machine in reply.machines})
    request, error = intent.request, reply.error
    if error and error.refusal is Refusal.RETRY:
        return _unanswered(intent, str(error), now, listings_work)
    answered = replace(intent, request=replace(request, count=len(intent.arrived)), withdrawn_at=now)
    # A quota or a refusal holds in every zone.
    goes_on = reply.has_more and (error is None or error.refusal is Refusal.ELSEWHERE)
    if goes_on and intent.outstanding and intent.withdrawn_at is None:
        successor = Intent(request.in_next_place(new_token(), reply.place, intent.outstanding), now)
        news = f"no {request.node_type} in {reply.place}: {error}" if error else ""
        return Verdict(answered, successor, news=news)
    if error:
        return Verdict(answered, refusal=f"{error.refusal.value}: {error}")
    is_let_down = not intent.arrived and intent.withdrawn_at is None
    return Verdict(answered, refusal="the provider has no machine to give" * is_let_down)


def _unanswered(intent: Intent, error: str, now: float, listings_work: bool) -> Verdict:
    news = f"launching {intent.request.node_type} will be tried again: {error}" * (error != intent.error)
    pause = backoff.exponential(1, intent.errors + 1, 30)
    intent = replace(intent, errors=intent.errors + 1, error=error, retry_at=now + pause)
    intent = replace(intent, alone_for=intent.alone_for + pause * listings_work)
    is_overdue = intent.alone_for > DEADLINES[State.REQUESTED]
    if is_overdue or intent.withdrawn_at is not None:  # This very call may have made machines.
        return Verdict(replace(intent, withdrawn_at=now), refusal=error * is_overdue)
    return Verdict(intent, news=news)


def beyond_limits(view: View) -> Iterator[str]:
    """The tokens of launches that the limits have no room for any more."""
    counts = view.counts_toward_limits()
    for token, intent in view.intents.items():
        name = intent.request.node_type
        counts[name] += intent.outstanding
        most = view.spec.node_types[name].max_workers if name in view.spec.node_types else -1
        if counts[name] > most or counts.total() > view.spec.max_workers:
            yield token

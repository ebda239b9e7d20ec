"""Searches for the cheapest nodes that serve the needs: takes a few out of a draft, and buys again.

It counts its own steps and draws from a fixed sequence, so the same input always gives the same nodes.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.model.demand import Need, Purpose
from orchestrator.policy.scaling.loading import Draft, Loader, Option

_STEPS = 60_000  # About 50 ms.
_STEPS_FOR_WAITING_WORK = 4  # Times as many, while the limits might yet serve more.
_FEW_NEEDS, _FEW_REQUESTS, _FEW_OPTIONS = 10, 500, 25
_TRIES_A_CHOICE = 12  # Without a gain, for each pair of a need and an option that it fits.


class Score(NamedTuple):
    """Less is better. Each need counts by the share of it that waits, so a long queue starves no other."""

    waiting: tuple[float, ...]  # Of groups, and of what may have an accelerator bought for it.
    extra_accelerators: float
    plain_waiting: tuple[float, ...]
    spent: tuple[float, ...]  # By rank, the worst first.
    nodes: int


class Search:
    def __init__(
        self,
        options: Sequence[Option],
        needs: Mapping[Need, int],
        plain: Collection[Need],
        like: "Search | None" = None,
    ) -> None:
        """A part of a larger search gets as few steps as that."""
        self.loader = loader = Loader(options, list(needs), plain)
        self._counts, self._draws = list(needs.values()), _fractions()
        self._worth = loader.worth()
        self._ranks = sorted({each.rank for each in options}, reverse=True)
        self._turns = [
            need.purpose + len(Purpose) * (is_plain and need.purpose is not Purpose.GROUP)
            for need, is_plain in zip(needs, loader.is_plain, strict=True)
        ]
        self._urgency = [1000.0**-turn / count for turn, count in zip(self._turns, self._counts, strict=True)]
        # In a large problem a try costs more and gains less.
        size = max(len(needs) / _FEW_NEEDS, 1) ** 3 * max(sum(self._counts) / _FEW_REQUESTS, 1)
        size *= max(len(options) / _FEW_OPTIONS, 1) ** 2
        self.is_small = size < 100
        self._steps: float = like._steps if like else _STEPS / size

    def empty(self, limits: Mapping[str, float], accelerators: float = math.inf) -> Draft:
        return Draft([], list(self._counts), dict(limits), accelerators)

    def score(self, draft: Draft) -> Score:
        shares, spent = [0.0] * (2 * len(Purpose)), dict.fromkeys(self._ranks, 0.0)
        for turn, left, count in zip(self._turns, draft.left, self._counts, strict=True):
            shares[turn] += left / count
        for lot in draft.lots:
            option = self.loader.options[lot.option]
            spent[option.rank] += option.weight * lot.nodes
        waiting, costs = (tuple(round(n, 9) for n in each) for each in (shares, spent.values()))
        extra, nodes = max(-draft.accelerators, 0), sum(lot.nodes for lot in draft.lots)
        return Score(waiting[: len(Purpose)], extra, waiting[len(Purpose) :], costs, nodes)

    def completed(self, start: Draft, allowed: Sequence[int]) -> Draft:
        """The best buys first; or, if a limit then leaves work waiting, the largest."""
        loader, drafts = self.loader, []
        for worth, by_size in ((self._worth, False), (self._worth, True), (self._urgency, True)):
            options = ((n, loader.options[n]) for n in allowed)
            drafts.append(draft := start.copy())
            loader.top_up(draft, worth)
            loader.buy(draft, worth, {n: (0, 1.0) if by_size else (o.rank, o.weight) for n, o in options})
            if by_size:
                loader.trade_down(draft, 0, allowed)
            if not self._waiting(draft, allowed):
                break
        return min(drafts, key=self.score)

    def improved(
        self, best: Draft, allowed: Sequence[int], effort: float, until_served: bool = False
    ) -> Draft:
        loader, score = self.loader, self.score(best)
        tries = _TRIES_A_CHOICE * effort * sum(len(loader.fitting[n]) for n in allowed)
        began, in_vain, boost = loader.steps, 0, [1.0] * len(self._counts)
        draft, draft_score = best, score
        while allowed and ((waiting := self._waiting(best, allowed)) or not until_served):
            more = _STEPS_FOR_WAITING_WORK if waiting else 1
            if (
                loader.steps - began + 20 * len(best.lots) >= self._steps * effort * more
                or in_vain > tries * more
            ):
                break
            is_lax = bool(draft_score.extra_accelerators) or self._lacks_accelerators(draft)
            tried = self._varied(draft, allowed, boost if waiting else None, is_lax)
            tried_score, in_vain = self.score(tried), in_vain + 1
            # While work waits, it wanders among all that serve as much, and now and then among worse.
            if tried_score <= draft_score or (
                waiting and (tried_score[:3] <= score[:3] or in_vain % 40 == 0)
            ):
                draft, draft_score = tried, tried_score
            if tried_score < score:
                best, score, in_vain = tried, tried_score, 0
            if waiting:  # What is hard to place gets an earlier turn.
                boost = [min(b * 1.1, 50) if n else b**0.97 for b, n in zip(boost, tried.left, strict=True)]
        return best

    def _varied(
        self, start: Draft, allowed: Sequence[int], boost: Sequence[float] | None, is_lax: bool
    ) -> Draft:
        """`boost` is given while work waits."""
        loader, draft, draw = self.loader, start.copy(), self._draws.__next__
        loader.steps += 10 + len(draft.lots)
        draft.may_add_accelerators = is_lax and draw() < 0.7
        taken_out = self._take_out(draft)
        draft.spread = 1 + int(taken_out * draw() ** 0.5) * (draw() < 0.3)
        noise, base = 3 * draw() ** 2, self._urgency if boost and draw() < 0.2 else self._worth
        worth = [each * (1 + noise * draw()) * (boost[n] if boost else 1) for n, each in enumerate(base)]
        if draw() < 0.7:
            loader.top_up(draft, worth)
        first = len(draft.lots)
        if draw() < 0.5:  # The best buy for one node is not always part of the cheapest set.
            option = allowed[int(draw() * len(allowed))]
            if loader.affordable(draft, option, 1) and (lot := loader.new_lot(draft, option, worth)):
                loader.add(draft, lot)
        options = {n: loader.options[n] for n in allowed}
        # A charge for each node stands in for the limit on their number.
        charge = 4 * draw() ** 2 * max(each.weight for each in options.values()) * (draw() < 0.5)
        is_ranked = not boost or draw() < 0.5
        burdens = {
            n: (o.rank * is_ranked, (o.weight + charge) * (1 + draw() / 5)) for n, o in options.items()
        }
        loader.buy(draft, worth, burdens)
        loader.trade_down(draft, first, allowed)
        loader.top_up(draft, worth)
        return draft

    def _take_out(self, draft: Draft) -> int:
        draw, before = self._draws.__next__, sum(lot.nodes for lot in draft.lots)
        is_afresh = draw() < 0.15
        for _ in range(len(draft.lots) if is_afresh else min(1 + int(4 * draw()), len(draft.lots))):
            index = int(draw() * len(draft.lots))
            nodes = draft.lots[index].nodes
            self.loader.remove(draft, index, nodes if is_afresh else round(nodes ** draw()))
        return before - sum(lot.nodes for lot in draft.lots)

    def _waiting(self, draft: Draft, allowed: Sequence[int]) -> bool:
        """Whether a need is left that some option fits."""
        left, fitting = draft.left, self.loader.fitting
        return any(left) and any(left[n] for option in allowed for n in fitting[option])

    def _lacks_accelerators(self, draft: Draft) -> bool:
        return any(left and not plain for left, plain in zip(draft.left, self.loader.is_plain, strict=True))


def _fractions() -> Iterator[float]:
    state = 1
    while True:
        state = state * 48271 % 2147483647
        yield state / 2147483647

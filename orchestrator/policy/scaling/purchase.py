"""Which of the offers to buy, for needs that the nodes at hand have no room for."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.model.demand import Need
from orchestrator.model.plan import Basket, Choice
from orchestrator.model.text import names
from orchestrator.policy.scaling.bins import Bin
from orchestrator.policy.scaling.loading import Draft, Option
from orchestrator.policy.scaling.packing import accelerators_in
from orchestrator.policy.scaling.search import Search
from orchestrator.policy.scaling.supply import NODES, Offer, Stock
from orchestrator.policy.scaling.weights import weights

_SIDE_EFFORT = 0.3  # Of the searches beside the main one.


@dataclass(frozen=True, eq=False)
class Item:
    source: Offer | Bin  # A bin is a node at hand, whose load is chosen together with the new nodes'.
    nodes: int
    load: tuple[tuple[Need, int], ...]  # Of each node, or of each new machine.


def worth_buying(stock: Stock, needs: Collection[Need], excused: Collection[Need]) -> list[Offer]:
    """`excused` may have an accelerator bought for them, though a node without one would fit."""

    def is_of_use(offer: Offer) -> bool:
        is_plain = not accelerators_in(offer.shape.resources)
        return any(offer.fits(n) and (is_plain or n in excused or not stock.is_plain(n)) for n in needs)

    return list(filter(is_of_use, stock.available()))


class Purchase:
    def __init__(
        self, stock: Stock, needs: Mapping[Need, int], excused: Collection[Need], at_hand: Sequence[Bin]
    ) -> None:
        self._stock, self._needs = stock, needs
        self._offers = worth_buying(stock, needs, excused)
        self._sources: list[Offer | Bin] = [*self._offers, *at_hand]
        has_accelerator = any(accelerators_in(offer.shape.resources) for offer in self._offers)
        self._plain = {n for n in needs if has_accelerator and n not in excused and stock.is_plain(n)}
        self._limits = stock.limits() | {f"node {n}": 1.0 for n in range(len(at_hand))}
        self._options = _options(stock, self._offers)
        self._options += [Option(b.free, b.size, -1, 0, [(f"node {n}", 1)]) for n, b in enumerate(at_hand)]
        self._all = range(len(self._sources))
        self._search = Search(self._options, needs, self._plain)

    def is_hopeless(self) -> bool:
        return self._search.loader.is_hopeless(self._search.empty(self._limits))

    def problem(self) -> object:
        """All that a search depends on."""
        return repr((self._needs, sorted(map(repr, self._plain)), self._limits, self._options))

    def any_that_serves(self, starts: Sequence[Sequence[Item]], effort: float) -> tuple[list[Item], bool]:
        """Stops at the first set that leaves nothing waiting. Gives whether it found one."""
        draft = self._solve(starts, effort, until_served=True)
        return self._items(draft), not any(draft.left)

    def cheapest(self, starts: Sequence[Sequence[Item]], effort: float) -> tuple[list[Item], Choice | None]:
        """It serves no less than any of `starts`."""
        search, best = self._search, self._solve(starts, effort)
        if not self._basket(best).nodes:
            return self._items(best), None
        other = self._runner_up(best, effort * _SIDE_EFFORT)
        if other and search.score(other) < search.score(best):
            best, other = other, best
        runner_up = self._basket(other) if other else None
        choice = Choice(self._stock.now, self._served(best), self._basket(best), runner_up)
        if other and self._worst_rank(other) > self._worst_rank(best):
            choice = replace(choice, by="priority")
        elif any(each and each.hourly is None for each in (choice.chosen, runner_up)):
            choice = replace(choice, by="size")
        return self._items(best), choice if choice.chosen.nodes else None

    def _solve(self, starts: Sequence[Sequence[Item]], effort: float, until_served: bool = False) -> Draft:
        """Plain work uses what GPU nodes have to spare, and has a GPU added only where that is cheaper."""
        search, accelerators = self._search, math.inf
        if self._plain:
            starts = [*starts, self._without_plain_work(self._options, effort * _SIDE_EFFORT)]
            accelerators = max(map(_accelerators, starts))
        best = search.completed(self._draft((), accelerators), self._all)
        for start in filter(None, starts) if any(best.left) or search.is_small else ():
            best = min(best, search.completed(self._draft(start, accelerators), self._all), key=search.score)
        best = search.improved(best, self._all, effort, until_served)
        if self._plain and any(best.left) and best.limits[NODES] < 1:
            best = self._on_fewer_gpu_nodes(best, accelerators, effort, until_served)
        if self._plain and not (until_served or any(best.left)):
            best.accelerators = math.inf
            best = search.improved(best, self._all, effort * _SIDE_EFFORT)
        return best

    def _on_fewer_gpu_nodes(
        self, best: Draft, accelerators: float, effort: float, until_served: bool
    ) -> Draft:
        """Small GPU nodes must not use up max_workers either, though fewer and larger ones have more GPUs."""
        by_count = [replace(o, rank=0, weight=o.weight and 1 + o.accelerators / 1000) for o in self._options]
        search, fewest = self._search, self._without_plain_work(by_count, effort * _SIDE_EFFORT)
        if (more := _accelerators(fewest) - accelerators) <= 0:
            return best
        best.accelerators += more
        other = search.completed(self._draft(fewest, accelerators + more), self._all)
        return search.improved(min(best, other, key=search.score), self._all, effort, until_served)

    def _without_plain_work(self, options: Sequence[Option], effort: float) -> list[Item]:
        needs = {need: count for need, count in self._needs.items() if need not in self._plain}
        search = Search(options, needs, (), like=self._search)
        draft = search.completed(search.empty(self._limits), self._all)
        return self._items(search.improved(draft, self._all, effort), list(needs))

    def _runner_up(self, best: Draft, effort: float) -> Draft | None:
        search, spent = self._search, defaultdict[str, float](float)
        for lot in (each for each in best.lots if each.option < len(self._offers)):
            spent[self._offers[lot.option].node_type] += self._options[lot.option].weight * lot.nodes
        main = max(spent, key=spent.__getitem__)
        barred = {n for n, offer in enumerate(self._offers) if offer.node_type == main}
        allowed, draft = [n for n in self._all if n not in barred], best.copy()
        for index, lot in reversed(list(enumerate(best.lots))):
            if lot.option in barred:
                search.loader.remove(draft, index, lot.nodes)
        draft = search.improved(search.completed(draft, allowed), allowed, effort)
        ours, its = search.score(best), search.score(draft)
        return draft if (its.waiting, its.plain_waiting) <= (ours.waiting, ours.plain_waiting) else None

    def _draft(self, items: Sequence[Item], accelerators: float) -> Draft:
        """Of what the items hold, as much as is still needed."""
        loader, draft = self._search.loader, self._search.empty(self._limits, accelerators)
        places = {need: n for n, need in enumerate(self._needs)} if items else {}
        options = {id(source): n for n, source in enumerate(self._sources)}
        for item in (each for each in items if id(each.source) in options):
            load = tuple((places[need], count) for need, count in item.load if need in places)
            if load and (lot := loader.holding(options[id(item.source)], load)):
                loader.add_as_needed(draft, lot, item.nodes)
        return draft

    def _items(self, draft: Draft, needs: Sequence[Need] = ()) -> list[Item]:
        needs = needs or list(self._needs)
        return [
            Item(self._sources[lot.option], lot.nodes, tuple((needs[n], count) for n, count in lot.load))
            for lot in draft.lots
        ]

    def _basket(self, draft: Draft) -> Basket:
        nodes = Counter[str]()
        for lot in (each for each in draft.lots if each.option < len(self._offers)):
            nodes[self._offers[lot.option].node_type] += lot.nodes
        costs = [(self._stock.view.prices.of_type(name), count) for name, count in nodes.items()]
        known = [price * count for price, count in costs if price is not None]
        return Basket(dict(nodes.most_common()), round(sum(known), 9) if len(known) == len(costs) else None)

    def _served(self, draft: Draft) -> str:
        served = zip(self._needs.items(), draft.left, strict=True)
        return names([f"{count - left} x {need}" for (need, count), left in served if left < count], 3)

    def _worst_rank(self, draft: Draft) -> int:
        return max(self._options[lot.option].rank for lot in draft.lots)


def _options(stock: Stock, offers: Sequence[Offer]) -> list[Option]:
    """A host that has failed comes last, whatever its type's priority."""
    view = stock.view
    keys = [(view.failed_hosts.get(offer.host or "", 0), -offer.priority) for offer in offers]
    ranks = {key: n for n, key in enumerate(sorted(set(keys)))}
    weighed = weights((view.prices.of_type(offer.node_type), offer.room.left) for offer in offers)
    return [
        Option(o.room, o.room, ranks[key], weight, stock.uses(o), accelerators_in(o.room.left))
        for o, key, weight in zip(offers, keys, weighed, strict=True)
    ]


def _accelerators(items: Sequence[Item]) -> float:
    bought = ((item.source, item.nodes) for item in items if isinstance(item.source, Offer))
    return sum(accelerators_in(offer.room.left) * nodes for offer, nodes in bought)

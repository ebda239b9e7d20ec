"""One way to serve some needs: on the nodes that there are, and then on new ones."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.model.demand import Need, Purpose
from orchestrator.model.plan import Choice, Plan
from orchestrator.policy.scaling import reasons
from orchestrator.policy.scaling.bins import JUST_ORDERED, Bin
from orchestrator.policy.scaling.packing import accelerators_in, hardest_first
from orchestrator.policy.scaling.placement import Placement
from orchestrator.policy.scaling.purchase import Item, Purchase, worth_buying
from orchestrator.policy.scaling.shapes import Expectation, Shapes
from orchestrator.policy.scaling.supply import Offer, Stock, may_fit, room_of

_MOST_AT_HAND = 4
_MOST_VAIN_SEARCHES = 3


@dataclass(frozen=True)
class Ground:
    """What every attempt of a pass starts from."""

    bins: Sequence[Bin]
    stock: Stock
    shapes: Shapes
    earlier: Plan
    overdue: Collection[Need]  # Ray has had time to place them.
    in_vain: set[object] = field(default_factory=set)  # This pass's.


class Attempt:
    def __init__(self, ground: Ground, needs: Mapping[Need, int]) -> None:
        self.bins, self.stock = list(ground.bins), ground.stock.copy()
        self.explorers: list[tuple[Offer, str]] = []
        self.items: list[Item] = []  # Of its last purchase.
        self._ground, self._has_bought = ground, False
        self.placement = _on_existing(ground, needs)

    def buy(
        self,
        excused: Collection[Need],
        start: Sequence[Item] = (),
        effort: float | None = None,
        reason: Callable[[Need], str] = str,
    ) -> Choice | None:
        """For what is left. With no `effort`, any nodes that serve it will do."""
        placement, choice = self.placement, None
        if not (placement.left and worth_buying(self.stock, placement.left, excused)):
            return None
        # A few nodes at hand are loaded anew, as what they take decides what must be bought.
        movable = [each for each in placement.loads if not (each.is_stuck or self._has_bought)]
        at_hand = [Item(each, 1, placement.take_back(each)) for each in movable[-_MOST_AT_HAND:]]
        needs = hardest_first(placement.left)
        purchase = Purchase(self.stock, needs, excused, movable[-_MOST_AT_HAND:])
        if effort is None:
            self.items = self._any_that_serves(purchase, at_hand)
        else:
            self.items, choice = purchase.cheapest([at_hand, start], effort)
        for item in self.items:
            source, self._has_bought = item.source, True
            if isinstance(source, Offer):
                hosts = self.launch(source, reason(item.load[0][0]), item.nodes)
                loads = source.loads_by_host(item.load)
            else:
                hosts, loads = [source], [item.load]
            for where, load in zip(hosts, loads, strict=True):
                for need, count in load:
                    placement.count(where, need, count)
        return choice

    def _any_that_serves(self, purchase: Purchase, at_hand: Sequence[Item]) -> list[Item]:
        """A group may wait for days, and must not cost a search in each pass. Nor may many hold one up."""
        failed, earlier = self._ground.in_vain, self._ground.earlier.in_vain
        if purchase.is_hopeless():
            return purchase.any_that_serves([at_hand], effort=0)[0]
        problem = purchase.problem()
        may_search = problem not in earlier | failed and len(failed - earlier) < _MOST_VAIN_SEARCHES
        items, serves_all = purchase.any_that_serves([at_hand], effort=may_search)
        if not serves_all and (may_search or problem in earlier):
            failed.add(problem)
        return items

    def launch(self, offer: Offer, reason: str, nodes: int = 1) -> list[Bin]:
        """Gives a bin for each host of the machine."""
        self.stock.take(offer, reason, nodes)
        hosts = Bin.of_new_machine(offer.node_type, offer.expectation, JUST_ORDERED)
        for each in hosts:
            each.is_ordered, each.nodes = True, nodes
        self.bins += hosts
        return hosts

    def explore(self, need: Need) -> Bin | None:
        """One node at a time is launched to learn what its type has."""
        unknown = (each for each in self.bins if each.coming and each.expectation)
        if coming := next((each for each in unknown if _is_worth_a_look(each.expectation, need)), None):
            return coming
        offers = [each for each in self.stock.available() if _is_worth_a_look(each.expectation, need)]
        offers = reasons.without_needless_accelerators(offers, need, self.stock)
        if not offers:
            return None
        prices = self.stock.view.prices

        def merit(offer: Offer) -> tuple[float, ...]:
            price = prices.of_type(offer.node_type)
            return (
                offer.priority,
                not accelerators_in(offer.shape.resources),
                price is not None,
                -(price or 0),
            )

        self.explorers.append((max(offers, key=merit), f"to learn whether it has {Need(need.resources)}"))
        return self.launch(*self.explorers[-1])[0]


def _on_existing(ground: Ground, needs: Mapping[Need, int]) -> Placement:
    """A first fit may be looser than the packing that nodes were bought for, which must not buy more."""
    bins, overdue = ground.bins, ground.overdue
    tasks = {need for need in overdue if need.purpose is Purpose.TASK and need.accelerators}
    placement = Placement(needs).first_fit(bins, tasks)
    if placement.left and ground.earlier.loads:
        usable = [each for each in bins if not (each.is_stuck and tasks)]
        again = Placement(needs).repeat(ground.earlier.loads, usable).first_fit(bins, tasks)
        if not _is_ignored_by_ray(again, overdue) and _waiting(again, needs) < _waiting(placement, needs):
            placement = again
    if _is_ignored_by_ray(placement, overdue):
        placement = Placement(needs).first_fit(bins, {need for need in overdue if need.accelerators})
    return placement


def _is_ignored_by_ray(placement: Placement, overdue: Collection[Need]) -> bool:
    """All groups seem to fit on running nodes, and still Ray has not placed one."""
    if not any(need.purpose is Purpose.GROUP and need in placement.where for need in overdue):
        return False
    used = (
        each for need, where in placement.where.items() if need.purpose is Purpose.GROUP for each, _ in where
    )
    return not any(need.purpose is Purpose.GROUP for need in placement.left) and not any(
        b.coming for b in used
    )


def _waiting(placement: Placement, needs: Mapping[Need, int]) -> list[float]:
    shares = [0.0] * len(Purpose)
    for need, count in placement.left.items():
        shares[need.purpose] += count / needs[need]
    return shares


def _is_worth_a_look(expectation: Expectation | None, need: Need) -> bool:
    """It may fit, and is not already expected to."""
    if expectation is None or not may_fit(expectation, need):
        return False
    return room_of(expectation).capacity(need, 1) == 0

"""Which placement groups can be served whole. Half a group would cost money and run nothing."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from orchestrator.model.demand import Gang, Need, Purpose, group_label
from orchestrator.model.plan import Wait
from orchestrator.policy.scaling import reasons
from orchestrator.policy.scaling.attempt import Attempt, Ground
from orchestrator.policy.scaling.packing import accelerators_in, hardest_first, on_one_node
from orchestrator.policy.scaling.supply import Stock

_THOROUGH_REFUSALS = 10  # In one pass.


def needs_of(gangs: Iterable[Gang]) -> dict[Need, int]:
    needs = Counter[Need]()
    for gang in gangs:
        if gang.strategy == "STRICT_PACK":
            needs[on_one_node(gang.bundles)] += 1
        else:
            apart = group_label(gang.id) if gang.strategy == "STRICT_SPREAD" else None
            needs.update(Need.of(bundle, 0, apart, Purpose.GROUP) for bundle in gang.bundles)
    return hardest_first(needs)


@dataclass
class Admission:
    ground: Ground
    admitted: list[Gang] = field(default_factory=list)
    refused: dict[str, Wait] = field(default_factory=dict)  # By id.
    excused: set[Need] = field(default_factory=set)  # From the rule against GPU nodes for plain work.
    attempt: Attempt | None = None  # One that serves the admitted.

    def admit(self, gangs: Iterable[Gang]) -> None:
        """As many at once as will go, since thousands may wait."""
        waiting = deque(sorted(gangs, key=lambda each: (not each.strategy.startswith("STRICT"), each.id)))
        batch, refusals = len(waiting), dict[object, Wait]()  # By kind of group.
        while waiting:
            first = waiting[0]
            kind = first.strategy, first.bundles
            if batch > 1:
                if self._try(list(islice(waiting, batch))):
                    batch = min(batch, len(waiting)) // 2 or 1
                else:
                    waiting = deque(islice(waiting, batch, None))
                continue
            is_thorough = len(refusals) < _THOROUGH_REFUSALS
            wait = refusals.get(kind) or (None if is_thorough else self._nothing_to_buy(first))
            if wait := wait or self._try_alone(first):
                self.refused[first.id] = refusals[kind] = wait
            waiting.popleft()

    def _try_alone(self, gang: Gang) -> Wait | None:
        wait = self._try([gang])
        if wait and (excused := self._needs_accelerators(gang)):
            self.excused |= excused
            if wait := self._try([gang]):
                self.excused -= excused
        return wait

    def _nothing_to_buy(self, gang: Gang) -> Wait | None:
        """Then trying it would change only the words, as Ray places it by itself if there is room."""
        stock = self.attempt.stock if self.attempt else self.ground.stock
        if stock.available():
            return None
        waits = [_all_at_once(reasons.unplaced(need, stock, self.ground.bins)) for need in needs_of([gang])]
        return max(waits, key=lambda wait: wait.on == "no-type")

    def _try(self, gangs: Sequence[Gang]) -> Wait | None:
        attempt = Attempt(self.ground, needs_of([*self.admitted, *gangs]))
        attempt.buy(self.excused, reason=partial(reasons.launched_for, [*self.admitted, *gangs]))
        for need in attempt.placement.left:
            if not attempt.explore(need):
                return _all_at_once(reasons.unplaced(need, attempt.stock, attempt.bins, need in self.excused))
        self.admitted += gangs
        self.attempt = attempt
        return None

    def _needs_accelerators(self, gang: Gang) -> set[Need]:
        """Its plain needs, if nodes without accelerators could never hold them all."""
        ground, stock = self.ground, self.ground.stock
        if not any(accelerators_in(offer.shape.resources) for offer in stock.available()):
            return set()
        plain = {need: n for need, n in needs_of([gang]).items() if stock.is_plain(need)}
        if not plain or self.excused >= plain.keys():
            return set()
        heads = [each for each in ground.bins if each.name == stock.view.head.id]
        best = Stock.at_best(stock.view, ground.shapes, stock.now)
        attempt = Attempt(
            replace(ground, bins=heads, stock=best, earlier=replace(ground.earlier, loads=())), plain
        )
        attempt.buy(())
        return set() if all(map(attempt.explore, attempt.placement.left)) else set(plain) - self.excused


def _all_at_once(wait: Wait) -> Wait:
    return replace(wait, reason=f"it needs all at once: {wait.reason}")

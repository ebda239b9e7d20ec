"""Which placement groups can be served whole. Half a group would cost money and run nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.model.demand import Gang, Need, Purpose, group_label
from orchestrator.model.plan import Wait
from orchestrator.policy.scaling import reasons
from orchestrator.policy.scaling.attempt import Attempt, Ground
from orchestrator.policy.scaling.packing import accelerators_in, hardest_first, on_one_node
from orchestrator.policy.scaling.supply import Stock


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
        waiting = sorted(gangs, key=lambda each: (not each.strategy.startswith("STRICT"), each.id))
        batch = len(waiting)
        while waiting:
            wait = self._try(waiting[:batch])
            if wait and batch == 1 and (excused := self._needs_accelerators(waiting[0])):
                self.excused |= excused
                wait = self._try(waiting[:1])
                self.excused -= excused if wait else set()
            if wait is None:
                del waiting[:batch]
            elif batch > 1:
                batch = min(batch, len(waiting)) // 2 or 1
            else:
                kind = waiting[0].strategy, waiting[0].bundles
                self.refused |= {each.id: wait for each in waiting if (each.strategy, each.bundles) == kind}
                waiting = [each for each in waiting if each.id not in self.refused]

    def _try(self, gangs: Sequence[Gang]) -> Wait | None:
        attempt = Attempt(self.ground, needs_of([*self.admitted, *gangs]))
        attempt.buy(self.excused, reason=partial(reasons.launched_for, [*self.admitted, *gangs]))
        for need in attempt.placement.left:
            if not attempt.explore(need):
                wait = reasons.unplaced(need, attempt.stock, attempt.bins, need in self.excused)
                return replace(wait, reason=f"it needs all at once: {wait.reason}")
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

"""Words for why demand waits, from the same facts that the planner decided on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.model.demand import Gang, Need, Purpose
from orchestrator.model.plan import Pending, Wait
from orchestrator.model.text import names
from orchestrator.policy.scaling.bins import JUST_ORDERED, Bin
from orchestrator.policy.scaling.packing import accelerators_in, could_be_anywhere
from orchestrator.policy.scaling.supply import Offer, Stock, may_fit

_MOST_NAMES = 5


def launched_for(gangs: Sequence[Gang], need: Need) -> str:
    if need.purpose is not Purpose.GROUP:
        return (
            f"{'pending work needs' if need.purpose is Purpose.TASK else 'request_resources asks for'} {need}"
        )
    ids = names([gang.id[:8] for gang in gangs], 3)
    return f"placement group {ids} is pending" if len(gangs) == 1 else f"placement groups {ids} are pending"


def waiting_on(used: Sequence[Bin], to_learn: bool = False) -> Wait:
    coming = Counter[tuple[str, str]]()
    for each in dict.fromkeys(used):
        if each.coming:
            coming[each.name, each.coming] += each.nodes
    if not coming:
        roomy = list(dict.fromkeys(each.name for each in used))
        return Wait("ray", f"there is room on {names(roomy, _MOST_NAMES)}; Ray is placing it")
    nodes = names(
        [f"{f'{n} x ' * (n > 1)}{name} ({doing})" for (name, doing), n in coming.items()], _MOST_NAMES
    )
    if to_learn:
        fix = "give the node type its `resources`"
        return Wait("node", f"waiting for {nodes}, to learn what it has", fix)
    return Wait("node", f"waiting for {nodes}")


def held_back(pending: Pending, paused: str | None, speed: float) -> Pending:
    if JUST_ORDERED not in pending.wait.reason:
        return pending
    if paused:
        return replace(pending, wait=Wait("paused", f"nothing is launched: {paused}"))
    return replace(pending, wait=Wait("limit", f"upscaling_speed is {speed:g}", "`upscaling_speed: 1`"))


def without_needless_accelerators(offers: list[Offer], need: Need, stock: Stock) -> list[Offer]:
    """Plain work gets a GPU node only where no other kind of node could ever run it."""
    plain = [offer for offer in offers if not accelerators_in(offer.shape.resources)]
    return plain if len(plain) < len(offers) and stock.is_plain(need) else offers


def unplaced(need: Need, stock: Stock, bins: Sequence[Bin], is_excused: bool = False) -> Wait:
    types = stock.view.spec.node_types
    fitting = [
        o
        for o in stock.offers
        if o.fits(need) or (types[o.node_type].max_workers and may_fit(o.expectation, need))
    ]
    usable = fitting if is_excused else without_needless_accelerators(fitting, need, stock)
    kinds = list(dict.fromkeys(offer.node_type for offer in usable))
    allowed = [name for name in kinds if types[name].max_workers] or kinds
    allowed.sort(key=lambda name: stock.view.prices.of_type(name) or 0)  # The fix is for the first.
    waits = list(dict.fromkeys(filter(None, map(stock.obstacle, allowed))))
    if waits:
        kept = " (GPU nodes are kept for GPU work)" if len(usable) < len(fitting) else ""
        first = next((wait for wait in waits if wait.on == "capacity"), waits[0])
        return replace(first, reason="; ".join(wait.reason for wait in waits) + kept)
    if usable:
        return Wait("limit", "every host that it fits is in use", "add such a host to `provider.worker_ips`")
    if big_enough := [each.name for each in bins if each.size.capacity(need, 1)]:
        return Wait("limit", f"it fits only on {names(big_enough, _MOST_NAMES)}, which has no room now")
    return _no_type(need, stock)


def _no_type(need: Need, stock: Stock) -> Wait:
    shapes = [offer.shape for offer in stock.offers]
    for name, amount in need.resources:
        most = max((shape.resources.get(name, 0) for shape in shapes), default=0)
        if most < amount and not could_be_anywhere(name):
            has = f"the most is {most:g}" if most else "none has any"
            fix = f"add a node type with `resources: {{{name}: {amount:g}}}`"
            return Wait("no-type", f"no node type has {amount:g} {name}; {has}", fix)
    for term in need.selector:
        if not any(term.holds(shape.labels) for shape in shapes):
            has_example = term.values and not term.negated
            example = f" with `labels: {{{term.key}: {term.values[0]}}}`" if has_example else ""
            return Wait("no-type", f"no node type has the label {term}", f"add a node type{example}")
    return Wait("no-type", f"no one node type has all of {need}", "add a node type that does")

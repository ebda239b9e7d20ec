"""The planner: from demand to launches, with the reason why each part of the demand waits."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import attrgetter

from orchestrator.model.demand import Counted, Gang, Request, group_label, is_bundle_resource
from orchestrator.model.nodes import LEAVING, PIPELINE, State
from orchestrator.model.plan import Order, Pending, Plan, Wait
from orchestrator.model.view import View
from orchestrator.policy.leaving.holders import current_counts
from orchestrator.policy.node.health import doubt
from orchestrator.policy.scaling import packing, reasons
from orchestrator.policy.scaling.packing import Need, Room, fill, hardest_first, has_accelerator, least_of
from orchestrator.policy.scaling.shapes import Expectation, Shapes
from orchestrator.policy.scaling.supply import Bin, Offer, Stock, bins, may_fit

# Ray goes on listing work as pending for a moment after a new node has taken it.
SETTLING_SECONDS = 4.0
_NEEDS_IN_A_TRIAL = 20

Side = Callable[[Bin], Room]
Placed = dict[Need, list[tuple[Bin, int]]]
_FREE: Side = attrgetter("free")
_WHOLE: Side = attrgetter("whole")


def plan(view: View, now: float) -> Plan:
    planner = _Planner(view, now)
    paused = view.journal_error or doubt(view)
    head_is_coming = view.listed_at is not None and view.head.state in PIPELINE
    if not paused or (head_is_coming and not (view.journal_error or view.is_orphaned)):
        planner.meet_minimums()
    for_minimums = len(planner.stock.launched)
    if view.ray:
        demand = view.ray.demand
        planner.meet_floor(demand.floor)
        for gang in sorted(demand.gangs, key=lambda each: (not each.strategy.startswith("STRICT"), each.id)):
            planner.place_gang(gang)
        planner.place_tasks(_still_pending(view, demand.tasks, now))
    launched = planner.stock.launched
    allowed = 0 if paused else _ramp(view)
    pending = planner.pending
    if allowed < len(launched) - for_minimums:
        launched = launched[: for_minimums + int(allowed)]
        pending = [reasons.held_back(each, paused, view.spec.upscaling_speed) for each in pending]
    return Plan(_orders(launched), tuple(pending), frozenset(planner.wanted), frozenset(planner.reserved))


def _ramp(view: View) -> float:
    speed = view.spec.upscaling_speed
    if speed >= 1:
        return math.inf
    ready = sum(node.state is State.READY for node in view.workers)
    under_way = sum(node.state in PIPELINE for node in view.workers)
    under_way += sum(intent.outstanding for intent in view.intents.values())
    return max(max(math.ceil(speed * ready), 1) - under_way, 0)


def _orders(launched: list[tuple[Offer, str]]) -> tuple[Order, ...]:
    by_type: dict[str, list[tuple[Offer, str]]] = {}
    for offer, reason in launched:
        by_type.setdefault(offer.node_type, []).append((offer, reason))
    return tuple(
        Order(
            name,
            len(group),
            "; ".join(islice(dict.fromkeys(reason for _, reason in group), 3)),
            tuple(offer.host for offer, _ in group if offer.host),
        )
        for name, group in by_type.items()
    )


def _still_pending(view: View, tasks: Counted, now: float) -> dict[Request, int]:
    """Without what has most likely just begun on a new node, and what waits for its placement group."""
    counts = {r: n for r, n in tasks if not any(is_bundle_resource(name) for name, _ in r.resources)}
    for raylet in view.ray.nodes if view.ray else ():
        joined_at = view.joined_at.get(raylet.id, -math.inf)
        if raylet.alive and now - joined_at < SETTLING_SECONDS:
            in_use = Room(dict(raylet.used), raylet.labels)
            for request in counts:
                if view.pending_since.get(request, now) <= joined_at:
                    counts[request] -= in_use.take(Need.of(request), counts[request])
    return {request: count for request, count in counts.items() if count}


class _Planner:
    def __init__(self, view: View, now: float) -> None:
        self.view, self._shapes = view, Shapes(view)
        self.stock = Stock.of(view, self._shapes, now)
        self.pending: list[Pending] = []
        self.wanted: set[str] = set()
        self.reserved: set[str] = set()

    @cached_property
    def bins(self) -> list[Bin]:
        """Most passes have nothing to place, and never ask."""
        return bins(self.view, self._shapes)

    def meet_minimums(self) -> None:
        view = self.view
        have = current_counts(view, (node for node in view.workers if node.state not in LEAVING))
        for intent in view.intents.values():
            have[intent.request.node_type] += intent.outstanding
        for name, node_type in view.spec.node_types.items():
            for _ in range(node_type.min_workers - have[name]):
                offer = next((each for each in self.stock.available() if each.node_type == name), None)
                if offer is None:
                    break
                self._launch(offer, f"min_workers is {node_type.min_workers}")

    def meet_floor(self, floor: Counted) -> None:
        results = self._place_requests(dict(floor), _WHOLE, "request_resources asks for")
        for request, wait, count, where in results:
            self.reserved.update(where)
            if wait.on != "ray":
                self.pending.append(Pending("request_resources", request, count, wait))

    def place_tasks(self, counts: dict[Request, int]) -> None:
        for request, wait, count, where in self._place_requests(counts, _FREE, "pending work needs"):
            self.wanted.update(where)
            self.pending.append(Pending("task", request, count, wait))

    def place_gang(self, gang: Gang) -> None:
        """All or nothing: half a group would cost money and run nothing."""
        if gang.strategy == "STRICT_PACK":
            needs = {packing.merged(gang.bundles): 1}
        else:
            apart = group_label(gang.id) if gang.strategy == "STRICT_SPREAD" else None
            needs = hardest_first(Counter(Need.of(bundle, apart=apart) for bundle in gang.bundles))
        wait, purpose = None, f"placement group {gang.id[:8]} is pending"
        for fewest_nodes in (False, True):  # Under a limit, a looser fit on larger nodes may be the only one.
            before = [(each, each.free.copy()) for each in self.bins], self.stock.copy()
            left = dict(needs)
            placed = self._place(left, _FREE, lambda _: purpose, fewest_nodes)
            explorers = [self._explore(need) for need in left]
            if all(explorers):
                used = [each for where in placed.values() for each, _ in where]
                used += filter(None, explorers)
                self.wanted.update(each.name for each in used)
                self.pending.append(Pending("placement-group", gang, 1, reasons.waiting_on(used, bool(left))))
                return
            wait = wait or reasons.unplaced(list(left)[explorers.index(None)], self.stock, self.bins)
            for each, room in before[0]:
                each.free = room
            self.bins, self.stock = [each for each, _ in before[0]], before[1]
        assert wait is not None
        wait = replace(wait, reason=f"it needs all at once: {wait.reason}")
        self.pending.append(Pending("placement-group", gang, 1, wait))

    def _place_requests(
        self, counts: dict[Request, int], side: Side, purpose: str
    ) -> list[tuple[Request, Wait, int, list[str]]]:
        """Each request's next selector is tried only for what the one before left over."""
        results = []
        left = dict(counts)
        for choice in range(max((len(request.selectors) for request in counts), default=0)):
            askers: dict[Need, list[Request]] = {}
            for request in (each for each in left if left[each] and choice < len(each.selectors)):
                askers.setdefault(Need.of(request, choice), []).append(request)
            needs = hardest_first({need: sum(left[r] for r in requests) for need, requests in askers.items()})
            placed = self._place(needs, side, lambda n: f"{purpose} {Request(n.resources, (n.selector,))}")
            for need, where in placed.items():
                for is_coming in (False, True):
                    share = [(each, n) for each, n in where if bool(each.coming) is is_coming]
                    room, used = sum(n for _, n in share), [each for each, _ in share]
                    for request in askers[need]:
                        if count := min(room, left[request]):
                            room, left[request] = room - count, left[request] - count
                            results.append((request, reasons.waiting_on(used), count, [b.name for b in used]))
        for request, count in left.items():
            if count:
                results.append((request, self._last_resort(request), count, []))
        return results

    def _last_resort(self, request: Request) -> Wait:
        needs = [Need.of(request, choice) for choice in range(len(request.selectors))]
        for need in needs:
            if explorer := self._explore(need):
                return reasons.waiting_on([explorer], to_learn=True)
        waits = [reasons.unplaced(need, self.stock, self.bins) for need in needs]
        return next((wait for wait in waits if wait.on != "no-type"), waits[0])

    def _place(
        self, needs: dict[Need, int], side: Side, reason: Callable[[Need], str], fewest_nodes: bool = False
    ) -> Placed:
        """Counts needs on the nodes there are, then on new ones. What is left stays in `needs`."""
        least = least_of(needs)
        placed = self._fill_existing(needs, side, least)
        for need in list(needs):
            while need in needs and (offer := self._choose(need, needs, fewest_nodes, least)):
                room = Room(dict(offer.shape.resources), offer.shape.labels)
                load, why = list(fill(room, needs.items(), least)), reason(need)
                # The best node for a load stays the best while the same load is waiting.
                for _ in range(1 if offer.host else min(needs[each] // count for each, count in load)):
                    if self.stock.obstacle(offer.node_type):
                        break
                    new = self._launch(offer, why)
                    for each, count in load:
                        _note(placed, needs, each, new, side(new).take(each, count))
        return placed

    def _fill_existing(self, needs: dict[Need, int], side: Side, least: Need) -> Placed:
        placed: Placed = {}
        rooms = {each: side(each) for each in self.bins if side(each).capacity(least, 1)}
        for need, count in list(needs.items()):
            full = []
            for each, room in rooms.items():
                if taken := room.take(need, count):
                    _note(placed, needs, need, each, taken)
                    if not room.capacity(least, 1):
                        full.append(each)
                    if not (count := count - taken):
                        break
            for each in full:
                del rooms[each]
        return placed

    def _choose(self, need: Need, needs: dict[Need, int], fewest_nodes: bool, least: Need) -> Offer | None:
        offers = [each for each in self.stock.available() if each.fits(need)]
        offers = reasons.without_needless_accelerators(offers, need, self.stock)
        if len(offers) < 2:
            return next(iter(offers), None)
        batch = [(need, needs[need]), *islice((e for e in needs.items() if e[0] != need), _NEEDS_IN_A_TRIAL)]

        def merit(offer: Offer) -> tuple[float, ...]:
            share, taken = packing.trial(offer.shape.resources, offer.shape.labels, batch, least)
            has_failed = -self.view.failed_hosts.get(offer.host or "", 0)
            size = -offer.shape.resources.get("CPU", 0)
            return (taken if fewest_nodes else 0), has_failed, offer.priority, share, taken, size

        return max(offers, key=merit)

    def _explore(self, need: Need) -> Bin | None:
        """One node at a time is launched to learn what its type has."""
        unknown = (each for each in self.bins if each.coming and each.expectation)
        if coming := next((each for each in unknown if _is_worth_a_look(each.expectation, need)), None):
            return coming
        offers = [each for each in self.stock.available() if _is_worth_a_look(each.expectation, need)]
        offers = reasons.without_needless_accelerators(offers, need, self.stock)
        offer = max(offers, key=lambda o: (o.priority, not has_accelerator(o.shape.resources)), default=None)
        return self._launch(offer, f"to learn whether it has {Request(need.resources)}") if offer else None

    def _launch(self, offer: Offer, reason: str) -> Bin:
        self.stock.take(offer, reason)
        new = Bin.expected(f"a new {offer.node_type} node", offer.expectation, reasons.JUST_ORDERED)
        self.bins.append(new)
        return new


def _note(placed: Placed, needs: dict[Need, int], need: Need, where: Bin, count: int) -> None:
    placed.setdefault(need, []).append((where, count))
    if left := needs[need] - count:
        needs[need] = left
    else:
        del needs[need]


def _is_worth_a_look(expectation: Expectation | None, need: Need) -> bool:
    """It may fit, and is not already expected to."""
    if expectation is None or not may_fit(expectation, need):
        return False
    return Room(dict(expectation.shape.resources), expectation.shape.labels).capacity(need, 1) == 0

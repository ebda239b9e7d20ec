"""The planner: from demand to launches, with the reason why each part of the demand waits."""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import islice

from orchestrator.model.demand import Counted, Demand, Gang, Need, Purpose, Request, is_bundle_resource
from orchestrator.model.nodes import PIPELINE, Node, State
from orchestrator.model.plan import Choice, Order, Pending, Plan, Wait
from orchestrator.model.view import View
from orchestrator.policy.backoff import NEVER, just_before_next
from orchestrator.policy.census import census
from orchestrator.policy.leaving.holders import staying_counts
from orchestrator.policy.node.health import doubt, health
from orchestrator.policy.scaling import reasons
from orchestrator.policy.scaling.attempt import Attempt, Ground
from orchestrator.policy.scaling.bins import JUST_ORDERED, SETTLING_SECONDS, Bin, bins
from orchestrator.policy.scaling.groups import Admission, needs_of
from orchestrator.policy.scaling.packing import SLACK, hardest_first
from orchestrator.policy.scaling.placement import Placement
from orchestrator.policy.scaling.purchase import Item
from orchestrator.policy.scaling.shapes import Shapes
from orchestrator.policy.scaling.supply import Offer, Stock
from orchestrator.policy.spending import cap_obstacle

Asked = tuple[Purpose, Request]


def plan(view: View, now: float, earlier: Plan = Plan()) -> Plan:  # noqa: B008 - it is frozen
    missing, has_demand = _below_minimums(view), _has_demand(view)
    if not (missing or has_demand):  # As in most passes.
        return Plan()
    shapes = Shapes(view)
    stock, paused = Stock.of(view, shapes, now), view.journal_error or doubt(view)
    head_is_coming = view.listed_at is not None and view.head.state in PIPELINE
    may_launch = not paused or (head_is_coming and not (view.journal_error or view.is_orphaned))
    minimum, short = _meet_minimums(stock, missing) if may_launch else ([], {})
    if view.ray is None or not has_demand:
        return Plan(_orders(stock.launched), short=short)
    ordered = [each for o in minimum for each in Bin.of_new_machine(o.node_type, o.expectation, JUST_ORDERED)]
    ground = Ground(bins(view, shapes, now) + ordered, stock, shapes, earlier, _overdue(view, now))
    allowed = 0 if paused else _ramp(view)
    planner = _Planner(ground, view.ray.demand, effort=1 if allowed else 0)
    launched, pending, choice = planner.attempt.stock.launched, planner.pending, planner.choice
    if allowed < len(launched) - len(minimum):
        launched, choice = launched[: len(minimum) + int(allowed)], choice if allowed else None
        pending = [reasons.held_back(each, paused, view.spec.upscaling_speed) for each in pending]
    counted = planner.wanted(), planner.reserved(), planner.attempt.placement.summary()
    return Plan(_orders(launched), tuple(pending), *counted, frozenset(ground.in_vain), choice, short)


def grounds(view: View) -> object:
    """All that a plan depends on, beside the nodes and what has been learnt."""
    doubts = doubt(view), view.journal_error, view.listed_at is None, view.is_orphaned, view.doubted_at
    ray = view.ray and (view.ray.demand, view.ray.nodes)
    return view.deployment, ray, list(view.intents.values()), doubts


def grounds_of(view: View, node: Node) -> object:
    """All that a plan reads of a node."""
    known = node.host, node.state, node.trouble, node.lease.is_doomed, node.cluster_id
    return known, view.nodes.arrivals[node.id], health(view, node)


def holds_until(view: View, now: float) -> float:
    """Before then, time alone changes no plan."""
    if any(now < bar.until for bar in view.bars.values()):
        return now  # Its reasons count the seconds.
    if not _has_demand(view):
        return NEVER
    steady = (at for _, at in view.steady_since.values())
    began = (*view.joined_at.values(), *view.pending_since.values(), *steady)
    return just_before_next((at + SETTLING_SECONDS for at in began), now)


def _has_demand(view: View) -> bool:
    return view.ray is not None and view.ray.demand != Demand()


def _below_minimums(view: View) -> Counter[str]:
    have = staying_counts(view)
    for intent in view.intents.values():
        have[intent.request.node_type] += intent.outstanding
    return Counter({name: each.min_workers for name, each in view.spec.node_types.items()}) - have


def _meet_minimums(stock: Stock, missing: Counter[str]) -> tuple[list[Offer], dict[str, Wait]]:
    view, taken, short = stock.view, [], dict[str, Wait]()
    for name, node_type in view.spec.node_types.items():
        for _ in range(missing[name]):
            offer = next((each for each in stock.available() if each.node_type == name), None)
            if offer is None:
                short |= {name: wait} if (wait := cap_obstacle(view, name, stock.headroom)) else {}
                break
            stock.take(offer, f"min_workers is {node_type.min_workers}")
            taken.append(offer)
    return taken, short


def _ramp(view: View) -> float:
    speed = view.spec.upscaling_speed
    if speed >= 1:
        return math.inf
    ready = census(view).count(lambda kind: kind.is_first and kind.state is State.READY)
    under_way = census(view).count(lambda kind: kind.is_first and kind.state in PIPELINE)
    under_way += sum(intent.outstanding for intent in view.intents.values())
    return max(max(math.ceil(speed * ready), 1) - under_way, 0)


def _orders(launched: list[tuple[str, str | None, str]]) -> tuple[Order, ...]:
    by_type: dict[str, list[tuple[str | None, str]]] = {}
    for node_type, host, reason in launched:
        by_type.setdefault(node_type, []).append((host, reason))
    return tuple(
        Order(
            name,
            len(group),
            "; ".join(islice(dict.fromkeys(reason for _, reason in group), 3)),
            tuple(host for host, _ in group if host),
        )
        for name, group in by_type.items()
    )


def _overdue(view: View, now: float) -> set[Need]:
    """What has waited while no node joined, for longer than Ray takes to place work that fits."""
    demand, since = view.ray.demand if view.ray else Demand(), now - SETTLING_SECONDS
    tasks = (request for request, _ in demand.tasks if view.pending_since.get(request, now) < since)
    needs = {Need.of(request, n) for request in tasks for n in range(len(request.selectors))}
    gangs = [gang for gang in demand.gangs if view.pending_since.get(gang.id, now) < since]
    return needs.union(needs_of(gangs)) if max(view.joined_at.values(), default=now) < since else needs


def _still_pending(view: View, tasks: Counted, now: float) -> dict[Request, int]:
    """Without what has most likely just begun on a new node, and what waits for its placement group."""
    counts = {r: n for r, n in tasks if not any(is_bundle_resource(name) for name, _ in r.resources)}
    for raylet in view.ray.nodes if view.ray else ():
        joined_at = view.joined_at.get(raylet.id, -math.inf)
        if raylet.alive and now - joined_at < SETTLING_SECONDS:
            in_use = raylet.used
            for request in (each for each in counts if view.pending_since.get(each, now) <= joined_at):
                if all(term.holds(raylet.labels) for term in request.selectors[0]):
                    held = (int((in_use.get(name, 0) + SLACK) / amount) for name, amount in request.resources)
                    begun = min((counts[request], *held))
                    counts[request] -= begun
                    in_use |= {
                        name: in_use.get(name, 0) - amount * begun for name, amount in request.resources
                    }
    return {request: count for request, count in counts.items() if count}


class _Planner:
    """Groups, the floor and tasks are bought for together. A request's next selector gets what is left."""

    def __init__(self, ground: Ground, demand: Demand, effort: float) -> None:
        self.pending: list[Pending] = []
        self.choice: Choice | None = None
        self._ground, self._effort = ground, effort
        self._groups = groups = Admission(ground)
        self._explorers: set[str] = set()
        groups.admit(demand.gangs)
        tasks = _still_pending(ground.stock.view, demand.tasks, ground.stock.now)
        self._left: dict[Asked, int] = {(Purpose.FLOOR, request): count for request, count in demand.floor}
        self._left |= {(Purpose.TASK, request): count for request, count in tasks.items()}
        askers = self._askers(0)
        self.attempt = attempt = Attempt(ground, needs_of(groups.admitted) | self._needs(askers))
        for offer, reason in groups.attempt.explorers if groups.attempt else ():
            attempt.launch(offer, reason)
        self._buy(groups.attempt.items if groups.attempt else ())
        unplaced = [need for need in attempt.placement.left if need.purpose is Purpose.GROUP]
        if groups.attempt and not all(map(attempt.explore, unplaced)):  # It must not buy half a group.
            self.attempt, self.choice = groups.attempt, None
            self._explain_groups(demand.gangs)
            self._place_more(askers)
        else:
            self._explain_groups(demand.gangs)
            self._explain(askers, {})
        for choice in range(1, max((len(request.selectors) for _, request in self._left), default=0)):
            self._place_more(self._askers(choice))
        for (purpose, request), count in self._left.items():
            if count:
                self._note(purpose, request, count, self._last_resort(request))

    def wanted(self) -> frozenset[str]:
        where = self.attempt.placement.where.items()
        used = (
            each.name for need, places in where if need.purpose is not Purpose.FLOOR for each, _ in places
        )
        return frozenset(used) | self._explorers

    def reserved(self) -> frozenset[str]:
        """The floor is counted on cheap idle nodes first. If it needs a dear one too, that may spare some."""
        where = {
            n: places for n, places in self.attempt.placement.where.items() if n.purpose is Purpose.FLOOR
        }
        used = {each for places in where.values() for each, _ in places}
        if not any(each.is_idle for each in used) or any(each.is_ordered for each in used):
            return frozenset(each.name for each in used)
        kept = [each for each in self.attempt.bins if each in used]
        order = [each for each in kept if not each.is_idle] + [
            each for each in reversed(kept) if each.is_idle
        ]
        again = Placement({need: sum(n for _, n in places) for need, places in where.items()})
        return frozenset(each.name for each in (used if again.first_fit(order).left else again.loads))

    def _askers(self, choice: int) -> dict[Need, list[Asked]]:
        askers: dict[Need, list[Asked]] = {}
        for (purpose, request), count in self._left.items():
            if count and choice < len(request.selectors):
                askers.setdefault(Need.of(request, choice, None, purpose), []).append((purpose, request))
        return askers

    def _needs(self, askers: Mapping[Need, list[Asked]]) -> dict[Need, int]:
        return hardest_first(
            {need: sum(self._left[each] for each in asked) for need, asked in askers.items()}
        )

    def _place_more(self, askers: Mapping[Need, list[Asked]]) -> None:
        attempt, placement = self.attempt, self.attempt.placement
        if askers:
            attempt.bins = placement.singly(attempt.bins)
            before = {need: len(placement.where.get(need, ())) for need in askers}
            placement.left = self._needs(askers)
            placement.first_fit(attempt.bins, {need for need in self._ground.overdue if need.accelerators})
            self._buy(())
            self._explain(askers, before)

    def _buy(self, start: Sequence[Item]) -> None:
        reason = cache(partial(reasons.launched_for, self._groups.admitted))
        choice = self.attempt.buy(self._groups.excused, start, self._effort, reason)
        self.choice = self.choice or choice

    def _explain_groups(self, gangs: Sequence[Gang]) -> None:
        attempt, refused = self.attempt, self._groups.refused
        places = {need: deque(where) for need, where in attempt.placement.where.items()}
        for gang in self._groups.admitted:
            used, unknown = [], list[Bin]()
            for need, count in needs_of([gang]).items():
                queue = places.get(need, deque())
                while count and queue:
                    each, room = queue.popleft()
                    queue.extendleft([(each, room - count)] * (room > count))
                    used.append(each)
                    count -= min(room, count)
                unknown += filter(None, [attempt.explore(need)] if count else ())
            self._explorers.update(each.name for each in unknown)
            self.pending.append(
                Pending("placement-group", gang, 1, reasons.waiting_on(used + unknown, bool(unknown)))
            )
        self.pending += [Pending("placement-group", g, 1, refused[g.id]) for g in gangs if g.id in refused]

    def _explain(self, askers: Mapping[Need, list[Asked]], explained: Mapping[Need, int]) -> None:
        for need, asked in askers.items():
            where = self.attempt.placement.where.get(need, [])[explained.get(need, 0) :]
            for is_coming in (False, True):
                share = [(each, n) for each, n in where if bool(each.coming) is is_coming]
                room = sum(n for _, n in share)
                for key in asked:
                    if count := min(room, self._left[key]):
                        room, self._left[key] = room - count, self._left[key] - count
                        self._note(*key, count, reasons.waiting_on([each for each, _ in share]))

    def _note(self, purpose: Purpose, request: Request, count: int, wait: Wait) -> None:
        if purpose is Purpose.TASK:
            self.pending.append(Pending("task", request, count, wait))
        elif wait.on != "ray":
            self.pending.append(Pending("request_resources", request, count, wait))

    def _last_resort(self, request: Request) -> Wait:
        attempt, needs = self.attempt, [Need.of(request, choice) for choice in range(len(request.selectors))]
        for need in needs:
            if explorer := attempt.explore(need):
                return reasons.waiting_on([explorer], to_learn=True)
        waits = [reasons.unplaced(need, attempt.stock, attempt.bins) for need in needs]
        return next((wait for wait in waits if wait.on != "no-type"), waits[0])

"""A model of Ray's GCS and scheduler. It shares no code with the planner that it judges."""

import itertools
from collections import Counter, deque
from dataclasses import dataclass, field

from orchestrator.model.demand import Demand, Gang, Request
from orchestrator.model.inspection import Versions
from orchestrator.model.jobs import DrainReply
from orchestrator.model.ray_state import Answer, RayNode, RayOutage, RayState, RayWork

DEATH_DELAY = {"killed": 12, "silent": 63}
DEMAND_LAG = 1.0


@dataclass(eq=False)
class Work:
    bundles: list
    seconds: float
    strategy: str | None = None
    leaves_process_for: float = 0
    id: str = ""
    raylets: list = field(default_factory=list)
    ends_at: float | None = None
    done: bool = False


@dataclass(eq=False)
class Raylet:
    id: str
    instance: object
    total: dict
    started_at: float
    idle_since: float
    condition: str = "serving"
    listed_dead_at: float = float("inf")
    draining: bool = False
    deadlines: list = field(default_factory=list)  # Of the drains that it has accepted.
    held: list = field(default_factory=list)

    def left(self, name):
        return self.total.get(name, 0) - sum(bundle.get(name, 0) for _, bundle in self.held)

    def fits(self, bundle):
        return all(self.left(name) + 1e-9 >= amount for name, amount in bundle.items())


class ModelRay:
    def __init__(self, world):
        self.world = world
        self.version = "2.61.0"
        self.cluster_id, self.unreachable_until = None, 0
        self.raylets, self.work, self.floor = [], [], []
        self.drivers, self.actors, self.last_driver = (), (), 0
        self._ids = itertools.count(1)
        self._recent_demand, self._by_id = deque(), {}

    def start_raylet(self, instance):
        now = self.world.now
        if instance.machine.is_head:
            self.stop_gcs()
            self.cluster_id = f"gcs-{next(self._ids)}"
        if self.cluster_id:
            instance.raylet = Raylet(f"{next(self._ids):04x}", instance, instance.resources, now, now)
            self.raylets.append(instance.raylet)
            self._by_id[instance.raylet.id] = instance.raylet
        return self.cluster_id is not None

    def stop_gcs(self):
        for raylet in self.raylets:
            self.end(raylet)
        self.cluster_id, self.raylets, self._by_id = None, [], {}

    def end(self, raylet, how="exited"):
        if raylet is None or raylet.condition in ("exited", "killed"):
            return
        raylet.condition = "killed" if how == "exited" else how
        raylet.listed_dead_at = min(raylet.listed_dead_at, self.world.now + DEATH_DELAY.get(how, 0))
        for work in {work for work, _ in raylet.held}:
            self._lift(work)

    def submit(self, bundles, seconds, strategy=None, count=1, **options):
        new = [
            Work(bundles, seconds, strategy, id=f"{next(self._ids):036x}", **options) for _ in range(count)
        ]
        self.work += new
        return new

    def tick(self):
        now = self.world.now
        for work in self.work:
            if work.ends_at is not None and now >= work.ends_at:
                self._lift(work)
                work.done = True
        self.work = [work for work in self.work if not work.done]
        for raylet in self.raylets:
            if raylet.draining and not raylet.held and raylet.condition == "serving":
                self.end(raylet)
        for work in self.work:
            if work.ends_at is None:
                self._place(work)
        self._recent_demand.append((now, self._demand()))
        while len(self._recent_demand) > 1 and self._recent_demand[1][0] <= now - DEMAND_LAG:
            self._recent_demand.popleft()

    def look(self):
        now = self.world.now
        if self.cluster_id is None or now < self.unreachable_until:
            return RayOutage(now, "no reply", is_down=self.cluster_id is None)
        gangs = tuple(
            Gang(work.id, work.strategy, tuple(map(Request.of, work.bundles)))
            for work in self.work
            if work.strategy and work.ends_at is None
        )
        floor = tuple(Counter(map(Request.of, self.floor)).items())
        demand = Demand(self._recent_demand[0][1] if self._recent_demand else (), gangs, floor)
        nodes = tuple(self._describe(raylet) for raylet in self.raylets if now < raylet.listed_dead_at + 30)
        return RayState(now, self.cluster_id, "head:6379", Versions(self.version, "3.11.0"), nodes, demand)

    def list_work(self):
        is_silent = isinstance(self.look(), RayOutage)
        return None if is_silent else RayWork(self.drivers, self.actors, self.last_driver)

    def probe(self, ray_id):
        raylet = self._by_id.get(ray_id)
        if raylet and raylet.instance.machine.id in self.world.unprobed:
            return Answer.SILENT
        if raylet and (raylet.condition == "silent" or self.world.now < raylet.instance.cut_off_until):
            return Answer.SILENT
        return Answer.SERVING if raylet and raylet.condition == "serving" else Answer.REFUSED

    def drain(self, job):
        raylet = self._by_id.get(job.ray_id)
        if raylet and raylet.instance.machine.id in self.world.undrainable:
            return None
        if raylet and job.only_if_idle and raylet.held:
            return DrainReply(False, "it is no longer idle")
        if raylet:
            raylet.draining = True
            raylet.deadlines.append(job.deadline)
        return DrainReply(True)

    def _describe(self, raylet):
        machine = raylet.instance.host
        return RayNode(
            raylet.id,
            machine.id,
            machine.ip,
            1,
            alive=self.world.now < raylet.listed_dead_at,
            is_head=machine.is_head,
            started_ms=int(raylet.started_at * 1000),
            total=raylet.total,
            available={name: raylet.left(name) for name in raylet.total},
            marks=frozenset(f"_PG_{work.id}" for work, _ in raylet.held),
            idle_since=None if raylet.held or raylet.draining else raylet.idle_since,
            draining=raylet.draining,
        )

    def _demand(self):
        waiting = (work for work in self.work if work.ends_at is None and not work.strategy)
        return tuple(Counter(Request.of(work.bundles[0]) for work in waiting).items())

    def _place(self, work):
        usable = [each for each in self.raylets if each.condition == "serving" and not each.draining]
        if not self._assign(work, work.bundles, usable):
            return
        work.ends_at = self.world.now + work.seconds
        for raylet in work.raylets if work.leaves_process_for else ():
            raylet.instance.run_process(self.world.now, work.ends_at + work.leaves_process_for)

    def _assign(self, work, bundles, usable):
        if not bundles:
            return True
        for raylet in work.raylets[:1] if work.strategy == "STRICT_PACK" and work.raylets else usable:
            if raylet.fits(bundles[0]) and not (work.strategy == "STRICT_SPREAD" and raylet in work.raylets):
                raylet.held.append((work, bundles[0]))
                work.raylets.append(raylet)
                if self._assign(work, bundles[1:], usable):
                    return True
                raylet.held.pop()
                work.raylets.pop()
        return False

    def _lift(self, work):
        for raylet in work.raylets:
            raylet.held = [entry for entry in raylet.held if entry[0] is not work]
            raylet.idle_since = self.world.now
        work.raylets, work.ends_at = [], None

"""Virtual time, the real engine, and the promises that must hold at every step."""

import heapq
import itertools
import random
from collections import Counter
from dataclasses import dataclass

from orchestrator.coordinator.engine import Engine
from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.status import describe
from orchestrator.model import jobs
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import Machine
from orchestrator.model.ray_state import Probe
from orchestrator.policy.node.health import probe_targets
from procs.messages import Done, Failed, Progress
from tests.reading import AWS, read
from tests.simulator.model_cloud import Instance, ModelCloud
from tests.simulator.model_nodes import run_job
from tests.simulator.model_ray import ModelRay

TICK = 1.0


@dataclass
class Faults:
    """The chance of each, for every job."""

    fail: float = 0  # It fails without effect.
    delay: float = 0
    lose: float = 0  # It has its effect, but the reply is lost.
    repeat: float = 0  # Its worker process dies after the effect, and it is sent again.
    ambush: float = 0  # Work arrives just as an idle node is to be drained.
    crash: float = 0  # The coordinator is killed as it sends the job, or as the reply comes.


class Crash(BaseException):
    pass


class Coordinator:
    """One life of the coordinator process: the executor of one engine."""

    def __init__(self, world):
        self.world, self.cancelled, self.notices = world, set(), []
        self.engine = Engine(
            world.deployment, world.journal, self, world.ray.look(), world.now, world.new_token
        )

    def submit(self, job_id, job, key, timeout):
        world = self.world
        delay = world.random.uniform(1, 20) if world.befalls("delay") else 0.05
        steps = self._perform(job_id, job, world.spec)
        world.at(delay, lambda: self._advance(job_id, steps))
        if isinstance(getattr(job, "job", None), jobs.Drain) and world.befalls("ambush"):
            world.ray.submit([{"CPU": 1}], 10, count=3)
            world.ray.tick()
        if world.befalls("crash"):
            raise Crash

    def cancel(self, job_id):
        self.cancelled.add(job_id)

    def forget(self, key):
        pass

    def announce(self, notice):
        self.notices.append(notice.text)

    def _advance(self, job_id, steps):
        if job_id not in self.cancelled and (seconds := next(steps, None)) is not None:
            self.world.at(seconds, lambda: self._advance(job_id, steps))

    def _perform(self, job_id, job, spec):
        world, event = self.world, Failed(job_id, "deadline", "it did not finish in time")
        if not world.befalls("fail"):
            for _ in range(1 + world.befalls("repeat")):
                result = yield from self._effect(job_id, job, spec)
            event = event if world.befalls("lose") else Done(job_id, result)
        if world.befalls("delay"):
            yield world.random.uniform(1, 20)
        self._tell(event)

    def _effect(self, job_id, job, spec):
        world = self.world
        if not isinstance(job, jobs.OnNode):
            return world.cloud.serve(job, spec)  # A request that has left is served even if we have died.
        if world.coordinator is not self:
            return None
        if isinstance(job.job, jobs.Drain):
            return world.ray.drain(job.job)
        return (yield from run_job(world, job, lambda value: self._tell(Progress(job_id, value))))

    def _tell(self, event):
        if self.world.coordinator is self:
            self.world.inbox.append(event)


class World:
    def __init__(self, seed=0, hardware=None, setup_seconds=10, cloud=None, batches=False, **keys):
        """With `batches`, what arrives together is decided on together, as a busy coordinator does."""
        self.batches = batches
        self.random, self.now, self.faults = random.Random(seed), 1000.0, Faults()
        self.hardware, self.setup_seconds = hardware or {}, setup_seconds
        self.broken, self.dead_hosts, self.failing_jobs, self.unprobed = set(), set(), set(), set()
        self.disruption_is_expected = False
        self._events, self._order, self.inbox = [], itertools.count(), []
        self.ray, self.cloud = ModelRay(self), ModelCloud(self, **cloud or {})
        self.journal, self.keys, self.coordinator = (
            Journal(None),
            {"provider": AWS, "setup_commands": []},
            None,
        )
        self._describe(keys)
        self.head = Instance(self.deployment.head, {}, self.now, self.now)
        self._revive()
        self.up()

    def up(self, **keys):
        self._describe(keys)
        self.coordinator.engine.apply(self.deployment, self.now)

    def crash(self, lose_journal=False):
        self.coordinator, self.inbox = None, []
        if lose_journal:
            self.journal = Journal(None)
        self.at(1, self._revive)

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self._step()

    def run_until(self, condition, seconds=900):
        began = self.now
        while not condition():
            assert self.now - began < seconds, f"still waiting after {seconds} s:\n{self.story()}"
            self._step()
        return self.now - began

    def status(self):
        engine = self.coordinator.engine
        return describe(engine.view, engine.plan, self.now)

    def states(self):
        return Counter(node["state"] for node in self.status()["nodes"] if not node["head"])

    def types(self):
        return Counter(each.machine.node_type for each in self.cloud.running)

    def story(self):
        return "\n".join(
            f"{e.at:.0f} {e.node or ''} {e.state or ''} {e.text}" for e in self.journal.events(None, 60)
        )

    def at(self, delay, action):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action))

    def befalls(self, fault):
        chance = getattr(self.faults, fault)
        return chance > 0 and self.random.random() < chance

    def new_token(self):
        return f"{self.random.getrandbits(64):016x}"

    def check_limits(self, spec):
        listed = {host.id for host in spec.worker_hosts}
        machines = (each.machine for each in self.cloud.running)
        counts = Counter(m.node_type for m in machines if m.id in listed or not spec.has_fixed_hosts)
        assert counts.total() <= spec.max_workers, f"the cluster's limit is exceeded\n{self.story()}"
        for name, count in counts.items():
            assert count <= spec.node_types[name].max_workers, (
                f"the limit of {name} is exceeded\n{self.story()}"
            )

    def check_not_busy(self, instance, verb, processes_too=True):
        holds_work = instance.raylet and instance.raylet.condition == "serving" and instance.raylet.held
        is_busy = holds_work or (
            processes_too and self.now > instance.cut_off_until + 60 and instance.has_busy_process(self.now)
        )
        assert self.disruption_is_expected or not is_busy, (
            f"busy {instance.machine.id} was {verb}\n{self.story()}"
        )

    def _describe(self, keys):
        self.keys |= keys
        self.spec = read(**self.keys).spec
        head = Machine("head", self.spec.head_node_type, "ip-head", is_head=True)
        self.deployment = Deployment(id=f"up-{next(self._order)}", spec=self.spec, head=head)

    def _revive(self):
        self.coordinator = Coordinator(self)

    def _step(self):
        end = self.now + TICK
        while self._events and self._events[0][0] <= end:
            self.now, _, action = heapq.heappop(self._events)
            action()
            has_company = self.batches and self._events and self._events[0][0] <= self.now
            if self.inbox and not has_company:
                self._turn()
        self.now = end
        self.ray.tick()
        if self.coordinator:
            targets = probe_targets(self.coordinator.engine.view)
            self.inbox += [
                self.ray.look(),
                *(Probe(end, each, self.ray.probe(each.ray_id)) for each in targets),
            ]
            self._turn()

    def _turn(self):
        engine, inbox, self.inbox = self.coordinator.engine, self.inbox, []
        try:
            for observation in inbox:
                if isinstance(observation, Done) and self.befalls("crash"):
                    raise Crash
                engine.observe(observation, self.now)
            engine.decide(self.now)
        except Crash:
            self.crash()
        else:
            errors = [node.reason for node in engine.view.nodes.values() if "internal error" in node.reason]
            assert not errors, f"{errors}\n{self.story()}"

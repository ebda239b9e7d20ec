"""Virtual time, the real engine, and the promises that must hold at every step."""

import contextlib
import heapq
import itertools
import json
import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.coordinator.engine import Engine
from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.status import describe
from orchestrator.jobs.handler import call_provider
from orchestrator.model import jobs
from orchestrator.model.control import CoordinatorRow
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.model.ray_state import Probe
from orchestrator.model.recipes import launch_digest
from orchestrator.policy.node.health import probe_targets
from procs.messages import Done, Failed, Progress
from tests.reading import AWS, read, with_layouts
from tests.simulator.commands import OwnTeardown
from tests.simulator.model_cloud import NEVER, HeadDisk, Instance, ModelClient, ModelCloud
from tests.simulator.model_nodes import run_job
from tests.simulator.model_ray import ModelRay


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
        disk, self._sent = world.head.disk, {}
        disk.journal.history_listeners = [world.history.append]
        self.engine = Engine(
            disk.deployment, disk.journal, self, world.ray.look(), world.now, world.new_token
        )

    def submit(self, job_id, job, key, timeout):
        world = self.world
        if isinstance(job, jobs.TearDown):
            OwnTeardown(self, job_id, job, lambda ending: self._tell(Done(job_id, ending)))
            return
        delay = world.random.uniform(1, 20) if world.befalls("delay") else 0.05
        if isinstance(job, LaunchRequest):
            self._sent[job_id] = next(world.sends), world.spec.settings.max_hourly_cost, dict(world.told)
        steps = self._perform(job_id, job, world.head.disk.deployment.spec)
        world.at(delay, lambda: self._advance(job_id, steps, world.now + (timeout or NEVER)))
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

    def _advance(self, job_id, steps, deadline):
        if self.world.now >= deadline:
            self._tell(Failed(job_id, "deadline", "it did not finish in time"))
        elif job_id not in self.cancelled and (seconds := next(steps, None)) is not None:
            self.world.at(
                min(seconds, deadline - self.world.now), lambda: self._advance(job_id, steps, deadline)
            )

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
        if isinstance(job, jobs.ListRayWork):
            return world.ray.list_work()
        if not isinstance(job, jobs.OnNode):
            world.cloud.sent = self._sent.get(job_id)
            # A request that has left is served even if we have died.
            return call_provider(ModelClient(world.cloud, spec), job)
        if world.coordinator is not self:
            return None
        if isinstance(job.job, jobs.Drain):
            return world.ray.drain(job.job)
        return (yield from run_job(world, job, lambda value: self._tell(Progress(job_id, value))))

    def _tell(self, event):
        if self.world.coordinator is self:
            self.world.inbox.append(event)


@cache
def _spec(keys):
    return with_layouts(read(**json.loads(keys)).spec)


class World:
    def __init__(
        self, seed=0, hardware=None, setup_seconds=10, cloud=None, batches=False, has_head=True, **keys
    ):
        """With `batches`, what arrives together is decided on together, as a busy coordinator does."""
        self.batches, self.tick = batches, 1.0
        self.random, self.now, self.faults = random.Random(seed), 1000.0, Faults()
        self.hardware, self.setup_seconds, self.release_seconds = hardware or {}, setup_seconds, 0
        self.broken, self.dead_hosts, self.failing_jobs, self.unprobed = set(), set(), set(), set()
        self.undrainable, self.ended_commands, self.failing_starts = set(), set(), Counter()
        self.archive_trouble, self.history = "", []
        self.disruption_is_expected, self.given_up = False, set()  # For all machines, or for these.
        self._events, self._order, self.inbox = [], itertools.count(), []
        self.ray, self.cloud = ModelRay(self), ModelCloud(self, **cloud or {})
        self.head = self.coordinator = None
        self.told, self.sends = {}, itertools.count()  # The prices that a coordinator has been given.
        self.launch_journal, self.commands = Journal(None), []  # Of the launching machine.
        self.unadopted = set()  # The tokens of eager launches that no `up` has seen through.
        self.keys = {"provider": AWS, "setup_commands": []}
        self.edit(**keys)
        if has_head:
            machine = Machine("head", self.spec.head_node_type, "ip-head", is_head=True, public_ip="public")
            if self.cloud.prices:
                digest = launch_digest(self.spec.node_types[machine.node_type])
                machine = replace(machine, token="first", started_at=self.now, launch_digest=digest)
            self.head = self.cloud.add(Instance(machine, {}, self.now, self.now))
            self.up()

    @property
    def journal(self):
        return self.head.disk.journal

    @property
    def deployment(self):
        return self.head.disk.deployment

    @property
    def is_supervised(self):
        head = self.head
        return bool(head and head.ended_at == NEVER and head.disk and not head.disk.is_stopped)

    def edit(self, **keys):
        self.keys |= keys
        self.spec = _spec(json.dumps(self.keys))

    def up(self, **keys):
        """Of a head that runs."""
        self.edit(**keys)
        self.deploy(
            self.head, Deployment(id=f"up-{next(self._order)}", spec=self.spec, head=self.head.machine)
        )

    def deploy(self, head, deployment):
        prices = self.cloud.price_list(deployment.spec.node_types)
        deployment = deployment.model_copy(update={"prices": prices})
        self._learn(prices)
        if head is not self.head:
            self.head, self.coordinator, self.inbox = head, None, []
        head.disk = head.disk or HeadDisk(deployment)
        head.disk.deployment, head.disk.is_stopped = deployment, False
        while True:  # `up` asks a new coordinator again.
            with contextlib.suppress(Crash):
                self._revive()
                return self.coordinator.engine.apply(deployment, self.now)
            self.coordinator, self.inbox = None, []

    def shed(self):
        self.given_up.update(self.cloud.running)
        try:
            self.coordinator.engine.shed(self.deployment, self.now)
        except Crash:
            self.crash()

    def crash(self, lose_journal=False):
        self.coordinator, self.inbox = None, []
        if lose_journal:
            self.head.disk.journal = Journal(None)
        self.at(1, self._revive)

    def stop_coordinator(self):
        self.coordinator, self.inbox = None, []
        if self.head.disk:
            self.head.disk.is_stopped = True

    def lose_head(self):
        self.coordinator, self.inbox = None, []
        self.ray.stop_gcs()

    def boot_head(self, instance):
        if instance.ended_at == NEVER and instance is not self.head:
            self.head = instance
            self.crash()

    def instance_at(self, host):
        """Whatever runs at its address now."""
        first = next((each for each in self.cloud.billing if each.machine.id == host.machine.id), None)
        return first and [first, *first.more][host.number]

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

    def report(self):
        engine = self.coordinator.engine
        return describe(engine, self.now, CoordinatorRow(pid=1))

    def status(self):
        return self.report().model_dump(mode="json")

    def states(self):
        view = self.coordinator.engine.view
        requested = Counter(requested=sum(intent.outstanding for intent in view.intents.values()))
        return Counter(node.state.value for node in view.workers) + requested

    def types(self):
        return Counter(each.machine.node_type for each in self.cloud.running)

    def story(self):
        events = self.journal.events(None, 60) if self.head and self.head.disk else ()
        lines = [f"{e.at:.0f} {e.node or ''} {e.state or ''} {e.text}" for e in events]
        return "\n".join([*lines, *(f"{type(c).__name__}: {c.said} {c.error!r}" for c in self.commands)])

    def at(self, delay, action):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action))

    def befalls(self, fault):
        chance = getattr(self.faults, fault)
        return chance > 0 and self.random.random() < chance

    def new_token(self):
        return f"{self.random.getrandbits(64):016x}"

    def check_owners(self):
        if (
            not self.spec.traits.bills
            or self.is_supervised
            or any(not each.is_over for each in self.commands)
        ):
            return
        for each in self.cloud.billing:
            assert any(command.has_named(each) for command in self.commands), (
                f"{each.machine.id} bills with no owner\n{self.story()}"
            )

    def _learn(self, prices):
        self.told |= {name: price.hourly for name, price in prices.found.items()} | self.spec.settings.prices

    def check_cap(self):
        """Gives all that bills, at the prices known when the last call that made any of it was sent."""
        if self.spec.settings.max_hourly_cost is None:
            return 0
        billing = self.cloud.billing
        _, cap, prices = max(
            (each.sent for each in billing if each.sent), key=lambda sent: sent[0], default=(0, None, None)
        )
        hourly = sum(prices[each.machine.node_type] for each in billing) if cap else 0
        assert hourly <= (cap or 0) + 1e-6, f"the cap is exceeded: {hourly}\n{self.story()}"
        return hourly

    def check_limits(self, spec):
        heads = [each.machine.id for each in self.cloud.heads if each.ended_at == NEVER]
        assert len(heads) <= 1, f"the head is doubled: {heads}\n{self.story()}"
        listed = {host.id for host in spec.worker_hosts}
        machines = (each.machine for each in self.cloud.running)
        counts = Counter(m.node_type for m in machines if m.id in listed or not spec.traits.fixed_hosts)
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
        is_expected = self.disruption_is_expected or self.cloud.find(instance.machine.host) in self.given_up
        assert is_expected or not is_busy, f"busy {instance.machine.id} was {verb}\n{self.story()}"

    def _revive(self):
        if self.coordinator is None and self.is_supervised:
            self.coordinator = Coordinator(self)

    def _step(self):
        end = self.now + self.tick
        while self._events and self._events[0][0] <= end:
            self.now, _, action = heapq.heappop(self._events)
            action()
            self.check_owners()
            self.check_cap()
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
                if isinstance(observation, Done) and isinstance(observation.value, jobs.ProviderReply):
                    self._learn(observation.value.prices)
            engine.decide(self.now)
        except Crash:
            self.crash()
        else:
            if engine.closing.is_finished:
                self.stop_coordinator()
            errors = [node.reason for node in engine.view.nodes.values() if "internal error" in node.reason]
            assert not errors, f"{errors}\n{self.story()}"

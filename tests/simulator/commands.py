"""The real launch of the head and the real teardown, as processes that can die at any step."""

import re

from greenlet import greenlet

from orchestrator.coordinator.intents import Intents
from orchestrator.jobs.teardown import Reopened, Teardown
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.down import take_down
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head_launch import HeadLaunch, LostRace
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import ProviderError
from tests.simulator.model_cloud import ModelClient
from tests.simulator.model_nodes import answers

# Words that stand for machines whose ids nobody can know yet.
_OF_LAUNCHES = re.compile("being launched|launching the head|under way")


class Killed(BaseException):
    pass


class Process(Audience):
    """It plays the audience and the logins too."""

    def __init__(self, world, spec):
        self.world, self.spec, self.said = world, spec, []
        self.client = ModelClient(world.cloud, spec, self.step)
        self.clock = Clock(lambda: world.now, self.sleep)
        self.steps = 0

    def begin(self, main):
        self._greenlet = greenlet(main)
        self.world.at(0, self._greenlet.switch)
        return self

    @property
    def is_over(self):
        return self._greenlet.dead

    def sleep(self, seconds):
        self.world.at(seconds, self._greenlet.switch)
        self._greenlet.parent.switch()
        self.step()

    def step(self):
        self.steps += 1
        self.world.check_owners()

    def say(self, text):
        self.said.append(text)

    warn = say

    def vacate(self, machines):
        self.sleep(1 + self.world.release_seconds)
        problems = {}
        for host in (host for machine in machines for host in machine.hosts):
            if instance := self.world.instance_at(host):
                if not answers(self.world, instance):
                    problems[host.machine.id] = "no answer on its SSH port 22"
                    continue
                self.world.check_not_busy(instance, "vacated")
                self.world.ray.stop_gcs() if host.is_head else self.world.ray.end(instance.raylet)
                instance.setup, instance.start, instance.vacated_at = None, None, self.world.now
            self.step()
        return problems

    def keep_results(self):
        world = self.world
        return world.archive_trouble if world.head and answers(world, world.head) else ""


class OwnTeardown(Process):
    """A job of the coordinator's, which dies with it."""

    def __init__(self, coordinator, job_id, job, report):
        super().__init__(coordinator.world, coordinator.engine.view.spec)
        self._coordinator, self._job_id = coordinator, job_id
        self.begin(lambda: self._run(job, report))

    def _run(self, job, report):
        try:
            report(Teardown(self.client, self.client.machines, self, self, self.clock).run_on_head(job))
        except ProviderError as error:
            report(ProviderReply(error=error))
        except Killed:
            pass

    def step(self):
        super().step()
        if self.world.coordinator is self._coordinator and self.world.befalls("crash"):
            self.world.crash()
        if self.world.coordinator is not self._coordinator or self._job_id in self._coordinator.cancelled:
            raise Killed

    def stop_launches(self, head):
        return (), True

    def forget_head(self, head):
        self.step()


class Command(Process):
    """On the launching machine. It is killed at step `dies_at`: with `has_last_words`, as by Ctrl-C."""

    def __init__(self, world, dies_at=None, has_last_words=False):
        super().__init__(world, world.spec)
        self.bill, self.error = Bill(self.client), None
        self._dies_at, self._has_last_words = dies_at, has_last_words
        self._is_ending = False
        self._named, self._known = (
            set(),
            None,
        )  # The second: what it had been shown when it spoke of launches.
        world.commands.append(self)
        self.begin(self._run)

    def _run(self):
        try:
            self.main()
        except (Killed, LaunchError, ProviderError, Reopened) as error:
            self.error, self._is_ending = error, True
            if self._has_last_words or not isinstance(error, Killed):
                self.say(self.bill.text("FILE") or "")

    def step(self):
        super().step()
        if self._is_ending:
            return
        if self.steps == self._dies_at:
            raise Killed
        if self.world.befalls("delay"):
            self.sleep(self.world.random.uniform(0.1, 3))

    def say(self, text):
        super().say(text)
        self._named.update(re.findall(r"i-\d+|head\b", text))
        if _OF_LAUNCHES.search(text):
            self._known = set(self.client.shown)
        if "none runs" in text:
            self._named, self._known = set(), None

    warn = say

    def has_named(self, instance):
        name = instance.machine.id
        return name in self._named or (self._known is not None and name not in self._known)

    def _head(self, machine):
        instance = self.world.instance_at(machine.host)
        return instance if instance and answers(self.world, instance) else None


class Up(Command):
    def main(self):
        world = self.world
        intents = Intents(world.launch_journal, self.spec.traits.longest_lag, world.new_token)
        launch = HeadLaunch(self.bill, intents, self, self.clock)
        while True:
            try:
                return self._deploy(launch, launch.acquire())
            except LostRace:
                self.say("another `up` made its head first")

    def _deploy(self, launch, machine):
        world, deadline = self.world, self.world.now + 600
        while (head := self._head(machine)) is None:
            if world.now > deadline:
                raise LaunchError("the head does not answer")
            self.sleep(5)
            launch.check_when(False)
        if head is world.head and world.coordinator and world.coordinator.engine.view.is_closing:
            world.stop_coordinator()
        launch.check_when(True)
        if self._head(machine) is None:
            raise LaunchError("the head does not answer")
        world.deploy(head, Deployment(id=world.new_token(), spec=self.spec, head=machine))
        self.step()
        launch.check_when(True)
        if world.is_supervised:  # What earlier commands said no longer holds.
            world.commands = [each for each in world.commands if not each.is_over]
            self._named, self._known = set(), None
            world.disruption_is_expected = any(isinstance(each, Down) for each in world.commands)


class Down(Command):
    def __init__(self, world, terminate=False, **options):
        super().__init__(world, **options)
        self._terminate = terminate

    def main(self):
        world = self.world
        world.disruption_is_expected, earlier = True, [each for each in world.commands if each.is_over]
        take_down(self.bill, self, world.launch_journal, self, self.clock, self._terminate)
        world.commands = [each for each in world.commands if each not in earlier]

    def stop_launches(self, head):
        world = self.world
        if (instance := self._head(head)) is None:
            self.sleep(10)
            raise NodeError(Failure(Cause.UNREACHABLE, "no answer on its SSH port 22"))
        status = None
        if instance is world.head and world.coordinator:
            world.coordinator.engine.closing.close(world.now)
            status = world.report()
        self.step()
        if instance is world.head:
            world.stop_coordinator()
        self.step()
        nodes = status.nodes if status else []
        known = [node.machine for node in nodes if node.machine and not node.head]
        return known, status is not None and status.is_listed and all(node.machine for node in nodes)

    def forget_head(self, head):
        if instance := self._head(head):
            if instance is self.world.head:
                self.world.stop_coordinator()  # An `up` may have started one meanwhile.
            instance.disk = None
        self.step()

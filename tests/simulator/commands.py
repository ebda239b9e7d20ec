"""The real launch of the head and the real teardown, as processes that can die at any step."""

import re
from concurrent.futures import Future

from greenlet import greenlet

from orchestrator.jobs.teardown import Reopened, Teardown
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.down import take_down
from orchestrator.launcher.eager_launch import EagerLaunch
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head_launch import HeadLaunch, LostRace, head_intents
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import ProviderError, Refusal
from tests.simulator.model_cloud import ModelClient
from tests.simulator.model_nodes import answers

# Words that stand for machines whose ids nobody can know yet.
_OF_LAUNCHES = re.compile("being launched|launching the head|under way")
_OF_EAGER_LAUNCHES = re.compile("being launched|under way")  # The head's launch does not announce those.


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
        self._forget_words()
        world.commands.append(self)
        self.begin(self._run)

    def interrupt(self):
        self._dies_at, self._has_last_words = self.steps + 1, True

    def _forget_words(self):
        self._named, self._has_told_of_workers = set(), False
        self._known = None  # What it had been shown when it spoke of launches.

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
        self._has_told_of_workers |= bool(_OF_EAGER_LAUNCHES.search(text))
        if "none runs" in text:
            self._forget_words()

    warn = say

    def has_named(self, instance):
        name = instance.machine.id
        is_foretold = self._known is not None and name not in self._known
        if instance.machine.token in self.world.unadopted:
            is_foretold = self._has_told_of_workers
        return name in self._named or is_foretold

    def _head(self, machine):
        instance = self.world.instance_at(machine.host)
        return instance if instance and answers(self.world, instance) else None


class LateCalls:
    """The spare clients. A call that has left is served, even if the command has died."""

    def __init__(self, world, spec):
        self._world, self._client = world, ModelClient(world.cloud, spec)
        launch = self._client.launch
        self._client.launch = lambda request: world.unadopted.add(request.token) or launch(request)

    def begin(self, call):
        world, future = self._world, Future()

        def serve():
            try:
                if world.befalls("fail"):
                    raise ProviderError(Refusal.RETRY, "it did not arrive")
                result = call(self._client)
                if world.befalls("lose"):
                    raise ProviderError(Refusal.RETRY, "the reply was lost")
            except ProviderError as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        world.at(world.random.uniform(0.1, 8) if world.befalls("delay") else 0.1, serve)
        return future


class Up(Command):
    def __init__(self, world, journal=None, **options):
        """With a `journal` it runs on another machine."""
        super().__init__(world, **options)
        self._journal = journal or world.launch_journal

    def main(self):
        world, spec, journal = self.world, self.spec, self._journal
        workers = EagerLaunch(
            self.bill, journal, self, self.clock, spec.settings.eager_launch, lambda: world.cloud.prices
        )
        intents, calls = head_intents(spec, journal, world.new_token), LateCalls(world, spec)
        launch = HeadLaunch(
            self.bill, intents, self, self.clock, workers=workers, spare_clients=lambda *_: calls
        )
        give_back = workers.give_back
        workers.give_back = lambda: (self.steps == self._dies_at and not self._has_last_words) or give_back()
        while True:
            try:
                with workers.or_given_back():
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
        launch.workers.has_coordinator = lambda: head is world.head and world.is_supervised
        if head is world.head and world.coordinator and world.coordinator.engine.view.is_closing:
            world.stop_coordinator()
        launch.check_when(True)
        if self._head(machine) is None:
            raise LaunchError("the head does not answer")
        late = {"eager_orders": launch.workers.hand_over(machine), "made_at": world.now}
        world.deploy(head, Deployment(id=world.new_token(), spec=self.spec, head=machine, **late))
        self.step()
        launch.workers.note_adopted()
        launch.check_when(True)
        if world.is_supervised:  # What earlier commands said no longer holds.
            world.commands = [each for each in world.commands if not each.is_over]
            world.unadopted.clear()
            self._forget_words()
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

"""Times every pass of a large simulated cluster. A program, which runs on the first release's code too."""

import gc
import json
import pickle
import sys
import time

from orchestrator.model.nodes import State
from orchestrator.model.ray_state import Probe
from orchestrator.policy import report
from tests.simulator import world as simulator
from tests.simulator.clusters import CPU, FOREVER, hosts, kind, types

NODES = 1000
IS_RELEASE = not hasattr(simulator.World, "deploy")


class TimedWorld(simulator.World):
    """A pass is all that the server's loop does in one turn. The journal is in memory."""

    def __init__(self, **keys):
        self.passes, self._answers, self._sent = [], {}, []
        super().__init__(batches=True, **keys)
        submit = self.coordinator.submit
        self.coordinator.submit = lambda *order: self._sent.append(order)
        self._submit, engine = submit, self.coordinator.engine
        engine._dispatcher._executor = self.coordinator
        if not IS_RELEASE:
            from orchestrator.coordinator.outlook import Outlook

            self._outlook = Outlook(engine)

    def _turn(self):
        engine, inbox, self.inbox = self.coordinator.engine, list(filter(self._is_news, self.inbox)), []
        gc.disable()  # A collection would go through the whole simulated world.
        began = time.process_time()
        for observation in inbox:
            engine.observe(observation, self.now)
        engine.decide(self.now)
        self._end_turn(engine)
        self.passes.append(time.process_time() - began)
        gc.enable()
        while self._sent:
            self._submit(*self._sent.pop(0))

    def _end_turn(self, engine):
        view = engine.view
        for _, job, *_ in self._sent:
            pickle.dumps((view.deployment, job) if IS_RELEASE else job)
        if IS_RELEASE:
            simulator.probe_targets(view)
            any(node.state is not State.READY or node.job for node in view.nodes.values())
            report.report(view, engine.plan, self.now)
        else:
            self._outlook.new_targets()
            self._outlook.is_moving()
            self._outlook.report(self.now)

    def _is_news(self, observation):
        """Both builds' probers keep an answer that has not changed to themselves."""
        if not isinstance(observation, Probe):
            return True
        before, self._answers[observation.target] = self._answers.get(observation.target), observation.answer
        return before is not observation.answer

    def timed(self, seconds):
        self.passes = []
        self.run(seconds)
        return self.passes[:]

    def count(self, state):
        return sum(node.state is state for node in self.coordinator.engine.view.workers)


def cloud(least, most=NODES, **node_config):
    return {"max_workers": most, **types(worker=kind(most, least, {"node_config": node_config}, CPU=1))}


def launched(**keys):
    world = TimedWorld(idle_timeout_minutes=1, **keys)
    world.run_until(lambda: world.count(State.READY) == NODES)
    return world


def occupy(world):
    """Spares the model's scheduler, which would try every node for every task."""
    for raylet in world.ray.raylets[1:]:
        (work,) = world.ray.submit([CPU], FOREVER)
        work.raylets, work.ends_at = [raylet], FOREVER
        raylet.held.append((work, CPU))


def situations():
    world = launched(**cloud(NODES))
    yield "launching", world.passes
    world.run(10)
    yield "at rest", world.timed(60)
    passes = []
    for victim in world.cloud.running[:3]:
        world.ray.end(victim.raylet, "killed")
        passes += world.timed(8)
    yield "one node changing", passes
    world.up(**cloud(0))
    yield "all idle, and timing out", world.timed(100)
    assert not world.cloud.running

    world = launched(**cloud(NODES))
    occupy(world)
    world.run(10)
    yield "all busy", world.timed(20)
    world.ray.floor = [CPU] * 2 * NODES
    yield "all busy, and more is asked for", world.timed(20)
    world.ray.floor = []
    world.up(**cloud(0, NODES // 2))
    yield "`max_workers` halved", world.timed(20)
    assert world.count(State.DRAINING) == NODES // 10

    world = launched(**cloud(NODES))
    world.up(**cloud(NODES // 2, InstanceType="another"))
    yield "all outdated", world.timed(50)
    assert len(world.cloud.instances) > NODES or world.count(State.READY) < NODES

    world = launched(**cloud(NODES))
    for victim in world.cloud.running:
        world.ray.end(victim.raylet, "killed")
    yield "every raylet killed", world.timed(20)
    assert world.count(State.READY) == NODES

    world = launched(
        hardware={"local.cluster.node": CPU}, min_workers=NODES, max_workers=NODES, **hosts(NODES)
    )
    yield "launching private hosts", world.passes
    world.run(10)
    yield "private hosts at rest", world.timed(20)


if __name__ == "__main__":
    json.dump(dict(situations()), sys.stdout)

"""A soak: demand rises and falls under seeded faults. Afterwards the lab's own records are the judge."""

import contextlib
import math
import random
import re
import time
from collections import Counter
from datetime import datetime

from tests.load import timeline
from tests.load.launch import launch
from tests.load.meter import Meter
from tests.waiting import until

_FAULT_SECONDS, _DEMAND_SECONDS = 4, 40
_MOST_HARM = 3  # To one node. After five restarts it would rightly be replaced.
_NOTICE_SECONDS = 3  # Until a probe has shown that a raylet is gone.
_MEMORY_SLACK, _DESCRIPTOR_SLACK = 1.1, 10
_ASK = "import ray, ray.autoscaler.sdk as sdk; ray.init(); sdk.request_resources(num_cpus={})"


class Chaos:
    def __init__(self, stage, seed):
        self.stage, self.cloud, self.size = stage, stage.cloud, stage.scenario.nodes
        self.random, self.meter = random.Random(seed), Meter(stage)
        self.done, self.harm = Counter(), Counter()
        self.destroyed, self.occupied = set(), set()
        self.most_instances, self.blows = 0, []
        (stage.lab.disk / "asked").mkdir()
        self.cloud.hooks[self.cloud.create_call].append(self._count_instances)
        self.cloud.hooks[self.cloud.bulk_call].append(self._count_instances)

    def run(self, seconds):
        result = launch(self.stage, minimum=max(self.size // 5, 1), idle_minutes=0.1)
        before = self._settle()
        began, demand_at = time.time(), 0
        node_faults = [self.kill_raylet, self.destroy_host, self.reboot_host, self.cut_link, self.throttle]
        while (elapsed := time.time() - began) < seconds:
            if elapsed >= demand_at:
                self._change_demand(is_rising=self.done["demand"] % 2)
                demand_at += _DEMAND_SECONDS
            # A restart would hide a leak, so our processes are left to age in the second half.
            own = [self.kill_coordinator, self.kill_worker_process] if elapsed < seconds / 2 else []
            fault = self.random.choice(node_faults + own)
            self.done[fault.__name__] += bool(fault())
            self.meter.sample()
            time.sleep(self.random.uniform(0, 2 * _FAULT_SECONDS))
        after = self._settle()
        log = self.stage.last_log = self.stage.user.log()  # `down` removes it.
        drained = {mark.name for mark in (self.stage.lab.disk / "drained").iterdir()}
        blows = [as_ray_saw_it(blow, self._times_asked(blow["host"])) for blow in self.blows]
        lost_drains = struck_while_draining(blows, log) - drained
        findings = [*self._judge_nodes(drained | lost_drains), *self._judge_processes(before, after, log)]
        self.stage.user.down()
        findings += [f"{vm.id} outlived `down`" for vm in self.cloud.instances()]
        facts = {"faults": dict(self.done), "before": before, "after": after, "samples": self.meter.samples}
        facts |= {"blows": self.blows, "died_while_draining": sorted(lost_drains)}
        return result | {"chaos": facts | {"launched": len(self.stage.workers), "findings": findings}}

    def kill_coordinator(self):
        return self._kill_ours("coordinator")

    def kill_worker_process(self):
        return self._kill_ours("worker process")

    def kill_raylet(self):
        return self._to_a_host(self._kill_raylet)

    def destroy_host(self):
        return self._to_a_host(self._destroy)

    def reboot_host(self):
        return self._to_a_host(self._reboot)

    def cut_link(self):
        return self._to_a_host(self._cut, self.random.uniform(2, 40))

    def throttle(self):
        self.stage.in_background(self._throttle, self.random.uniform(2, 15))
        return True

    def _kill_ours(self, role):
        pids = [folder.name for each, folder in self.meter.processes() if each == role]
        if pids:
            self.stage.head.as_root(f"kill -KILL {self.random.choice(pids)} || true")
        return pids

    def _to_a_host(self, act, *arguments):
        running = {vm.id for vm in self.cloud.running()} - self.occupied
        hosts = [h for h in self.stage.workers if h.name in running and self.harm[h.name] < _MOST_HARM]
        hosts = [host for host in hosts if host.booted_at]
        if not hosts:
            return False
        host = self.random.choice(hosts)
        self.harm[host.name] += 1
        self.occupied.add(host.name)

        def alone():
            began = time.time()
            act(host, *arguments)
            self.blows.append({"host": host.name, "what": act.__name__[1:], "from": began, "to": time.time()})
            self.occupied.remove(host.name)

        self.stage.in_background(alone)
        return True

    def _kill_raylet(self, host):
        with host.switch:
            if host.is_on:
                host.as_root("kill -KILL $(cat /tmp/stand-in.pid) || true")

    def _destroy(self, host):
        self.destroyed.add(host.name)
        with contextlib.suppress(KeyError):  # It has just been released.
            self.cloud.destroy(host.name)

    def _reboot(self, host):
        with host.switch:
            if host.is_on:
                host.power_off()
                host.boot_in(self.stage.scenario.boot)

    def _cut(self, host, seconds):
        for state, pause in (("down", seconds), ("up", 0)):
            host.set_link(state)
            time.sleep(pause)

    def _throttle(self, seconds):
        self.cloud.throttle_chance = 0.9
        time.sleep(seconds)
        self.cloud.throttle_chance = 0

    def _count_instances(self):
        self.most_instances = max(self.most_instances, len(self.cloud.running()))

    def _change_demand(self, is_rising):
        self.done["demand"] += 1
        self._ask(self.size - self.random.randrange(self.size // 5 + 1) if is_rising else 0)
        busy = self.stage.lab.disk / "busy"
        for mark in busy.iterdir():
            mark.unlink()
        running = sorted(vm.id for vm in self.cloud.running())
        for name in self.random.sample(running, len(running) // 3):
            (busy / name).touch()

    def _ask(self, cpus):
        self.stage.head.sh(f"python -c '{_ASK.format(cpus)}'")

    def _settle(self):
        """Every node is wanted and ready, so that two such moments can be compared."""
        self._ask(self.size)

        def is_full():
            time.sleep(3)
            states = [node["state"] for node in self.stage.user.workers_now()]
            return not self.occupied and states == ["ready"] * self.size

        until(is_full, f"all {self.size} nodes to be ready", self.stage.scenario.limit)
        return self.meter.at_rest(5)

    def _times_asked(self, name):
        path = self.stage.lab.disk / "asked" / name
        return map(float, path.read_text().split() if path.exists() else ())

    def _judge_nodes(self, drained):
        running = {vm.id for vm in self.cloud.running()}
        known = {node["id"] for node in self.stage.user.status()["nodes"]}
        yield from (f"{name} is leaked" for name in running - known)
        yield from (f"{name} is in `status`, and does not run" for name in known - running)
        if self.most_instances > self.size + 1:
            yield f"{self.most_instances} instances ran at once"
        for host in self.stage.hosts:
            harm = self.harm[host.name]
            if timeline.started_unprepared(host):
                yield f"{host.name} was started unprepared"
            if host.name not in running | drained | self.destroyed:
                yield f"{host.name} was released, though it was neither drained nor dead"
            for step in ("setup", "start"):
                if (runs := timeline.count(host, step)) > 1 + harm:
                    yield f"{host.name} ran its {step} {runs} times, after {harm} faults"

    def _judge_processes(self, before, after, log):
        if after["memory_mb"] > before["memory_mb"] * _MEMORY_SLACK:
            yield f"memory grew from {before['memory_mb']:.0f} to {after['memory_mb']:.0f} MB"
        if after["descriptors"] > before["descriptors"] + _DESCRIPTOR_SLACK:
            yield f"descriptors grew from {before['descriptors']} to {after['descriptors']}"
        for line in log.splitlines():
            if any(sign in line for sign in ("Traceback", "crashed", "internal error")):
                yield f"the coordinator logged: {line}"


def as_ray_saw_it(blow, times_asked):
    """TCP backs off, so for the GCS a cut lasts until one of its calls reaches the raylet again."""
    healed_at = min((at for at in times_asked if at > blow["to"]), default=math.inf)
    return blow | {"to": healed_at} if blow["what"] == "cut" else blow


def struck_while_draining(blows, log):
    """Idle nodes whose raylet we ended or cut off at the very time of its drain, so it could not agree."""
    moments = {}
    for stamp, name, state in re.findall(r"^(\S+ \S+) (\S+): (draining|releasing): idle for", log, re.M):
        moments[name, state] = datetime.strptime(stamp, "%Y-%m-%d %H:%M:%S,%f").timestamp()
    return {
        blow["host"]
        for blow in blows
        if blow["from"] < moments.get((blow["host"], "releasing"), 0)
        and blow["to"] + _NOTICE_SECONDS > moments.get((blow["host"], "draining"), math.inf)
    }

"""A model provider: idempotent launches, late listings, and limits that it only watches."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from orchestrator.model.jobs import Launch, ListMachines, ProviderReply
from orchestrator.model.machines import Machine, ProviderError, Refusal
from orchestrator.model.recipes import launch_digest

NEVER = float("inf")


@dataclass(eq=False)
class Instance:
    machine: Machine
    resources: dict
    booted_at: float
    listed_from: float
    ended_at: float = NEVER
    cut_off_until: float = 0
    raylet: object = None
    setup: tuple | None = None  # The digest, when it ends, and the attempt in which it fails, if it does.
    setup_runs: Counter = field(default_factory=Counter)
    start: object = None
    starts: int = 0
    start_began: float = 0
    processes: list = field(default_factory=list)

    def run_process(self, since, until):
        self.processes.append((since, until))

    def cpu_seconds(self, now):
        return sum(max(min(now, until) - since, 0) for since, until in self.processes)

    def has_busy_process(self, now):
        return any(since <= now < until for since, until in self.processes)


class ModelCloud:
    def __init__(self, world, boot_seconds=10, listing_lag=0):
        self.world, self.boot_seconds, self.listing_lag = world, boot_seconds, listing_lag
        self.instances = []
        self.sold_out, self.throttled = set(), set()
        self.failing_until, self.failure = 0, ProviderError(Refusal.RETRY, "the API is down")
        self.calls = Counter()
        self._tokens, self._by_key, self._latest = {}, {}, {}
        self._ids = itertools.count(1)

    @property
    def running(self):
        return [each for each in self.instances if each.ended_at == NEVER]

    def find(self, machine):
        return self._by_key.get(_key(machine)) or next(
            each for each in self.instances if _key(each.machine) == _key(machine)
        )

    def serve(self, job, spec):
        now = self.world.now
        self.calls[type(job).__name__] += 1
        if now < self.failing_until:
            return ProviderReply(error=self.failure)
        if isinstance(job, ListMachines):
            seen = (
                each for each in self.instances if each.listed_from <= now < each.ended_at + self.listing_lag
            )
            return ProviderReply(tuple(each.machine for each in seen))
        if isinstance(job, Launch) and job.request.node_type in self.throttled:
            return ProviderReply(error=ProviderError(Refusal.RETRY, "RequestLimitExceeded"))
        if isinstance(job, Launch):
            return self._launch(job.request, spec)
        for instance in map(self.find, job.machines):
            self.world.check_not_busy(instance, "released")
            self.end(instance)
        return ProviderReply()

    def end(self, instance):
        instance.ended_at = min(instance.ended_at, self.world.now)
        instance.processes = []
        self.world.ray.end(instance.raylet, "silent")

    def _launch(self, request, spec):
        if request.token not in self._tokens:
            sold_out = request.node_type in self.sold_out
            names = request.hosts or [f"i-{next(self._ids)}" for _ in range(request.count)]
            self._tokens[request.token] = (
                None if sold_out else [self._create(n, request, spec) for n in names]
            )
            self.world.check_limits(spec)
        made = self._tokens[request.token]
        if made is None:
            return ProviderReply(error=ProviderError(Refusal.ELSEWHERE, "InsufficientInstanceCapacity"))
        return ProviderReply(tuple(each.machine for each in made if each.ended_at == NEVER))

    def _create(self, name, request, spec):
        now, node_type = self.world.now, spec.node_types[request.node_type]
        assert name not in self._latest or self._latest[name].ended_at != NEVER, f"{name} is doubled"
        made_from = "" if spec.has_fixed_hosts else launch_digest(node_type)
        machine = Machine(name, request.node_type, f"ip-{name}", token=request.token, launch_digest=made_from)
        hardware = self.world.hardware.get(name) or self.world.hardware.get(request.node_type, {})
        lag = self.world.random.uniform(0, self.listing_lag)
        self.instances.append(
            Instance(machine, hardware | node_type.resources, now + self.boot_seconds, now + lag)
        )
        self._by_key[_key(machine)] = self._latest[name] = self.instances[-1]
        return self.instances[-1]


def _key(machine):
    return machine.id, machine.token

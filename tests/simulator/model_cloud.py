"""A model provider: idempotent launches, late listings, single refusals, and limits that it only watches."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

from orchestrator.coordinator.journal import Journal
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Machine, ProviderError, Refusal
from orchestrator.model.prices import Price, PriceList
from orchestrator.model.recipes import launch_digest
from orchestrator.providers import tags
from orchestrator.providers.cloud import Cloud, tagged

NEVER = float("inf")


@dataclass(eq=False)
class Instance:
    """One host, from a boot to the end of its machine. The first host of a machine holds the others."""

    machine: Machine
    resources: dict
    booted_at: float
    listed_from: float
    number: int = 0
    more: list = field(default_factory=list)
    ended_at: float = NEVER
    is_stopped: bool = False
    cut_off_until: float = 0
    raylet: object = None
    setup: tuple | None = None  # The digest, when it ends, and the attempt in which it fails, if it does.
    setup_runs: Counter = field(default_factory=Counter)
    start: object = None
    starts: int = 0
    start_began: float = 0
    vacated_at: float = NEVER
    synced_at: float = 0
    checks: int = 0  # Of its files.
    touches: int = 0
    processes: list = field(default_factory=list)
    words: list = field(default_factory=list)  # When a coordinator told its watchdog that it lives.
    disk: object = None  # A head's.
    people: tuple = ()
    visits: int = 0
    made_at: float = 0  # Until then it waits in the cloud's queue.
    sent: tuple | None = None  # Of the call that made it: its number, and the cap and the prices known then.

    @property
    def host(self):
        return self.machine.hosts[self.number]

    def run_process(self, since, until):
        self.processes.append((since, until))

    def cpu_seconds(self, now):
        return sum(max(min(now, until) - since, 0) for since, until in self.processes)

    def has_busy_process(self, now):
        return any(since <= now < until for since, until in self.processes)


@dataclass
class HeadDisk:
    deployment: object
    journal: Journal = field(default_factory=lambda: Journal(None))
    is_stopped: bool = False  # The coordinator, on purpose.


class ModelCloud:
    def __init__(
        self, world, boot_seconds=10, listing_lag=0, zones=("a",), head_boot_seconds=45, prices=(), spot=()
    ):
        self.prices, self.spot, self.sent = dict(prices), spot, None  # By type.
        self.world, self.boot_seconds, self.listing_lag = world, boot_seconds, listing_lag
        self.zones, self.head_boot_seconds = zones, head_boot_seconds
        self.instances, self.heads = [], []
        self.sold_out, self.throttled, self.protected = set(), set(), set()  # By type or zone; type; id.
        self.over_quota, self.without_address, self.hosts_of = set(), set(), {}  # By type.
        self.queue_seconds = {}  # By type.
        self.failing_until, self.failure = 0, ProviderError(Refusal.RETRY, "the API is down")
        self.calls = Counter()
        self._tokens, self._by_key, self._latest = {}, {}, {}
        self._ids = itertools.count(1)

    @property
    def running(self):
        """Worker machines."""
        return [each for each in self.instances if each.ended_at == NEVER]

    @property
    def billing(self):
        return [each for each in self.heads + self.instances if each.ended_at == NEVER]

    @property
    def stopped(self):
        return [each for each in self._latest.values() if each.is_stopped]

    def find(self, host):
        first = self._by_key[host.machine.id, host.machine.token]
        return [first, *first.more][host.number]

    def add(self, instance):
        machine = instance.machine
        self._by_key[machine.id, machine.token] = self._latest[machine.id] = instance
        (self.heads if machine.is_head else self.instances).append(instance)
        return instance

    def answer(self, call):
        self.calls[call] += 1
        if self.world.now < self.failing_until:
            raise self.failure

    def listing(self):
        now, shown = self.world.now, {}
        for each in (each for each in self.heads + self.instances if each.listed_from <= now):
            if now < each.ended_at + self.listing_lag:
                shown[each.machine.id] = self._as_told(each)
            else:
                shown[each.machine.id] = replace(each.machine, phase="stopped") if each.is_stopped else None
        return list(filter(None, shown.values()))

    def _as_told(self, instance):
        machine = instance.machine
        if self.world.now >= instance.made_at:
            return machine
        return replace(machine, ip="", more_hosts=(), making="it is queued", due_at=machine.created_at + 3600)

    def tag(self, machine, values):
        if tags.CLOSING in values:
            instance = self._latest[machine.id]
            read = tagged(values, id=machine.id, ip="")
            marks = {
                key: getattr(read, key)
                for key in ("closing_since", "was_autostopped", "final_cost", "ended_after", "is_unarchived")
            }
            instance.machine = replace(instance.machine, **marks)

    def price_list(self, names):
        found = {
            name: Price(self.prices[name], is_spot=name in self.spot) for name in names if name in self.prices
        }
        return PriceList(found, {name: "it is not listed" for name in names if name not in found})

    def release(self, machine, keep):
        if machine.id in self.protected:
            return ProviderError(Refusal.FATAL, "OperationNotPermitted")
        # A cloud knows a machine by its id alone. A claim on a host holds for one use.
        by_id = self.world.spec.traits.bills
        instance = self._latest[machine.id] if by_id else self._by_key.get((machine.id, machine.token))
        if instance:
            for each in (instance, *instance.more):
                self.world.check_not_busy(each, "released")
            keep = keep and (instance.ended_at == NEVER or instance.is_stopped)
            self.end(instance, keep)
        return None

    def end(self, instance, keep=False):
        if instance.ended_at == NEVER and instance is self.world.head:
            self.world.lose_head()
        instance.is_stopped = keep
        for each in (instance, *instance.more):
            each.ended_at, each.processes = min(each.ended_at, self.world.now), []
            self.world.ray.end(each.raylet, "silent")

    def create(self, request, zone, spec):
        if request.node_type in self.throttled:
            raise ProviderError(Refusal.RETRY, "RequestLimitExceeded")
        if request.token not in self._tokens:
            if request.node_type in self.over_quota:
                raise ProviderError(Refusal.QUOTA, "VcpuLimitExceeded")
            is_listed = spec.traits.fixed_hosts
            names = request.hosts if is_listed else (f"i-{next(self._ids)}" for _ in range(request.count))
            is_sold_out = {request.node_type, zone} & self.sold_out
            self._tokens[request.token] = (
                None if is_sold_out else [self.boot(n, request, spec) for n in names]
            )
        made = self._tokens[request.token]
        if made is None:
            raise ProviderError(Refusal.ELSEWHERE, "InsufficientInstanceCapacity")
        return [self._as_told(each) for each in made if each.ended_at == NEVER]

    def restart(self, request, machine, spec):
        old = self._latest[machine.id]
        if old.ended_at == NEVER and old.machine.token == request.token:
            return None
        if not old.is_stopped:
            return ProviderError(Refusal.FATAL, "IncorrectInstanceState")
        new = self.boot(machine.id, request, spec)
        new.setup, new.disk = old.setup, old.disk
        if new.disk:  # Its boot hook.
            self.world.at(self.head_boot_seconds, lambda: self.world.boot_head(new))
        return None

    def boot(self, name, request, spec):
        now, node_type = self.world.now, spec.node_types[request.node_type]
        assert name not in self._latest or self._latest[name].ended_at != NEVER, f"{name} is doubled"
        hosts = self.hosts_of.get(request.node_type, node_type.layout.hosts)
        machine = Machine(
            name,
            request.node_type,
            "" if request.node_type in self.without_address else f"ip-{name}",
            is_head=request.is_head,
            token=request.token,
            public_ip=f"public-{name}",
            launch_digest="" if spec.traits.fixed_hosts else launch_digest(node_type),
            created_at=now,
            started_at=now,
            is_spot=request.node_type in self.spot,
            more_hosts=tuple(f"ip-{name}-{n}" for n in range(1, hosts)),
        )
        hardware = self.world.hardware.get(name) or self.world.hardware.get(request.node_type, {})
        made_at = now + self.queue_seconds.get(request.node_type, 0)
        booted_at = made_at + (self.head_boot_seconds if request.is_head else self.boot_seconds)
        listed_from = now + self.world.random.uniform(0, self.listing_lag)
        first, *more = (
            Instance(machine, hardware | node_type.resources, booted_at, listed_from, host.number)
            for host in machine.hosts
        )
        first.more, first.sent, first.made_at = more, self.sent, made_at
        if kind := node_type.node_config.get("acceleratorType"):  # What Ray finds on a TPU's hosts.
            for each in (first, *more):
                each.resources |= {"TPU": 4, name: 1} | ({} if each.number else {f"TPU-{kind}-head": 1})
        self.add(first)
        self.world.check_limits(spec)
        return first


class ModelClient(Cloud):
    """The real handling of zones, stopped machines and outcomes. `step` is called around every effect."""

    caches_by_default = False

    def __init__(self, cloud, spec, step=lambda: None):
        super().__init__(spec)
        self._cloud, self._step = cloud, step
        self.shown = set()

    def _call(self, name, effect):
        self._step()
        self._cloud.answer(name)
        result = effect()
        self._step()
        return result

    def _each(self, name, effect, machines):
        try:
            return self._call(name, lambda: list(map(effect, machines)))
        except ProviderError as error:
            return [error] * len(machines)

    def machines(self):
        listed = self._call("ListMachines", self._cloud.listing)
        self.shown.update(machine.id for machine in listed if machine.phase == "up")
        return listed

    def current_machines(self, expected):
        """It leaves out all that it may."""
        listed = self.machines()
        missing = expected.missing_from([machine for machine in listed if machine.phase != "gone"])
        return [m for m in listed if m.phase != "gone" or m.id in missing.ids or m.token in missing.launches]

    def tag(self, machine, values):
        self._call("Tag", lambda: self._cloud.tag(machine, values))

    def prices(self, node_types):
        try:
            return self._call("LookUpPrices", lambda: self._cloud.price_list(node_types))
        except ProviderError as error:
            return PriceList({}, dict.fromkeys(node_types, str(error)))

    def launch(self, request):
        if self.spec.traits.bills:
            return super().launch(request)
        return ProviderReply(tuple(self._create(request, "")))

    def _resolve(self, survey):
        return self.spec

    _check = _resolve

    def _key_file(self, head):
        return None

    def _zones(self, request):
        return list(self._cloud.zones)

    def _create(self, request, zone):
        return self._call("Launch", lambda: self._cloud.create(request, zone, self.spec))

    def _restart(self, request, machines):
        return self._each("Launch", lambda each: self._cloud.restart(request, each, self.spec), machines)

    def _stop(self, machines):
        return self._each("Release", lambda each: self._cloud.release(each, keep=True), machines)

    def _terminate(self, machines):
        return self._each("Release", lambda each: self._cloud.release(each, keep=False), machines)

"""Machines as a provider knows them, their hosts, and requests for more."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal

from orchestrator.config.spec import ClusterSpec, ListedHost
from orchestrator.model.text import slug

Phase = Literal["up", "stopping", "stopped", "ending", "gone"]
# What a release does with a machine's disk: as the cluster file says, or whatever that says.
Disk = Literal["usual", "discard", "keep"]
TRIAL = "trial-"  # It begins the token of a launch for `up --check-workers`, and so is in the machine's tags.
BAKE = "bake-"  # The same, for the machine that `bake` makes an image of.


@dataclass(frozen=True)
class Machine:
    """What a provider sells and releases as one. Its address fields are those of its first host."""

    id: str
    node_type: str
    ip: str  # The address that the other nodes use.
    is_head: bool = False
    ssh_port: int = 22
    token: str = ""  # Of the launch that made it. A private host gets a new one each time it is used.
    public_ip: str | None = None
    ssh_user: str | None = None  # Where it is not `auth.ssh_user`.
    ssh_alias: str = ""  # Its name in the launcher's SSH configuration.

    # The rest is known only on a cloud.
    launch_digest: str = ""  # Of the node_config that it was made from.
    phase: Phase = "up"
    zone: str = ""
    machine_type: str = ""
    created_at: float = 0.0
    started_at: float = 0.0  # When it last began to bill.
    is_spot: bool = False
    is_preempted: bool = False  # The cloud is taking it back, or has.
    taken_at: float = 0.0  # When it will, if its notice says.
    is_vouched: bool = False  # Ray's launcher made it, and tagged it as set up.
    has_been_up: bool = False  # Of a head: an `up` has got through since it was started.
    fault: str = ""  # Why the cloud ended it, where that was no preemption and nobody's wish.
    closing_since: int | None = None
    was_autostopped: bool = False  # Of a head: autostop began that teardown,
    final_cost: float | None = None  # when the cluster had cost this.
    ended_after: int | None = None  # Or `--stop` did, after a command with this exit status.
    is_unarchived: bool = False  # It was stopped, as the archive could not be written.
    owner: str = ""
    account: str = ""
    key_name: str = ""
    network: str = ""  # Or its subnet, where that leads to the network.
    spot_request: str = ""  # Or any other request to the cloud that must be cancelled with it.
    lasting_disks: tuple[str, ...] = ()
    more_hosts: tuple[str, ...] = ()  # Their addresses.
    baked: str = ""  # As in the request that made it, if it did boot from that image.
    making: str = ""  # What the cloud says of one that it has yet to make. That may fail, and does not bill.
    due_at: float = 0.0  # How long that may take.
    bills_when_off: bool = False  # A shutdown from within does not end its cost.

    @classmethod
    def listed(cls, host: ListedHost, node_type: str = "") -> "Machine":
        return cls(host.id, node_type, host.name, False, host.port, ssh_user=host.user, ssh_alias=host.alias)

    @property
    def use(self) -> tuple[str, str]:
        """A machine that is started or claimed again keeps its id, but not this."""
        return self.id, self.token

    @property
    def is_trial(self) -> bool:
        return self.token.startswith(TRIAL)

    @property
    def host(self) -> "Host":
        return Host(self)

    @property
    def hosts(self) -> list["Host"]:
        return [Host(self, number) for number in range(1 + len(self.more_hosts))]

    def with_hosts_of(self, earlier: "Machine") -> "Machine":
        """A provider may leave out the addresses of a machine in trouble, whose nodes are still there."""
        unlisted = earlier.more_hosts[len(self.more_hosts) :]
        return replace(self, ip=self.ip or earlier.ip, more_hosts=self.more_hosts + unlisted)


def host_id(machine_id: str, number: int) -> str:
    return f"{machine_id}/{number}" if number else machine_id


@lru_cache(1024)
def host_ids(machine_id: str, count: int) -> tuple[str, ...]:
    return tuple(host_id(machine_id, number) for number in range(count))


@dataclass(frozen=True)
class Host:
    """An address that we log into."""

    machine: Machine
    number: int = 0

    @cached_property
    def id(self) -> str:
        return host_id(self.machine.id, self.number)

    @property
    def ip(self) -> str:
        return self.machine.more_hosts[self.number - 1] if self.number else self.machine.ip

    @property
    def is_head(self) -> bool:
        return self.machine.is_head


@dataclass(frozen=True)
class LaunchRequest:
    """Sending the same token again must never make more machines."""

    token: str
    node_type: str
    count: int
    reason: str = ""
    hosts: tuple[str, ...] = ()  # Which ones: of a list, or stopped ones to start again.
    is_head: bool = False
    tried: tuple[str, ...] = ()  # Places that earlier requests for the same nodes have asked.
    avoid: tuple[str, ...] = ()  # Places that were sold out lately, or hosts that failed, to be asked last.
    spared: tuple[str, ...] = ()  # Machines not to start again, as a call to stop them may yet arrive.
    attempt: int = 0  # How often this very request has been sent before.
    is_reduced: bool = False  # A quota has just refused a request for more.
    image: str = ""  # A baked one to boot from, unless the cloud refuses it.
    baked: str = ""  # Its nonce, and the digest of the setup that it was found to hold.

    @property
    def is_trial(self) -> bool:
        return self.token.startswith(TRIAL)

    @property
    def is_for_bake(self) -> bool:
        return self.token.startswith(BAKE)

    def in_next_place(self, token: str, tried: str, count: int) -> "LaunchRequest":
        """A token holds for one zone only, so each place gets a request of its own."""
        return replace(self._again(token, count), tried=(*self.tried, tried))

    def for_fewer(self, token: str, count: int) -> "LaunchRequest":
        return replace(self._again(token, count), is_reduced=True)

    def _again(self, token: str, count: int) -> "LaunchRequest":
        purpose = TRIAL * self.is_trial + BAKE * self.is_for_bake
        return replace(self, token=purpose + token, count=count, attempt=0)


@dataclass(frozen=True)
class Intent:
    """A launch whose outcome is not settled."""

    request: LaunchRequest
    since: float
    withdrawn_at: float | None = None  # It is not sent again, but what it made may still show in a listing.
    arrived: frozenset[str] = frozenset()
    errors: int = 0
    error: str = ""
    retry_at: float = 0.0
    alone_for: float = 0.0  # How long it has been failing while the provider's other calls worked.
    is_awaited: bool = False  # As its last error is.

    @property
    def outstanding(self) -> int:
        return max(self.request.count - len(self.arrived), 0)


@dataclass(frozen=True)
class Expected:
    """What a listing should show. Of the machines that have ended, only these are of interest."""

    ids: frozenset[str] = frozenset()
    launches: Mapping[str, int] = field(default_factory=dict)  # How many machines, by token.

    def missing_from(self, listed: Sequence[Machine]) -> "Expected":
        made = Counter(machine.token for machine in listed)
        short = {token: count for token, count in self.launches.items() if made[token] < count}
        return Expected(self.ids - {machine.id for machine in listed}, short)


class Refusal(enum.Enum):
    RETRY = "retry"  # The outcome is unknown or the trouble passing: ask again with the same token.
    ELSEWHERE = "no capacity"
    NOT_HERE = "refused in each zone"  # Another zone may accept it. The words are for when none has.
    QUOTA = "over quota"
    FATAL = "refused"


class ProviderError(Exception):
    def __init__(self, refusal: Refusal, cause: str, fix: str = "", is_awaited: bool = False) -> None:
        self.refusal, self.cause, self.fix = refusal, cause, fix
        self.message = "; ".join(filter(None, (cause, fix)))
        self.is_awaited = is_awaited  # It is known to pass, and the provider says when it no longer is.
        super().__init__(refusal, self.message)

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[type, tuple[Refusal, str, str, bool]]:
        """A subclass would make the coordinator import its SDK."""
        return ProviderError, (self.refusal, self.cause, self.fix, self.is_awaited)


@dataclass(frozen=True)
class Outcome:
    """Of one machine's release."""

    error: ProviderError | None = None
    is_kept: bool = False  # It is only stopped.


def oldest_head(machines: Iterable[Machine]) -> Machine | None:
    """Of the running ones. Of two that were made at once, the older stays."""
    heads = (machine for machine in machines if machine.is_head and machine.phase == "up")
    return min(heads, key=lambda machine: (machine.created_at, machine.id), default=None)


def node_marker(cluster: str, host: Host) -> str:
    """The value of RAYFLEET_NODE in every process that we start for a node."""
    return f"{slug(cluster)}/{slug(host.id)}"


def usual_address(spec: ClusterSpec, machine: Machine) -> str | None:
    provider = spec.provider
    is_inside = provider.use_internal_ips and not (machine.is_head and provider.use_external_head_ip)
    return machine.ip if is_inside else machine.public_ip


def outside_address(spec: ClusterSpec, machine: Machine) -> str | None:
    """Where the launching machine logs in to it."""
    if not spec.traits.bills:
        return machine.public_ip or machine.ssh_alias or machine.ip
    by_id = spec.auth.ssh_proxy_command and spec.auth.ssh_proxy_use_node_id
    return machine.id if by_id else usual_address(spec, machine)

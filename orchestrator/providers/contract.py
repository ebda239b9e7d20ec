"""What a provider is: a Plugin, which imports no SDK until it connects, and the Client that it then gives."""

import abc
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import IO

from orchestrator.config.defaults import ProviderRules
from orchestrator.config.diagnostics import Findings, closest
from orchestrator.config.schema import Provider
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.checks import Check
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.images import Contents, Image
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import (
    Disk,
    Expected,
    Host,
    LaunchRequest,
    Machine,
    Outcome,
    ProviderError,
    Refusal,
)
from orchestrator.model.outline import Outline, Sighting
from orchestrator.model.prices import PriceList
from orchestrator.remote.login import log_in
from orchestrator.remote.shell import Shell

_RAY_INTERNAL_KEYS = ("disable_node_updaters", "foreground_node_launch", "worker_liveness_check")


def fatal(cause: str, fix: str = "") -> ProviderError:
    """An error that asking again will not mend."""
    return ProviderError(Refusal.FATAL, cause, fix)


class Bucket(abc.ABC):
    """One thread uses it at a time. Calls raise ProviderError."""

    @abc.abstractmethod
    def put(self, key: str, file: IO[bytes]) -> None: ...

    @abc.abstractmethod
    def get(self, key: str) -> bytes | None: ...


class Client(abc.ABC):
    """One thread uses it at a time. Calls raise ProviderError, and touch only this cluster's machines."""

    runs_beside_ray = False  # On the head it needs Ray's container, so that must outlast the head's release.

    def __init__(self, spec: ClusterSpec) -> None:
        self.spec = spec
        self.warnings: list[str] = []  # From `resolve`: what will not work, though `up` can go on.

    def look_ahead(self) -> None:  # noqa: B027 - not all have anything to read
        """`resolve` will follow, so its reads may begin. It returns at once, and creates nothing."""

    def resolve(self) -> ClusterSpec:
        """Gets ready to launch, and gives the spec with what only the provider can fill in."""
        return self.spec

    def check(self) -> list[Check]:
        """Whether `up` and later launches can work. It creates nothing, and reports in place of raising."""
        if not self.spec.traits.bills:
            return []
        return [Check("account", "", "unknown", f"the {self.spec.provider.type} provider has no checks")]

    @abc.abstractmethod
    def machines(self) -> list[Machine]:
        """In any phase, the head included."""

    def current_machines(self, expected: Expected) -> list[Machine]:
        """The same, but it may leave out machines that are gone and not expected."""
        return self.machines()

    @abc.abstractmethod
    def launch(self, request: LaunchRequest) -> ProviderReply:
        """All machines of the request's token, which may be fewer than were asked for."""

    @abc.abstractmethod
    def release(self, machines: Sequence[Machine], disk: Disk = "usual") -> dict[str, Outcome]:
        """By id. One that is already gone counts as released, and one's refusal holds up no other."""

    def prices(self, node_types: Collection[str]) -> PriceList:
        """It needs no `resolve` and creates nothing. It never raises: a missing price gets a reason."""
        return PriceList()

    def outline(self) -> Outline:
        """What a first `up` would make, and where. It creates nothing, and never raises."""
        return Outline()

    def account(self) -> str:
        """That of the credentials, where the file does not say it. Machines carry it too."""
        return ""

    def tag(self, machine: Machine, values: Mapping[str, str]) -> None:  # noqa: B027 - not all have tags
        pass

    def for_head(self, head: Machine) -> ClusterSpec:
        """The spec, with the key that this head was made with. It creates nothing."""
        return self.spec

    def namesakes(self) -> list[Machine]:
        """Machines under the same cluster name that are out of this file's reach."""
        return []

    def clean_up(self) -> None:  # noqa: B027 - most leave nothing that is one cluster's alone
        """Once `down` has left no machine, not even a stopped one."""

    # The rest is for `bake`. A provider that has it also fills in `model.images.BASES` when it resolves.

    def with_bases(self) -> ClusterSpec:
        """The spec with those filled in, and the login's user. It creates nothing."""
        return self.spec

    def bake_machines(self) -> list[Machine]:
        """Those of requests that are for a bake. `machines` leaves them out, and `release` takes them."""
        return []

    def images(self, with_remains: bool = False) -> list[Image]:
        """The cluster's own, in any state."""
        return []

    def make_image(self, machine: Machine, contents: Contents) -> None:
        """Shuts the machine down, and at least begins its image. A repeat makes no second one."""
        raise fatal("this provider makes no images")

    def delete_image(self, image: Image) -> None:
        """With all that bills for it. One that is already gone counts as deleted."""
        raise fatal("this provider makes no images")


class Plugin(ProviderRules):
    keys: tuple[str, ...] = ()  # Its own in the `provider` section, beyond those of the schema.
    requirements: tuple[str, ...] = ()  # The libraries that it needs on the head.
    variable_prefixes: tuple[str, ...] = ()  # Of its settings in the head's login shell.
    variable_files: Mapping[str, str | None] = {}  # Those that name a file, and where it lies without them.
    bucket_scheme = ""  # Of the URLs that `bucket` serves.
    can_bake = False  # Its client makes images.
    is_stub = False  # Of the file on a head, which only names the cluster that runs there.

    def starter(self) -> str:
        """What `rayfleet init` writes."""
        return Path(inspect.getfile(type(self))).with_name("starter.yaml").read_text()

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        for key in spec.provider.model_extra or ():
            if not key.startswith("_") and key not in _RAY_INTERNAL_KEYS + self.keys:
                match = closest(key, (*Provider.model_fields, *self.keys))
                fix = f"did you mean `{match}`?" if match else "remove it"
                findings.warn(("provider", key), "this key is not known and has no effect", fix)

    def secrets(self, spec: ClusterSpec) -> list[str]:
        """Those that the cluster file holds."""
        return []

    def place(self, spec: ClusterSpec) -> str:
        """With its name, this tells one cluster from another."""
        provider = spec.provider
        region = provider.region or next(iter(provider.zones), None)
        return "/".join(filter(None, (provider.project_id, region, provider.head_ip)))

    def discover(self, places: Sequence[str], warn: Callable[[str], None]) -> list[Sighting]:
        """The account's clusters, in these regions or projects, or with none in all that it has."""
        raise fatal("this provider's clusters have no tags to be found by")

    def bucket(self, name: str, provider: Provider | None) -> Bucket:
        """`provider` is the cluster's section, if the cluster is this plug-in's."""
        raise fatal("this provider has no buckets")

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        """`files` is given on the head alone. `head` is too, and where `up` launches worker nodes."""
        raise fatal("this `provider` section cannot be used; `rayfleet validate` says why")

    def shell(
        self, spec: ClusterSpec, host: Host, keys: tuple[str, ...], files: HeadFiles | None, via: Shell | None
    ) -> Shell:
        return log_in(spec, host, keys, files, via)

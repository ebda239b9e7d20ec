"""Work that Ray cannot place yet, and the shapes of the nodes that could take it."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

Resources = Mapping[str, float]
Labels = Mapping[str, str]

ACCELERATORS = frozenset({"GPU", "TPU", "neuron_cores", "HPU", "NPU"})
_BYTES = ("memory", "object_store_memory")


@dataclass(frozen=True)
class Term:
    key: str
    values: tuple[str, ...]
    negated: bool = False

    def holds(self, labels: Labels) -> bool:
        return (labels.get(self.key) in self.values) != self.negated

    def __str__(self) -> str:
        return f"{self.key}{'!=' if self.negated else '='}{'|'.join(self.values)}"


Selector = tuple[Term, ...]


@dataclass(frozen=True)
class Request:
    resources: tuple[tuple[str, float], ...]
    selectors: tuple[Selector, ...] = ((),)  # Alternatives, the preferred one first.

    @classmethod
    def of(cls, resources: Resources, *selectors: Selector) -> "Request":
        return cls(tuple(sorted((name, n) for name, n in resources.items() if n > 0)), selectors or ((),))

    def __str__(self) -> str:
        labels = " or ".join(", ".join(map(str, each)) or "any" for each in self.selectors)
        return describe(dict(self.resources)) + (f" on {labels}" if any(self.selectors) else "")


Counted = tuple[tuple[Request, int], ...]


@dataclass(frozen=True)
class Gang:
    """The unplaced bundles of a placement group."""

    id: str
    strategy: str
    bundles: tuple[Request, ...]


@dataclass(frozen=True)
class Demand:
    tasks: Counted = ()  # And actors.
    gangs: tuple[Gang, ...] = ()
    floor: Counted = ()  # request_resources: a size for the whole cluster, not work on top of it.


class Purpose(enum.IntEnum):
    """In the order in which they are served, where the limits cannot serve all."""

    GROUP = 0
    FLOOR = 1
    TASK = 2


@dataclass(frozen=True, slots=True)
class Need:
    """A request with one of its selectors chosen."""

    resources: tuple[tuple[str, float], ...]
    selector: Selector = ()
    apart: str | None = None  # No two needs with this mark share a node.
    purpose: Purpose = Purpose.TASK
    accelerators: tuple[tuple[str, float], ...] = field(init=False, compare=False)
    _hash: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "accelerators", tuple(r for r in self.resources if r[0] in ACCELERATORS))
        object.__setattr__(self, "_hash", hash((self.resources, self.selector, self.apart, self.purpose)))

    def __hash__(self) -> int:
        """A plan looks each up thousands of times."""
        return self._hash

    @classmethod
    def of(
        cls, request: Request, choice: int = 0, apart: str | None = None, purpose: Purpose = Purpose.TASK
    ) -> "Need":
        return cls(request.resources, request.selectors[choice], apart, purpose)

    def __str__(self) -> str:
        return str(Request(self.resources, (self.selector,)))


@dataclass(frozen=True)
class Shape:
    resources: Resources
    labels: Labels = field(default_factory=dict)


def describe(resources: Resources) -> str:
    parts = (f"{k}: {n / 2**30:.3g} GiB" if k in _BYTES else f"{k}: {n:g}" for k, n in resources.items())
    return "{" + ", ".join(parts) + "}"


def is_bundle_resource(name: str) -> bool:
    """Ray makes these on the node that holds a placement group's bundle."""
    head, _, group = name.rpartition("_")
    return "_group" in head and len(group) == 36


def group_label(gang_id: str) -> str:
    return f"_PG_{gang_id}"

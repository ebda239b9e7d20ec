"""Work that Ray cannot place yet, and the shapes of the nodes that could take it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Resources = Mapping[str, float]
Labels = Mapping[str, str]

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

"""List prices in US dollars an hour, for a machine alone. One that is not known is None, and never 0."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.config.spec import NodeType
from orchestrator.model.machines import Machine
from orchestrator.model.text import digest


@dataclass(frozen=True)
class Price:
    hourly: float  # The highest among the zones where a launch may end up.
    machine_type: str = ""
    is_spot: bool = False
    by_zone: Mapping[str, float] = field(default_factory=dict)
    is_by_type: bool = True  # Otherwise another node_config with this machine type may cost more.


@dataclass(frozen=True)
class PriceList:
    """A provider's answer, by node type."""

    found: Mapping[str, Price] = field(default_factory=dict)
    why_unknown: Mapping[str, str] = field(default_factory=dict)


def price_key(node_type: NodeType) -> str:
    """A machine keeps the price of the node_config that it was made from."""
    return f"{node_type.name}/{digest(node_type.node_config)}"


@dataclass
class PriceBook:
    """All that a coordinator knows of prices."""

    found: Mapping[str, Price] = field(default_factory=dict)  # By price key.
    stated: Mapping[str, float] = field(default_factory=dict)  # In `rayfleet.prices`, by price key.
    keys: dict[str, str] = field(default_factory=dict)  # By node type.
    why_unknown: dict[str, str] = field(default_factory=dict)  # By node type.

    def of_type(self, name: str) -> float | None:
        key = self.keys.get(name, "")
        return self.stated.get(key, self.found[key].hourly if key in self.found else None)

    def key_of(self, machine: Machine) -> str:
        key = f"{machine.node_type}/{machine.launch_digest}"
        return key if machine.launch_digest else self.keys.get(machine.node_type, key)

    def of_machine(self, machine: Machine) -> float | None:
        key = self.key_of(machine)
        if key in self.stated:
            return self.stated[key]
        price = self.found.get(key) if machine.launch_digest else None
        # One that Ray's launcher made, or that was made before prices were known, may be like today's.
        like = self.found.get(self.keys.get(machine.node_type, ""))
        if like and (like.machine_type, like.is_spot) == (machine.machine_type, machine.is_spot):
            price = price or (like if like.is_by_type or not machine.launch_digest else None)
        return price.by_zone.get(machine.zone, price.hourly) if price else self.stated_for(machine.node_type)

    def stated_for(self, node_type: str) -> float | None:
        return self.stated.get(self.keys.get(node_type, ""))

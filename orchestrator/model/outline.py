"""What `plan` says of a cluster that is yet to be made, and what `ls --discover` finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.model.machines import Machine


@dataclass
class Outline:
    """In words. What could not be found out says why, and what does not apply is empty."""

    account: str = ""
    region: str = ""
    identity: str = ""  # The head's.
    login: str = ""
    open_ports: list[str] = field(default_factory=list)
    machine_types: dict[str, str] = field(default_factory=dict)  # By node type.


@dataclass(frozen=True)
class Sighting:
    """A cluster that is known only from its machines' tags."""

    config: Mapping[str, Any]  # Enough of a cluster file to find it again.
    machines: tuple[Machine, ...]

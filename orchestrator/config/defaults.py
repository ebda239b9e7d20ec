"""What a file gets from its provider for keys that it leaves out. A given key replaces its default whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from orchestrator.config.diagnostics import Findings
from orchestrator.config.schema import Auth
from orchestrator.config.spec import ClusterSpec, Traits

Value = TypeVar("Value")

MAX_WORKERS = 2
STUB_CONFIG = "~/ray_bootstrap_config.yaml"
# The stub's provider. Ray's launcher and its autoscaler both fail on the first. The second has no machines.
STUB_PROVIDER, INERT_PROVIDER = "rayfleet", "readonly"

# On the head this is the launcher's release, or empty for the latest. On a worker node it is the head's,
# and unset until the head's Ray runs: the command then fails, and is tried again afterwards, uncounted.
RAY_VERSION_VARIABLE = "RAYFLEET_RAY_VERSION"
INSTALL_RAY = (
    "command -v ray >/dev/null || { "
    f'version="${{{RAY_VERSION_VARIABLE}?the Ray version of the head is not known yet}}"; '
    'pip install "ray[default]${version:+==$version}"; }'
)


def given_or(value: Value | None, default: Value) -> Value:
    return default if value is None else value


@dataclass(frozen=True)
class Defaults:
    auth: Auth = field(default_factory=Auth)
    head_node_type: str = "head"
    node_types: dict[str, dict[str, Any]] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    head_start: tuple[str, ...] = ()
    worker_start: tuple[str, ...] = ()


class ProviderRules:
    """What the reader is told of a provider."""

    traits: Traits
    defaults: Defaults

    @property
    def reference(self) -> str:
        return f"{type(self).__module__}:{type(self).__qualname__}"

    def for_section(self, provider: Mapping[str, object]) -> "ProviderRules":
        """Where one `type` has several kinds: the one that this section, as written, asks for."""
        return self

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        """Offline: what this provider needs of the file."""

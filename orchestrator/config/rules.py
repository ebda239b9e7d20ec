"""What the reader is told of a provider."""

from orchestrator.config.defaults import Defaults
from orchestrator.config.diagnostics import Findings
from orchestrator.config.spec import ClusterSpec, Traits


class ProviderRules:
    traits: Traits
    defaults: Defaults

    @property
    def reference(self) -> str:
        return f"{type(self).__module__}:{type(self).__qualname__}"

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        """Offline: what this provider needs of the file."""

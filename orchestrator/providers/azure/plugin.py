import importlib.util
from collections.abc import Callable, Sequence

from orchestrator.config.diagnostics import Findings
from orchestrator.config.spec import CLOUD, ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine
from orchestrator.model.outline import Sighting
from orchestrator.providers.azure.settings import DEFAULT_IMAGE, PARAMETERS, Section, check_file, is_usable
from orchestrator.providers.cloud_plugins import cloud_defaults
from orchestrator.providers.contract import Client, Plugin, fatal

_MACHINE = {"vmSize": "Standard_D2s_v3", **DEFAULT_IMAGE, "imageVersion": "latest"}
_HEAD = {"resources": {"CPU": 2}, "node_config": {PARAMETERS: _MACHINE | {"availability_zone": "none"}}}
_WORKER = {"resources": {"CPU": 2}, "node_config": {PARAMETERS: _MACHINE | {"priority": "Spot"}}}


class Azure(Plugin):
    traits = CLOUD
    keys = tuple(Section.model_fields)
    requirements = ("azure-core", "azure-identity")
    variable_prefixes = ("AZURE_", "IDENTITY_", "REQUESTS_CA_BUNDLE")
    variable_files = dict.fromkeys(("AZURE_CLIENT_CERTIFICATE_PATH", "REQUESTS_CA_BUNDLE"))
    defaults = cloud_defaults(
        head=("ray.head.default", _HEAD),
        worker=("ray.worker.default", _WORKER),
        python_folder="/anaconda/envs/py38_default/bin",
    )

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        super().check(spec, findings)
        check_file(spec, findings)

    def place(self, spec: ClusterSpec) -> str:
        """A cluster is all that has its name in a resource group, in whatever location."""
        return Section.of(spec).resource_group.lower() if is_usable(spec) else ""

    def discover(self, places: Sequence[str], warn: Callable[[str], None]) -> list[Sighting]:
        _require_sdk()
        from orchestrator.providers.azure.listing import discover

        return discover(places)

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        _require_sdk()
        from orchestrator.providers.azure.provider import AzureProvider

        return (
            AzureProvider(spec, head, files is not None)
            if is_usable(spec)
            else super().connect(spec, files, head)
        )


def _require_sdk() -> None:
    if not all(map(importlib.util.find_spec, ("azure", "azure.core", "azure.identity"))):
        raise fatal("Azure needs Microsoft's SDK", "install it with `pip install 'rayfleet[azure]'`")

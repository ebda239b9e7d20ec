import re
from dataclasses import replace

from orchestrator.config.diagnostics import Findings
from orchestrator.config.schema import Auth
from orchestrator.config.spec import CLOUD, ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine
from orchestrator.model.masking import named_secrets
from orchestrator.providers.cloud_plugins import cloud_defaults
from orchestrator.providers.contract import Client, Plugin

NO_UPDATERS = "its machines start Ray by themselves, so rayfleet could not see to it that they are prepared"
_USUAL = cloud_defaults(head=("ray.head.default", {}), worker=("ray.worker.default", {}), python_folder="")


def class_path(spec: ClusterSpec) -> str:
    """Empty if the file gives none that could be imported."""
    path = (spec.provider.model_extra or {}).get("module")
    return path if isinstance(path, str) and re.fullmatch(r"\w+(\.\w+)+", path) else ""


class External(Plugin):
    traits = CLOUD
    defaults = replace(_USUAL, auth=Auth(), setup=())

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        """Any other key is the class's own."""
        if not class_path(spec):
            fix = "write `module: package.module.Class`"
            findings.block(("provider", "module"), "this must name a class, with its module", fix)
        if (spec.provider.model_extra or {}).get("disable_node_updaters"):
            findings.block(("provider", "disable_node_updaters"), NO_UPDATERS, "use `ray up` for this file")

    def secrets(self, spec: ClusterSpec) -> list[str]:
        return [*named_secrets(spec.provider.model_extra or {}), *named_secrets(spec.resolved)]

    def place(self, spec: ClusterSpec) -> str:
        return "/".join(filter(None, (class_path(spec), super().place(spec))))

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        from orchestrator.providers.external.provider import ExternalProvider

        return ExternalProvider(spec, files, head) if class_path(spec) else super().connect(spec, files, head)

from orchestrator.config.defaults import (
    CLOUD_HEAD_START,
    CLOUD_WORKER_START,
    INSTALL_RAY,
    Defaults,
    put_on_path,
)
from orchestrator.config.diagnostics import Findings
from orchestrator.config.schema import Auth
from orchestrator.config.spec import CLOUD, ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine
from orchestrator.providers.contract import Client, Plugin
from orchestrator.providers.node_config_checks import check_node_configs

_IMAGE = {
    "diskSizeGb": 50,
    "sourceImage": "projects/deeplearning-platform-release/global/images/family/common-cpu",
}
_DISK = {"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": _IMAGE}
_MACHINE = {"machineType": "n1-standard-2", "disks": [_DISK]}
_SPOT = {**_MACHINE, "scheduling": [{"preemptible": True}]}
_FILES = {"GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json"}


class Gcp(Plugin):
    traits = CLOUD
    requirements = ("google-api-python-client", "google-auth-httplib2")
    variable_prefixes = ("GOOGLE_", "CLOUDSDK_", "GCE_", "NO_GCE_", "HTTPLIB2_")
    variable_files = _FILES | {"HTTPLIB2_CA_CERTS": None}
    defaults = Defaults(
        auth=Auth(ssh_user="ubuntu"),
        head_node_type="ray_head_default",
        node_types={
            "ray_head_default": {"resources": {"CPU": 2}, "node_config": _MACHINE},
            "ray_worker_small": {"resources": {"CPU": 2}, "node_config": _SPOT},
        },
        setup=(put_on_path("/opt/conda/bin"), INSTALL_RAY),
        head_start=CLOUD_HEAD_START,
        worker_start=CLOUD_WORKER_START,
    )

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        super().check(spec, findings)
        if not spec.provider.project_id:
            findings.block(("provider", "project_id"), "no project is given", "name an existing project")
        if not spec.provider.zones:
            findings.block(
                ("provider", "availability_zone"), "no zone is given", "add one, such as us-west1-a"
            )
        check_node_configs(spec, findings)

    def secrets(self, spec: ClusterSpec) -> list[str]:
        return [spec.provider.gcp_credentials.credentials] if spec.provider.gcp_credentials else []

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        from orchestrator.providers.gcp.provider import GcpProvider

        is_usable = spec.provider.project_id and spec.provider.zones
        return GcpProvider(spec, head) if is_usable else super().connect(spec, files, head)

from collections.abc import Callable, Sequence

from orchestrator.config.diagnostics import Findings
from orchestrator.config.schema import Provider
from orchestrator.config.spec import CLOUD, ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine
from orchestrator.model.outline import Sighting
from orchestrator.providers.cloud_plugins import check_node_configs, cloud_defaults
from orchestrator.providers.contract import Bucket, Client, Plugin
from orchestrator.providers.gcp.tpu.slice_types import check_slices, is_slice

# Google has retired it, and images.py knows its successor. Another name here would replace running nodes.
_IMAGE = "projects/deeplearning-platform-release/global/images/family/common-cpu"
_NEW_DISK = {"diskSizeGb": 50, "sourceImage": _IMAGE}
DEFAULT_DISK = {"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": _NEW_DISK}
_MACHINE = {"machineType": "n1-standard-2", "disks": [DEFAULT_DISK]}
_SPOT = {**_MACHINE, "scheduling": [{"preemptible": True}]}
_FILES = {"GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json"}


class Gcp(Plugin):
    traits = CLOUD
    can_bake = True
    requirements = ("google-api-python-client", "google-auth-httplib2")
    bucket_scheme = "gs"
    variable_prefixes = ("GOOGLE_", "CLOUDSDK_", "GCE_", "NO_GCE_", "HTTPLIB2_")
    variable_files = _FILES | {"HTTPLIB2_CA_CERTS": None}
    defaults = cloud_defaults(
        head=("ray_head_default", {"resources": {"CPU": 2}, "node_config": _MACHINE}),
        worker=("ray_worker_small", {"resources": {"CPU": 2}, "node_config": _SPOT}),
        python_folder="/opt/conda/bin",
    )

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        super().check(spec, findings)
        if not spec.provider.project_id:
            findings.block(("provider", "project_id"), "no project is given", "name an existing project")
        if not spec.provider.zones:
            fix = "add one, such as us-west1-a"
            findings.block(("provider", "availability_zone"), "no zone is given", fix)
        check_node_configs((e for e in spec.node_types.values() if not is_slice(e.node_config)), findings)
        check_slices(spec, findings)

    def secrets(self, spec: ClusterSpec) -> list[str]:
        return [spec.provider.gcp_credentials.credentials] if spec.provider.gcp_credentials else []

    def place(self, spec: ClusterSpec) -> str:
        """To Ray, the same name in another zone is another cluster."""
        return f"{spec.provider.project_id}/{next(iter(spec.provider.zones), '')}"

    def discover(self, places: Sequence[str], warn: Callable[[str], None]) -> list[Sighting]:
        from orchestrator.providers.gcp.discovery import discover

        return discover(places, warn)

    def bucket(self, name: str, provider: Provider | None) -> Bucket:
        from orchestrator.providers.gcp.bucket import GcsBucket

        return GcsBucket(name, provider or Provider(type="gcp"))

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        from orchestrator.providers.gcp.provider import GcpProvider

        is_usable = spec.provider.project_id and spec.provider.zones
        return GcpProvider(spec, head) if is_usable else super().connect(spec, files, head)

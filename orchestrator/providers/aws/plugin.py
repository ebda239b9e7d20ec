from collections.abc import Callable, Sequence

from orchestrator.config.diagnostics import Findings
from orchestrator.config.resource_checks import check_detected_resources
from orchestrator.config.schema import Provider
from orchestrator.config.spec import CLOUD, ClusterSpec
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine
from orchestrator.model.outline import Sighting
from orchestrator.providers.cloud_plugins import check_node_configs, cloud_defaults
from orchestrator.providers.contract import Bucket, Client, Plugin

_DISK = {"BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 256}}]}
_SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


class Aws(Plugin):
    traits = CLOUD
    can_bake = True
    requirements = ("boto3",)
    bucket_scheme = "s3"
    variable_prefixes = ("AWS_",)
    variable_files = _FILES | {"AWS_CA_BUNDLE": None}
    defaults = cloud_defaults(
        head=("ray.head.default", {"node_config": {"InstanceType": "m5.large", **_DISK}}),
        worker=("ray.worker.default", {"node_config": {"InstanceType": "m5.large", **_SPOT}}),
        python_folder="$HOME/anaconda3/envs/tensorflow2_p310/bin",
    )

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        super().check(spec, findings)
        if not spec.provider.region:
            fix = "add one, such as `region: us-west-2`"
            findings.block(("provider", "region"), "no region is given", fix)
        check_node_configs(spec.node_types.values(), findings)
        check_detected_resources(spec, findings)

    def secrets(self, spec: ClusterSpec) -> list[str]:
        given = spec.provider.aws_credentials or {}
        return [str(value) for key, value in given.items() if "secret" in key or "token" in key]

    def discover(self, places: Sequence[str], warn: Callable[[str], None]) -> list[Sighting]:
        from orchestrator.providers.aws.listing import discover

        return discover(places, warn)

    def bucket(self, name: str, provider: Provider | None) -> Bucket:
        from orchestrator.providers.aws.bucket import S3Bucket

        return S3Bucket(name, provider or Provider(type="aws"))

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        from orchestrator.providers.aws.provider import AwsProvider

        return AwsProvider(spec) if spec.provider.region else super().connect(spec, files, head)

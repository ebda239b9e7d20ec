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

_DISK = {"BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 256}}]}
_SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


class Aws(Plugin):
    traits = CLOUD
    requirements = ("boto3",)
    variable_prefixes = ("AWS_",)
    variable_files = _FILES | {"AWS_CA_BUNDLE": None}
    defaults = Defaults(
        auth=Auth(ssh_user="ubuntu"),
        head_node_type="ray.head.default",
        node_types={
            "ray.head.default": {"node_config": {"InstanceType": "m5.large", **_DISK}},
            "ray.worker.default": {"node_config": {"InstanceType": "m5.large", **_SPOT}},
        },
        setup=(put_on_path("$HOME/anaconda3/envs/tensorflow2_p310/bin"), INSTALL_RAY),
        head_start=CLOUD_HEAD_START,
        worker_start=CLOUD_WORKER_START,
    )

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        super().check(spec, findings)
        if not spec.provider.region:
            findings.block(
                ("provider", "region"), "no region is given", "add one, such as `region: us-west-2`"
            )
        check_node_configs(spec, findings)

    def secrets(self, spec: ClusterSpec) -> list[str]:
        given = spec.provider.aws_credentials or {}
        return [str(value) for key, value in given.items() if "secret" in key or "token" in key]

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        from orchestrator.providers.aws.provider import AwsProvider

        return AwsProvider(spec) if spec.provider.region else super().connect(spec, files, head)

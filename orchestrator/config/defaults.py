"""What a file gets for the keys that it leaves out. A key in the file replaces its default whole."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.config.schema import Auth

LOCAL_NODE_TYPE = "local.cluster.node"
MAX_WORKERS = 2
STUB_CONFIG = "~/ray_bootstrap_config.yaml"

# On the head this is the launcher's release, or empty for the latest. On a worker node it is the head's,
# and unset until the head's Ray runs: the command then fails, and is tried again afterwards, uncounted.
RAY_VERSION_VARIABLE = "RAYFLEET_RAY_VERSION"
INSTALL_RAY = (
    "command -v ray >/dev/null || { "
    f'version="${{{RAY_VERSION_VARIABLE}?the Ray version of the head is not known yet}}"; '
    'pip install "ray[default]${version:+==$version}"; }'
)


def _put_on_path(folder: str) -> str:
    line = f'export PATH="{folder}:$PATH"'
    return f"[ ! -d {folder} ] || grep -qxF '{line}' ~/.bashrc || echo '{line}' >> ~/.bashrc"


@dataclass(frozen=True)
class Defaults:
    auth: Auth = field(default_factory=Auth)
    head_node_type: str = "head"
    node_types: dict[str, dict[str, Any]] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    head_start: tuple[str, ...] = ()
    worker_start: tuple[str, ...] = ()


_CLOUD_HEAD_START = (
    "ray stop",
    "ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 "
    f"--autoscaling-config={STUB_CONFIG}",
)
_CLOUD_WORKER_START = (
    "ray stop",
    "ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076",
)
_GCP_MACHINE = {
    "machineType": "n1-standard-2",
    "disks": [
        {
            "boot": True,
            "autoDelete": True,
            "type": "PERSISTENT",
            "initializeParams": {
                "diskSizeGb": 50,
                "sourceImage": "projects/deeplearning-platform-release/global/images/family/common-cpu",
            },
        }
    ],
}

BY_PROVIDER = {
    "aws": Defaults(
        auth=Auth(ssh_user="ubuntu"),
        head_node_type="ray.head.default",
        node_types={
            "ray.head.default": {
                "node_config": {
                    "InstanceType": "m5.large",
                    "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 256}}],
                }
            },
            "ray.worker.default": {
                "node_config": {"InstanceType": "m5.large", "InstanceMarketOptions": {"MarketType": "spot"}}
            },
        },
        setup=(_put_on_path("$HOME/anaconda3/envs/tensorflow2_p310/bin"), INSTALL_RAY),
        head_start=_CLOUD_HEAD_START,
        worker_start=_CLOUD_WORKER_START,
    ),
    "gcp": Defaults(
        auth=Auth(ssh_user="ubuntu"),
        head_node_type="ray_head_default",
        node_types={
            "ray_head_default": {"resources": {"CPU": 2}, "node_config": _GCP_MACHINE},
            "ray_worker_small": {
                "resources": {"CPU": 2},
                "node_config": {**_GCP_MACHINE, "scheduling": [{"preemptible": True}]},
            },
        },
        setup=(_put_on_path("/opt/conda/bin"), INSTALL_RAY),
        head_start=_CLOUD_HEAD_START,
        worker_start=_CLOUD_WORKER_START,
    ),
    "local": Defaults(
        head_node_type=LOCAL_NODE_TYPE,
        node_types={LOCAL_NODE_TYPE: {}},
        head_start=(
            "ray stop",
            f"ulimit -c unlimited; ray start --head --port=6379 --autoscaling-config={STUB_CONFIG}",
        ),
        worker_start=("ray stop", "ray start --address=$RAY_HEAD_IP:6379"),
    ),
    # The sandbox writes its own start commands, once it has picked its ports.
    "sandbox": Defaults(node_types={"head": {"resources": {"CPU": 1}}, "worker": {"resources": {"CPU": 1}}}),
}
OTHER = Defaults(head_node_type="ray.head.default", node_types={"ray.head.default": {}})

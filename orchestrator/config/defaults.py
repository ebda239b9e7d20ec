"""What a file gets for the keys that it leaves out. A key in the file replaces its default whole."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from orchestrator.config.schema import Auth

Value = TypeVar("Value")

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


def given_or(value: Value | None, default: Value) -> Value:
    return default if value is None else value


def put_on_path(folder: str) -> str:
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


CLOUD_HEAD_START = (
    "ray stop",
    "ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 "
    f"--autoscaling-config={STUB_CONFIG}",
)
CLOUD_WORKER_START = (
    "ray stop",
    "ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076",
)

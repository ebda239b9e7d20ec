"""The tags, or labels, that say whose a machine is. Ray's own are written as Ray writes them."""

CLUSTER = "ray-cluster-name"
KIND = "ray-node-type"
NODE_TYPE = "ray-user-node-type"
NODE_NAME = "ray-node-name"
STATUS = "ray-node-status"
RAY_LAUNCH_CONFIG = "ray-launch-config"

TOKEN = "rayfleet-launch"
LAUNCH_DIGEST = "rayfleet-node-config"
CLOSING = "rayfleet-closing"  # On the head: when `down` began, in seconds since 1970.
AUTOSTOP = "rayfleet-autostop"  # On the head. It holds only beside the closing mark that it begins with.
HOME_ZONE = "rayfleet-home"

HEAD, WORKER = "head", "worker"
UP_TO_DATE = "up-to-date"


def autostop_value(mark: int, total: float | None) -> str:
    """With the cluster's cost in cents, where that is known."""
    return str(mark) if total is None else f"{mark}-{round(total * 100)}"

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
HOME_ZONE = "rayfleet-home"

HEAD, WORKER = "head", "worker"
UP_TO_DATE = "up-to-date"

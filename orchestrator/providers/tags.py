"""The tags, or labels, that say whose a machine is. Ray's own are written as Ray writes them."""

import base64
import contextlib
import re

_LONGEST_VALUE = 63  # Of a label, which may hold only small letters, digits, `_` and `-`.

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
ENDED = "rayfleet-ended"  # The same, after `--stop`: the command's exit status.
UNARCHIVED = "rayfleet-unarchived"  # The same: only its disk has the results.
STARTED = "rayfleet-started"  # In seconds since 1970, where the provider does not say.
HOME_ZONE = "rayfleet-home"
OWNER = "rayfleet-owner"
LOGIN = "rayfleet-login"  # On the head, packed: USER:PORT, where that is not the usual.
FULL_NAME = "rayfleet-name"  # On the head, packed: the cluster's name, where its own tag cannot hold it.
IMAGE = "rayfleet-image"  # On a worker node: the baked image that it was launched from,
BAKED = "rayfleet-baked"  # and what `LaunchRequest.baked` said.

NONCE = "rayfleet-bake"  # These four are on baked images and their snapshots.
HOLDS = "rayfleet-holds"
EPOCH = "rayfleet-epoch"
RAY = "rayfleet-ray"

HEAD, WORKER = "head", "worker"
NODES = (HEAD, WORKER)
BAKE = "bake"  # No coordinator lists this kind, of any release, and nor does Ray.
UP_TO_DATE = "up-to-date"


def autostop_value(mark: int, total: float | None) -> str:
    """With the cluster's cost in cents, where that is known."""
    return str(mark) if total is None else f"{mark}-{round(total * 100)}"


def owner_value(who: str) -> str:
    return re.sub(r"[^a-z0-9_-]", "-", who.lower().replace("@", "_at_"))[:_LONGEST_VALUE]


def owner_in(value: str) -> str:
    return value.replace("_at_", "@")


def packed(text: str) -> str:
    """Empty if it is too long."""
    value = base64.b32encode(text.encode(errors="replace")).decode().rstrip("=").lower()
    return value * (len(value) <= _LONGEST_VALUE)


def unpacked(value: str) -> str:
    with contextlib.suppress(ValueError):
        return base64.b32decode(value.upper() + "=" * (-len(value) % 8)).decode()
    return ""

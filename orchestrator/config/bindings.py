"""Works out which ports a `ray start` will bind."""

from dataclasses import dataclass
from functools import lru_cache

from orchestrator.config.ray_start import RayStart, only_ray_start

GCS_FLAG = "--port"
MIN_WORKER_FLAG = "--min-worker-port"
MAX_WORKER_FLAG = "--max-worker-port"
WORKER_LIST_FLAG = "--worker-port-list"

_HEAD_PORTS = {
    GCS_FLAG: ("GCS", 6379),
    "--dashboard-port": ("dashboard", 8265),
    "--ray-client-server-port": ("Ray Client", 10001),
}
_NODE_PORTS = {
    "--object-manager-port": ("object manager", 0),
    "--node-manager-port": ("node manager", 0),
    "--dashboard-agent-listen-port": ("dashboard agent", 52365),
    "--dashboard-agent-grpc-port": ("dashboard agent gRPC", 0),
    "--runtime-env-agent-port": ("runtime env agent", 0),
    "--metrics-export-port": ("metrics", 0),
}


@dataclass(frozen=True)
class FixedPort:
    flag: str
    role: str
    number: int
    is_literal: bool


@dataclass(frozen=True)
class Bindings:
    fixed: tuple[FixedPort, ...] = ()
    worker_ports: range | tuple[int, ...] = ()
    worker_range_is_literal: bool = False

    @property
    def gcs_port(self) -> int | None:
        return next((port.number for port in self.fixed if port.flag == GCS_FLAG), None)


@lru_cache(maxsize=64)
def bindings(commands: tuple[str, ...]) -> Bindings:
    """Ports that are random, or hidden in a variable or a script, are left out."""
    start = only_ray_start(commands)
    if start is None:
        return Bindings()
    known = dict(_HEAD_PORTS | _NODE_PORTS if "--head" in start.flags else _NODE_PORTS)
    if start.turns_dashboard_off:
        known.pop("--dashboard-port", None)
    fixed = tuple(
        FixedPort(flag, role, number, flag in start.flags)
        for flag, (role, default) in known.items()
        if (number := _number(start, flag, default))
    )
    if WORKER_LIST_FLAG in start.flags:
        listed = (start.literal(WORKER_LIST_FLAG) or "").split(",")
        return Bindings(fixed, tuple(int(port) for port in listed if port.strip().isdecimal()))
    low, high = _number(start, MIN_WORKER_FLAG, 10002), _number(start, MAX_WORKER_FLAG, 19999)
    both_written = MIN_WORKER_FLAG in start.flags and MAX_WORKER_FLAG in start.flags
    return Bindings(fixed, range(low, min(high, 65535) + 1) if low and high else (), both_written)


def _number(start: RayStart, flag: str, default: int) -> int | None:
    if flag in start.flags:
        return start.flags[flag].number
    return None if start.has_hidden_flags else default

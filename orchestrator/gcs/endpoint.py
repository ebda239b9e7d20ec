"""Where the GCS is and how to get in. Its own process knows best, so that is looked at first."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import psutil

from orchestrator.model.deployment import Deployment
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import node_marker

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.max_receive_message_length", 512 * 2**20),
    ("grpc.use_local_subchannel_pool", 1),  # So that a new channel dials anew, with no back-off left over.
)
_FOR_PROBES = (*_OPTIONS, ("grpc.http2.bdp_probe", 0))  # Or each reply would be followed by a ping.
GCS_PORT_VARIABLE = "RAYFLEET_GCS_PORT"
TLS_FILES = ("RAY_TLS_CA_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_SERVER_CERT")


@dataclass(frozen=True)
class Hints:
    host: str
    port: int | None
    marker: str  # The RAYFLEET_NODE of the head.
    token: str | None = field(default=None, repr=False)
    # For a GCS in a container, whose own variables we may not read, and whose paths are not ours.
    borrowed: Callable[[], Mapping[str, str]] = dict


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    token: str | None = field(default=None, repr=False)
    tls: tuple[bytes, ...] = field(default=(), repr=False)
    log_directory: Path | None = None

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)

    def channel(self) -> grpc.Channel:
        if self.tls:
            return grpc.secure_channel(self.address, grpc.ssl_channel_credentials(*self.tls), _OPTIONS)
        return grpc.insecure_channel(self.address, _OPTIONS)

    def raylet_channel(self, address: str) -> grpc.aio.Channel:
        """With the same credentials, for the running event loop."""
        if self.tls:
            return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(*self.tls), _FOR_PROBES)
        return grpc.aio.insecure_channel(address, _FOR_PROBES)


def hints_for(deployment: Deployment, files: HeadFiles) -> Hints:
    marker, host = (
        node_marker(deployment.spec.name, deployment.head.host),
        deployment.gcs_host or deployment.head.ip,
    )
    return Hints(host, deployment.gcs_port, marker, files.auth_token(), files.borrowed_environment)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listener_address(host: str, port: int, own_ip: str) -> str:
    """For others to dial, which they cannot do with a host that stands for every address."""
    return join_address(own_ip if host in ("0.0.0.0", "::") else host, port)


def locate(hints: Hints) -> Endpoint | None:
    """Raises OSError if TLS files are named and cannot be read."""
    port, environment, logs = hints.port, hints.borrowed(), None
    if environment:
        port = int(environment.get(GCS_PORT_VARIABLE, 0)) or port
    else:
        port, environment, logs = _running_gcs(hints) or (port, os.environ, None)
    if port is None:
        return None
    uses_tls = environment.get("RAY_USE_TLS", "").lower() in ("1", "true")
    tls = tuple(Path(environment.get(name, name)).read_bytes() for name in TLS_FILES) if uses_tls else ()
    return Endpoint(hints.host, port, token_in(environment) or hints.token, tls, logs)


def token_in(environment: Mapping[str, str]) -> str | None:
    if token := environment.get("RAY_AUTH_TOKEN"):
        return token.strip()
    usual = Path(environment.get("HOME", "~")).expanduser() / ".ray" / "auth_token"
    try:
        return Path(environment.get("RAY_AUTH_TOKEN_PATH") or usual).read_text().strip() or None
    except FileNotFoundError:
        return None


def _running_gcs(hints: Hints) -> tuple[int, Mapping[str, str], Path | None] | None:
    for process in psutil.process_iter(["name"]):
        if process.info["name"] != "gcs_server":
            continue
        with contextlib.suppress(psutil.Error, ValueError, KeyError):
            flags = dict(word.split("=", 1) for word in process.cmdline() if "=" in word)
            port, environment = int(flags["--gcs_server_port"]), process.environ()
            if port and (port == hints.port or environment.get("RAYFLEET_NODE") == hints.marker):
                return port, environment, Path(flags["--log_dir"]) if "--log_dir" in flags else None
    return None

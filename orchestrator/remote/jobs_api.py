"""Ray's Jobs API, over a shell on the head."""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from orchestrator.config.ray_start import only_ray_start
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.failures import HostError
from orchestrator.model.text import one_line
from orchestrator.model.work import RayJob
from orchestrator.remote.session import Session
from orchestrator.remote.shell import ConnectionLost, Stream
from orchestrator.remote.tunnel import joined_to

_USUAL_PORT = 8265
_REPLY_SECONDS = 120.0  # Ray's own wait for an agent to take a job is shorter.
# Its proxy answers no ping, and loses what is compressed.
_AS_RAY_SPEAKS: dict[str, Any] = {"ping_interval": None, "compression": None, "max_size": None}


class JobsRefused(HostError):
    def __init__(self, status: int, text: str) -> None:
        last_line = one_line(text.strip().rpartition("\n")[2], 300)  # It may be a traceback.
        super().__init__(f"Ray's Jobs API answered {status}: {last_line}")
        self.status = status


def dashboard_port(spec: ClusterSpec, address: str = "") -> int:
    """`address` is the one that Ray itself gives, if it could be asked."""
    start = only_ray_start(spec.head_commands.start)
    ports = address.rpartition(":")[2], start and start.literal("--dashboard-port")
    return next((int(each) for each in ports if each and each.isdecimal()), _USUAL_PORT)


def dial_node(session: Session, port: int) -> Stream:
    shell = session.shell()
    with contextlib.suppress(ConnectionLost):
        return shell.dial("localhost", port)
    return shell.dial(session.host.ip, port)  # Ray's services may listen on the node's address alone.


@dataclass(frozen=True)
class JobsApi:
    """Calls raise ConnectionLost where asking again may help."""

    session: Session
    port: int
    token: str | None = field(repr=False)

    def submit(self, job_id: str, entrypoint: str, metadata: Mapping[str, str], **more: Any) -> None:
        self._call(
            "POST", "", {"submission_id": job_id, "entrypoint": entrypoint, "metadata": metadata, **more}
        )

    def job(self, job_id: str) -> RayJob | None:
        try:
            return RayJob.of(job_id, self._call("GET", _part(job_id)))
        except JobsRefused as error:
            if error.status != 404:
                raise
        return None

    def jobs(self) -> list[RayJob]:
        found = (RayJob.of(each["submission_id"] or each["job_id"], each) for each in self._call("GET", ""))
        return sorted(found, key=lambda job: job.started_at)

    def stop(self, job_id: str) -> None:
        self._call("POST", f"{_part(job_id)}/stop")

    def log(self, job_id: str) -> str:
        return str(self._call("GET", f"{_part(job_id)}/logs")["logs"])

    def tail(self, job_id: str) -> Iterator[str]:
        """From the log's start, until the job has ended. Ray may also end it early, and without a word."""
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        url = f"ws://localhost:{self.port}/api/jobs/{_part(job_id)}/logs/tail"
        try:
            with (
                self._socket() as own,
                connect(url, sock=own, additional_headers=self._headers, **_AS_RAY_SPEAKS) as tail,
            ):
                yield from map(str, tail)
        except (WebSocketException, OSError, EOFError) as error:
            raise ConnectionLost(f"the job's output broke off: {error}") from error

    @property
    def _headers(self) -> dict[str, str]:
        login = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return {"User-Agent": "rayfleet", **login}  # Ray 2.9 fails on a request that names none.

    def _socket(self) -> socket.socket:
        return joined_to(dial_node(self.session, self.port))

    def _call(self, method: str, path: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection("localhost", self.port)) as connection:
            connection.sock = self._socket()
            connection.sock.settimeout(_REPLY_SECONDS)
            headers = self._headers | {"Content-Type": "application/json"}
            try:
                connection.request(
                    method, f"/api/jobs/{path}", None if body is None else json.dumps(body), headers
                )
                reply = connection.getresponse()
                text = reply.read().decode(errors="replace")
            except (OSError, http.client.HTTPException) as error:
                raise ConnectionLost(f"Ray's Jobs API does not answer: {error}") from error
        with contextlib.suppress(ValueError):
            if reply.status == 200:
                return json.loads(text)
        raise JobsRefused(reply.status, text)


def _part(job_id: str) -> str:
    return quote(job_id, safe="", errors="replace")


def ray_logs(spec: ClusterSpec) -> str:
    """The folder on a node, with a slash at its end."""
    start = only_ray_start(spec.head_commands.start)
    chosen = "~" if spec.traits.shares_our_machine else start and start.literal("--temp-dir")
    return f"{chosen or '/tmp/ray'}/session_latest/logs/"

"""Asks every raylet directly whether it serves. The GCS takes 12 s to notice a killed one."""

import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass

import grpc

from orchestrator.gcs.client import GcsClient, is_refusal
from orchestrator.gcs.endpoint import Endpoint, join_address
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.ray_state import Answer, Probe, ProbeTarget

_TIMEOUT_SECONDS = 3.0
_TICK_SECONDS = 0.05
_PROBES_A_SECOND = 50  # In a large cluster each node is asked less often, down to the slowest interval.
_INTERVALS = (1.0, 4.0)
_SERVING = 1


@dataclass
class _Line:
    channel: grpc.Channel | None = None
    call: "grpc.Future[bytes] | None" = None
    asked_at: float = float("-inf")


class Prober:
    """All probes are in flight together, so a silent node delays no other."""

    def __init__(
        self,
        client: Callable[[], GcsClient | None],
        clock: Callable[[], float],
        post: Callable[[Probe], None],
    ) -> None:
        self.targets: tuple[ProbeTarget, ...] = ()
        self._client, self._clock, self._post = client, clock, post
        self._lines: dict[ProbeTarget, _Line] = {}

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_TICK_SECONDS):
            targets, client, now = self.targets, self._client(), self._clock()
            for target in self._lines.keys() - set(targets):
                _hang_up(self._lines.pop(target))
            interval = min(max(len(targets) / _PROBES_A_SECOND, _INTERVALS[0]), _INTERVALS[1])
            for target in targets:
                line = self._lines.setdefault(target, _Line())
                if line.call and line.call.done():
                    self._collect(target, line, line.call)
                elif line.call is None and client and now - line.asked_at >= interval:
                    self._ask(target, line, client.endpoint, now)

    def _ask(self, target: ProbeTarget, line: _Line, endpoint: Endpoint, now: float) -> None:
        line.channel = line.channel or endpoint.channel(join_address(target.ip, target.port))
        request = MESSAGES["HealthRequest"](service=target.ray_id).SerializeToString()
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = line.channel.unary_unary(
            "/grpc.health.v1.Health/Check"
        )
        line.call, line.asked_at = check.future(request, timeout=_TIMEOUT_SECONDS), now

    def _collect(self, target: ProbeTarget, line: _Line, call: "grpc.Future[bytes]") -> None:
        line.call = None
        try:
            serving = MESSAGES["HealthReply"].FromString(call.result()).status == _SERVING
            answer = Answer.SERVING if serving else Answer.SILENT
        except grpc.RpcError as error:
            another_raylet = error.code() is grpc.StatusCode.NOT_FOUND
            answer = Answer.REFUSED if is_refusal(error) or another_raylet else Answer.SILENT
            _hang_up(line)
        if answer is Answer.SERVING and target.moved_ports:
            threading.Thread(target=self._knock, args=(target, line.asked_at), daemon=True).start()
        else:
            self._post(Probe(line.asked_at, target, answer))

    def _knock(self, target: ProbeTarget, at: float) -> None:
        try:
            for port in target.moved_ports:
                socket.create_connection((target.ip, port), 2 * _TIMEOUT_SECONDS).close()
        except OSError:
            self._post(Probe(at, target, Answer.WALLED_OFF))
        else:
            self._post(Probe(at, target, Answer.SERVING))


def _hang_up(line: _Line) -> None:
    if line.channel:
        line.channel.close()
    line.channel = line.call = None

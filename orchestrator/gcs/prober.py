"""Asks every raylet directly whether it serves. The GCS takes 12 s to notice a killed one."""

import math
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from orchestrator.gcs.client import GcsClient, is_refusal
from orchestrator.gcs.endpoint import Endpoint, join_address
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.ray_state import Answer, Probe, ProbeTarget

_TIMEOUT_SECONDS = 3.0
_TICK_SECONDS = 0.25
_PROBES_A_SECOND = 40  # In a large cluster each node is asked less often, down to the slowest interval.
_INTERVALS = (1.0, 5.0)
_REPEAT_SECONDS = 120.0  # An answer that has not changed is no news, and is posted only this often.
_MOST_AT_ONCE = 4096
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_SERVING = 1


@dataclass
class _Line:
    target: ProbeTarget
    channel: grpc.Channel | None = None
    call: Future[None] | None = None
    asked_at: float = -math.inf
    posted: Probe | None = None


class Prober:
    """All probes are in flight together, so a silent node delays no other."""

    def __init__(
        self,
        client: Callable[[], GcsClient | None],
        clock: Callable[[], float],
        post: Callable[[Probe], None],
    ) -> None:
        self._client, self._clock, self._post = client, clock, post
        self._targets: tuple[ProbeTarget, ...] = ()
        self._has_new_targets = threading.Event()
        self._lines: dict[ProbeTarget, _Line] = {}

    def aim_at(self, targets: tuple[ProbeTarget, ...]) -> None:
        if targets != self._targets:
            self._targets = targets
            self._has_new_targets.set()

    def run(self, stop: threading.Event) -> None:
        # gRPC's own futures start a thread for every call. These are made only while all others wait.
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
            while not stop.is_set():
                if self._has_new_targets.wait(_TICK_SECONDS):
                    self._has_new_targets.clear()
                    self._keep_lines_to(self._targets)
                if client := self._client():
                    self._ask_those_due(threads, client.endpoint)
            self._keep_lines_to(())

    def _keep_lines_to(self, targets: tuple[ProbeTarget, ...]) -> None:
        old, self._lines = self._lines, {}
        for target in targets:
            self._lines[target] = old.pop(target) if target in old else _Line(target)
        for line in old.values():
            _hang_up(line)

    def _ask_those_due(self, threads: ThreadPoolExecutor, endpoint: Endpoint) -> None:
        now = self._clock()
        interval = min(max(len(self._lines) / _PROBES_A_SECOND, _INTERVALS[0]), _INTERVALS[1])
        for line in self._lines.values():
            if now - line.asked_at >= interval and (line.call is None or line.call.done()):
                if line.call:
                    line.call.result()  # A fault of ours must not pass for a quiet raylet.
                if line.channel is None:
                    line.channel = endpoint.channel(join_address(line.target.ip, line.target.port))
                line.asked_at = now
                line.call = threads.submit(self._ask, line, line.channel)

    def _ask(self, line: _Line, channel: grpc.Channel) -> None:
        target, at, last = line.target, line.asked_at, line.posted
        answer = _check(channel, target)
        if line.channel is not channel:
            return  # It is no longer a target.
        if answer is not Answer.SERVING:
            _hang_up(line)
        elif not _can_reach_moved_ports(target):
            answer = Answer.WALLED_OFF
        # All repeats fall together, since each one by itself would cost a pass over every node.
        if last is None or last.answer is not answer or at // _REPEAT_SECONDS > last.at // _REPEAT_SECONDS:
            line.posted = Probe(at, target, answer)
            self._post(line.posted)


def _check(channel: grpc.Channel, target: ProbeTarget) -> Answer:
    request = MESSAGES["HealthRequest"](service=target.ray_id).SerializeToString()
    try:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_HEALTH_CHECK)
        reply = check(request, timeout=_TIMEOUT_SECONDS)
    except grpc.RpcError as error:
        another_raylet = error.code() is grpc.StatusCode.NOT_FOUND
        return Answer.REFUSED if is_refusal(error) or another_raylet else Answer.SILENT
    except ValueError:  # The channel has just been closed.
        return Answer.SILENT
    return Answer.SERVING if MESSAGES["HealthReply"].FromString(reply).status == _SERVING else Answer.SILENT


def _can_reach_moved_ports(target: ProbeTarget) -> bool:
    try:
        for port in target.moved_ports:
            socket.create_connection((target.ip, port), 2 * _TIMEOUT_SECONDS).close()
    except OSError:
        return False
    return True


def _hang_up(line: _Line) -> None:
    channel, line.channel = line.channel, None
    if channel:
        channel.close()

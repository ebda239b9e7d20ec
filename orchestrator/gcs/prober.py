"""Asks every raylet directly whether it serves. The GCS takes 12 s to notice a killed one."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

import grpc

from orchestrator.gcs.client import GcsClient, is_refusal
from orchestrator.gcs.endpoint import Endpoint, join_address
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.ray_state import Answer, Probe, ProbeTarget

_TIMEOUT_SECONDS = 3.0
# The shortest and the longest time between two questions, and how many a second lie between those.
# A raylet that serves is asked less often: its end closes its connection, so a question can only find it
# silent, and nothing is done about that before the GCS agrees, a minute later.
_WHILE_SERVING = (1.0, 15.0, 10)
_OTHERWISE = (1.0, 5.0, 40)
_DYING_SECONDS = 0.1  # A killed process may close its connections a moment before its port.
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_SERVING = 1


class Prober:
    """All probes are in flight together on one thread, so a silent node delays no other.

    Raylets are asked in rounds, and one whose connection closes at once. Only a new answer is posted.
    """

    def __init__(
        self,
        client: Callable[[], GcsClient | None],
        clock: Callable[[], float],
        post: Callable[[Probe], None],
    ) -> None:
        self._client, self._clock, self._post = client, clock, post
        self._loop = asyncio.new_event_loop()
        self._ended = self._loop.create_future()
        self._lines: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._unwell: set[asyncio.Event] = set()

    def aim(self, targets: Mapping[str, ProbeTarget | None]) -> None:
        """By node, and only those that have changed. From any thread."""
        if targets:
            self._loop.call_soon_threadsafe(self._aim, targets)

    def stop(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has ended already.
            self._loop.call_soon_threadsafe(self._ended.cancel)

    def run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._ask_in_rounds())

    async def _ask_in_rounds(self) -> None:
        all_asked_at = self._loop.time()
        while not self._ended.done():
            await asyncio.wait([self._ended], timeout=self._interval(*_OTHERWISE))
            due = self._unwell
            if self._loop.time() - all_asked_at >= self._interval(*_WHILE_SERVING):
                due, all_asked_at = {is_due for _, is_due in self._lines.values()}, self._loop.time()
            for is_due in due:
                is_due.set()
        self._aim(dict.fromkeys(self._lines))
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        if not self._ended.cancelled():
            self._ended.result()

    def _interval(self, shortest: float, longest: float, a_second: int) -> float:
        return min(max(len(self._lines) / a_second, shortest), longest)

    def _aim(self, targets: Mapping[str, ProbeTarget | None]) -> None:
        for node_id, target in targets.items():
            if line := self._lines.pop(node_id, None):
                line[0].cancel()
            if target and not self._ended.done():
                task = self._loop.create_task(self._follow(target, is_due := asyncio.Event()))
                task.add_done_callback(self._end_on_fault)
                self._lines[node_id] = task, is_due

    def _end_on_fault(self, task: "asyncio.Task[None]") -> None:
        """A fault of ours must not pass for a quiet raylet."""
        if not task.cancelled() and (fault := task.exception()) and not self._ended.done():
            self._ended.set_exception(fault)

    async def _follow(self, target: ProbeTarget, is_due: asyncio.Event) -> None:
        line, posted = _Line(target, is_due.set), None
        try:
            while True:
                is_due.clear()
                self._unwell.add(is_due)
                if client := self._client():
                    at, answer = self._clock(), await line.ask(client.endpoint)
                    if answer is not posted:
                        self._post(Probe(at, target, posted := answer))
                    if answer is Answer.SERVING:
                        self._unwell.discard(is_due)
                await is_due.wait()
        finally:
            self._unwell.discard(is_due)
            await line.hang_up()


class _Line:
    """The connection to one raylet. It is kept for as long as that serves."""

    def __init__(self, target: ProbeTarget, on_close: Callable[[], None]) -> None:
        self._target, self._on_close = target, on_close
        self._request = MESSAGES["HealthRequest"](service=target.ray_id).SerializeToString()
        self._channel: grpc.aio.Channel | None = None
        self._check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        self._watch: asyncio.Task[None] | None = None

    async def ask(self, endpoint: Endpoint) -> Answer:
        if self._channel is None:
            self._channel = endpoint.raylet_channel(join_address(self._target.ip, self._target.port))
            self._check = self._channel.unary_unary(_HEALTH_CHECK)
        answer = await self._answer()
        if answer is not Answer.SERVING:
            await self.hang_up()
            return answer
        if self._watch is None or self._watch.done():
            self._watch = asyncio.create_task(self._await_close(self._channel))
        return answer if await self._can_reach_moved_ports() else Answer.WALLED_OFF

    async def hang_up(self) -> None:
        channel, watch, self._channel, self._watch = self._channel, self._watch, None, None
        if watch:
            watch.cancel()
        if channel:
            await channel.close(None)

    async def _answer(self) -> Answer:
        try:
            reply = await self._check(self._request, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            another_raylet = error.code() is grpc.StatusCode.NOT_FOUND
            return Answer.REFUSED if is_refusal(error) or another_raylet else Answer.SILENT
        return (
            Answer.SERVING if MESSAGES["HealthReply"].FromString(reply).status == _SERVING else Answer.SILENT
        )

    async def _await_close(self, channel: grpc.aio.Channel) -> None:
        await channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
        await asyncio.sleep(_DYING_SECONDS)
        self._on_close()

    async def _can_reach_moved_ports(self) -> bool:
        try:
            for port in self._target.moved_ports:
                connecting = asyncio.open_connection(self._target.ip, port)
                (await asyncio.wait_for(connecting, 2 * _TIMEOUT_SECONDS))[1].close()
        except (OSError, asyncio.TimeoutError):
            return False
        return True

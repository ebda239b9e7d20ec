"""When the loop makes its next pass. In a large cluster, news gathers for a moment first."""

import contextlib
import queue
import time
from typing import Generic, TypeVar

Item = TypeVar("Item")

_TICKS = (0.25, 2.0)  # The shortest and the longest wait while nothing happens.
_TICK_A_NODE = 0.005  # At rest.
_BUSY_SHARE = 0.2  # Of a core, for all passes.
_LONGEST_DELAY = 0.25
_DELAY_A_NODE = 0.0001  # Or each line of output from each node would get a pass to itself.


class Pace(Generic[Item]):
    def __init__(self, inbox: "queue.SimpleQueue[Item]") -> None:
        self._inbox = inbox
        self._cpu = time.thread_time()

    def next_batch(self, nodes: int, is_at_rest: bool) -> list[Item]:
        """Waits for news or a tick. After a costly pass, it first lets more news gather."""
        cost = time.thread_time() - self._cpu
        time.sleep(
            min(max(cost / _BUSY_SHARE - cost, nodes * _DELAY_A_NODE * (not is_at_rest)), _LONGEST_DELAY)
        )
        tick = min(max(nodes * _TICK_A_NODE, _TICKS[0]), _TICKS[1]) if is_at_rest else _TICKS[0]
        batch = []
        with contextlib.suppress(queue.Empty):
            batch.append(self._inbox.get(timeout=tick))
        batch += [self._inbox.get() for _ in range(self._inbox.qsize())]
        self._cpu = time.thread_time()
        return batch

"""When the loop makes its next pass. A pass looks at every node, so in a large cluster they are rationed."""

import contextlib
import queue
import time
from typing import Generic, TypeVar

Item = TypeVar("Item")

_TICKS = (0.25, 2.0)  # The shortest and the longest wait while nothing happens.
_IDLE_SHARE = 0.005  # Of a core, for passes that nothing asked for.
_BUSY_SHARE = 0.2  # For all passes.
_LONGEST_DELAY = 0.25


class Pace(Generic[Item]):
    def __init__(self, inbox: "queue.SimpleQueue[Item]") -> None:
        self._inbox = inbox
        self._cpu = time.thread_time()

    def next_batch(self, is_at_rest: bool) -> list[Item]:
        """Waits for news or a tick. After a costly pass, it first lets more news gather."""
        cost = time.thread_time() - self._cpu
        time.sleep(min(cost / _BUSY_SHARE - cost, _LONGEST_DELAY))
        tick = min(max(cost / _IDLE_SHARE, _TICKS[0]), _TICKS[1]) if is_at_rest else _TICKS[0]
        batch = []
        with contextlib.suppress(queue.Empty):
            batch.append(self._inbox.get(timeout=tick))
        batch += [self._inbox.get() for _ in range(self._inbox.qsize())]
        self._cpu = time.thread_time()
        return batch

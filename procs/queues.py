"""One-way use of a multiprocessing queue.

Every holder of a queue has both ends of its pipe, so a peer's death would never show. Closing the
unused end turns it into an end of file or a broken pipe. The standard library has no public way to.
"""

from multiprocessing.queues import SimpleQueue
from typing import Any


def only_read(queue: "SimpleQueue[Any]") -> None:
    queue._writer.close()  # type: ignore[attr-defined]


def only_write(queue: "SimpleQueue[Any]") -> None:
    queue._reader.close()  # type: ignore[attr-defined]

"""One-way use of a multiprocessing queue.

Every holder of a queue has both ends of its pipe, so a peer's death would never show. Closing the
unused end turns it into an end of file or a broken pipe. The standard library has no public way to.
"""

from multiprocessing.queues import SimpleQueue

from procs.messages import Cancel, Heartbeat, Report, Run

Jobs = SimpleQueue[Run | Cancel]
Reports = SimpleQueue[Report | Heartbeat]


def only_read(queue: Jobs | Reports) -> None:
    queue._writer.close()  # type: ignore[union-attr]


def only_write(queue: Jobs | Reports) -> None:
    queue._reader.close()  # type: ignore[union-attr]

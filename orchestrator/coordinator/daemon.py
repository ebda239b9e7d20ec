"""The two long-lived programs on the head. Each brings the other back if it dies."""

import contextlib
import fcntl
import logging
import logging.handlers
import os
import queue
import resource
import signal
import threading
from typing import IO, Any

from orchestrator.model.head_files import HeadFiles
from procs.memory import set_imports_aside, tune_memory
from procs.supervisor import GIVE_UP, Pulse, Supervisor

_HANDLER = "orchestrator.jobs.handler:Handler"

log = logging.getLogger(__name__)


def supervise(files: HeadFiles) -> int:
    lock = _lock(files, "supervisor", wait=False)
    if lock is None or files.stopped.exists():
        return 0
    with lock:
        _log_to(logging.handlers.WatchedFileHandler(files.coordinator_log))
        return Supervisor(_command(files, "coordinate")).run()


def coordinate(files: HeadFiles) -> int:
    tune_memory()
    pulse = Pulse()
    lock = _lock(files, "coordinator", wait=True)
    if lock is None or files.stopped.exists():
        return 0
    _log_to(logging.handlers.RotatingFileHandler(files.coordinator_log, maxBytes=10 * 2**20, backupCount=2))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # Each node takes a connection or two.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    # Imported here, so that the supervisor stays small.
    from procs.pool import Pool

    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pool = Pool(_HANDLER, (str(files.root),), size=1, on_event=inbox.put)
    pool.start_early()  # It loads its libraries while we load ours.
    from orchestrator.coordinator.server import Server
    from orchestrator.model.deployment import NewerFormat

    set_imports_aside()
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    try:
        if Server(files, pool, inbox).run(lambda: pulse.beat() and not told_to_stop.is_set()):
            return 0
    except (NewerFormat, FileNotFoundError) as error:
        log.error("the coordinator cannot run: %s", error)
        return GIVE_UP
    except Exception:
        log.exception("the coordinator crashed")
        return 1
    finally:
        pool.close()
    if not (pulse.beat() or told_to_stop.is_set() or files.stopped.exists()):
        log.warning("the supervisor is gone; taking its place")
        os.execv(files.program, _command(files, "supervise"))
    return 128 + signal.SIGTERM  # The supervisor decides: a stray signal must not end autoscaling.


def _command(files: HeadFiles, role: str) -> list[str]:
    return [str(files.program), "internal", role, str(files.root)]


def _lock(files: HeadFiles, name: str, wait: bool) -> IO[str] | None:
    file = files.lock(name).open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        file.close()
        return None
    return file


def _log_to(handler: logging.Handler) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=[handler])
    threading.excepthook = lambda crash: log.error("a thread crashed", exc_info=crash.exc_value)

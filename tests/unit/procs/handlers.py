"""Jobs for the pool's tests. A job is the name of a function here, and its arguments."""

import gc
import os
import signal
import struct
import subprocess
import threading
import time
import weakref
from multiprocessing.queues import SimpleQueue
from pathlib import Path


def make():
    return lambda job, context: globals()[job[0]](context, *job[1:])


def broken():
    raise RuntimeError("cannot start")


def pid(context):
    return os.getpid()


def size(context, data):
    return len(data)


class _Cycle:
    pass


_cycles = weakref.WeakSet()


def leave_a_cycle(context):
    cycle = _Cycle()
    cycle.itself = cycle
    _cycles.add(cycle)
    return len(_cycles)


def wait_for(context, path):
    context.report(os.getpid())
    try:
        while not Path(path).exists():
            context.sleep(0.02)
    finally:
        Path(f"{path}.left").touch()
    return os.getpid()


def ignore_cancel(context):
    context.report(os.getpid())
    time.sleep(600)


def fail(context):
    raise ValueError("no such thing")


def unpicklable(context):
    return threading.Lock()


def die(context):
    os.kill(os.getpid(), signal.SIGKILL)


def start_child(context):
    return os.getpid(), subprocess.Popen(["sleep", "600"]).pid


def die_mid_message(context, marker):
    if Path(marker).exists():
        return "second run"
    Path(marker).touch()
    gc.unfreeze()
    (reports,) = [q for q in gc.get_objects() if isinstance(q, SimpleQueue) and not q._writer.closed]
    reports._wlock.acquire()
    os.write(reports._writer.fileno(), struct.pack("!i", 100_000) + b"half")
    return die(context)


class Counted:
    """Tells how often one of its kind has been loaded in this process."""

    loads = 0

    def __init__(self, text):
        self.text = text

    def __setstate__(self, state):
        Counted.loads += 1
        self.text = state["text"]


def read_shared(context, shared, path=None):
    if path:
        wait_for(context, path)
    return shared.text, Counted.loads

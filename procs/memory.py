"""Keeps the memory of a long-lived process with many threads level."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8


def tune_memory() -> None:
    """Call it before any thread starts. Programs that this process runs inherit none of it."""
    gc.set_threshold(20_000)  # Large imports make many objects and no garbage.
    if platform.libc_ver()[0] == "glibc":  # Else each thread's arena grows to the peak of all, in time.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

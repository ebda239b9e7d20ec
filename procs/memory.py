"""Keeps the memory of a long-lived process with many threads level."""

import ctypes
import gc
import platform
from functools import cache

_M_ARENA_MAX = -8


def tune_memory() -> None:
    """Call it before any thread starts. Programs that this process runs inherit none of it."""
    gc.set_threshold(20_000)  # Large imports make many objects and no garbage.
    if libc := _glibc():  # Else each thread's arena grows to the peak of all, in time.
        libc.mallopt(_M_ARENA_MAX, 1)


def give_back_memory() -> None:
    """After a burst of work. By itself, glibc returns only the end of its heap."""
    gc.collect()
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

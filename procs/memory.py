"""Keeps the memory of a long-lived process with many threads level."""

import ctypes
import gc
import math
import platform
from collections.abc import Callable
from functools import cache

_M_ARENA_MAX = -8
_REST_SECONDS, _LONGEST_WORK_SECONDS = 10.0, 600.0


def tune_memory() -> None:
    """Call it before any thread starts. Programs that this process runs inherit none of it."""
    gc.set_threshold(20_000)  # Large imports make many objects and no garbage.
    if libc := _glibc():  # Else each thread's arena grows to the peak of all, in time.
        libc.mallopt(_M_ARENA_MAX, 1)


def set_imports_aside() -> None:
    """What is left of them stays for good, and would make each collection slow."""
    gc.collect()
    gc.freeze()


def give_back_memory() -> None:
    """After a burst of work. By itself, glibc returns only the end of its heap."""
    gc.collect()
    if libc := _glibc():
        libc.malloc_trim(0)


class AfterWork:
    """Gives memory back once a loop has come to rest, and now and then if it never does."""

    def __init__(self, give_back: Callable[[], None] = give_back_memory) -> None:
        self._give_back = give_back
        self._began_at = self._ended_at = math.inf

    def note(self, is_working: bool, now: float) -> None:
        if is_working:
            self._began_at, self._ended_at = min(self._began_at, now), now
        if now >= min(self._ended_at + _REST_SECONDS, self._began_at + _LONGEST_WORK_SECONDS):
            self._began_at = self._ended_at = math.inf
            self._give_back()


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

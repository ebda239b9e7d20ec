"""Finds our own packages, even where the user has an `orchestrator` or a `procs` too."""

import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from functools import cache
from types import ModuleType

_NAMES = ("orchestrator", "procs")
_PARENT = os.path.dirname(os.path.dirname(__file__))
ROOT = os.path.dirname(_PARENT) if os.path.isfile(os.path.join(_PARENT, "sdk.py")) else _PARENT  # A checkout.

_lock = threading.Lock()
_aside: dict[str, ModuleType] = {}  # Ours between calls, and the user's during them.
_calls = 0


@cache
def are_shadowed() -> bool:
    def is_ours(name: str) -> bool:
        found = importlib.util.find_spec(name)
        own = os.path.realpath(os.path.join(ROOT, name, "__init__.py"))
        return bool(found and found.origin and os.path.realpath(found.origin) == own)

    return not all(map(is_ours, _NAMES))


@contextlib.contextmanager
def ours() -> Iterator[None]:
    """Meanwhile those names mean our packages, in every thread."""
    _count(1)
    try:
        yield
    finally:
        _count(-1)


def _count(step: int) -> None:
    global _aside, _calls
    with _lock:
        before, _calls = _calls, _calls + step
        if (before and _calls) or not are_shadowed():
            return
        taken = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in _NAMES}
        sys.modules.update(_aside)
        _aside = taken
        if _calls:
            sys.path.insert(0, ROOT)
        else:
            sys.path.remove(ROOT)

"""rayfleet from Python: the functions and errors of `orchestrator.sdk`, under the name of the command.

This folder is installed as the top-level package `rayfleet`. It imports the rest only when that is used.
"""

import importlib
import inspect
from typing import TYPE_CHECKING, Any

from . import packages

if TYPE_CHECKING:
    from orchestrator import __version__ as __version__
    from orchestrator.sdk import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name.startswith("_") and name not in ("__all__", "__version__"):
            raise AttributeError(name)
        with packages.ours():
            sdk = importlib.import_module("orchestrator" if name == "__version__" else "orchestrator.sdk")
        if not (name.startswith("_") or name in sdk.__all__):
            raise AttributeError(f"module 'rayfleet' has no attribute {name!r}")
        found = getattr(sdk, name)
        is_wrapped = packages.are_shadowed() and inspect.isfunction(found)
        return globals().setdefault(name, packages.ours()(found) if is_wrapped else found)

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))

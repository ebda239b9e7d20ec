"""Runs as each Python on a lab host starts, and acts only in Ray's own programs.

The lab starts thousands of them, and each would spend a fifth of its life looking for garbage in its imports.
"""

import atexit
import gc
import os
import sys

if "/ray/" in f"{sys.argv[0]}/" and "LAB_STOCK_RAY" not in os.environ:
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for name in ("RAY_enable_worker_prestart", "RAY_prestart_worker_first_driver"):
        os.environ.setdefault(name, "0")  # Most nodes never run a task.

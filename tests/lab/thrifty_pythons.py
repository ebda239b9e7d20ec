"""Runs as each Python of a plain Ray starts, and acts only in a light lab."""

import atexit
import gc
import os
import sys

if os.path.exists(f"{sys.prefix}/light"):
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if "coordinate" in sys.argv:
        os.cpu_count = lambda: 1  # So `processes: auto` is one worker process, and not two.

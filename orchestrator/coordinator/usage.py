"""The CPU and memory of our own processes."""

import time
from typing import Any

import psutil


def usage(pid: int) -> dict[str, Any]:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            seconds = sum(process.cpu_times()[:2])
            percent = 100 * seconds / max(time.time() - process.create_time(), 1)
            return {
                "cpu_seconds": round(seconds, 2),
                "cpu_percent": round(percent, 1),
                "memory_bytes": process.memory_info().rss,
            }
    except psutil.Error:
        return {}

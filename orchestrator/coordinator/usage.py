"""The CPU and memory of our own processes."""

import time

import psutil


def usage(pid: int) -> dict[str, float | None]:
    """`cpu_percent` is of one core, since the process began."""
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
        return dict.fromkeys(("cpu_seconds", "cpu_percent", "memory_bytes"))

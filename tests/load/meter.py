"""CPU, memory and descriptors of the launcher's own processes on the head, read from the head's /proc."""

import contextlib
import os
import re
import time

ROLES = {
    "supervisor": r" internal supervise ",
    "coordinator": r" internal coordinate ",
    "worker process": r"multiprocessing\.spawn",
    "resource tracker": r"multiprocessing\.resource_tracker",
    "relay": r" internal relay ",
}
_STOCK_ROLES = {"autoscaler": r"/autoscaler/\w+/monitor\.py ", "ssh": r"^(ssh|rsync)\b"}
_TICKS = os.sysconf("SC_CLK_TCK")


class Meter:
    def __init__(self, stage):
        self._stage = stage
        self._roles = _STOCK_ROLES if stage.scenario.is_stock else ROLES
        self._cpu = {}
        self.samples = []

    def processes(self):
        """The role and the /proc folder of each."""
        head = self._stage.head
        if head is None or head.booted_at is None or not head.is_on:
            return
        for folder in head.proc.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                command = (folder / "cmdline").read_text().replace("\0", " ")
                role = next((r for r, mark in self._roles.items() if re.search(mark, command)), None)
                if role and not _is_about_to_exec(folder):
                    yield role, folder

    def sample(self):
        memory, descriptors = {}, 0
        for role, folder in self.processes():
            with contextlib.suppress(OSError, TypeError):
                stat = (folder / "stat").read_text().rpartition(") ")[2].split()
                # Ray's autoscaler works through short-lived ssh and rsync children.
                ticks = sum(map(int, stat[11 : 15 if role == "autoscaler" else 13]))
                self._cpu[folder.name, stat[19]] = 0 if role == "ssh" else ticks / _TICKS
                kilobytes = int(re.search(r"^Pss: +(\d+)", (folder / "smaps_rollup").read_text(), re.M)[1])
                memory[role] = memory.get(role, 0) + kilobytes / 1024
                descriptors += len(os.listdir(folder / "fd"))
        self.samples.append(
            {
                "at": time.time(),
                "cpu_seconds": sum(self._cpu.values()),
                "memory_mb": sum(memory.values()),
                "memory_mb_by_role": memory,
                "descriptors": descriptors,
            }
        )
        return self.samples[-1]

    def at_rest(self, seconds):
        """After the idle SSH connections have been closed."""
        time.sleep(30)
        before = self.sample()
        time.sleep(seconds)
        after = self.sample()
        share = (after["cpu_seconds"] - before["cpu_seconds"]) / (after["at"] - before["at"])
        return after | {"cpu_percent": 100 * share}


def _is_about_to_exec(folder):
    """After a vfork it has its parent's command line, and shows all of that one's memory as its own."""
    parent = (folder / "stat").read_text().rpartition(") ")[2].split()[1]
    return (
        parent != "0" and (folder.parent / parent / "cmdline").read_text() == (folder / "cmdline").read_text()
    )

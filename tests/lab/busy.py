"""A process that uses 8% of a core, however crowded the cores are. The other tests need the rest."""

from tests.waiting import until

SETTINGS = {"busy_cpu_percent": 2}
_COMMAND = "python /home/tester/busy.py"
START = f"setsid -f {_COMMAND}"
_PROGRAM = """
import time
for _ in range(1500):
    due = time.process_time() + 0.016
    ends = time.monotonic() + 0.2
    while time.process_time() < due: pass
    time.sleep(max(ends - time.monotonic(), 0))
"""


def install(host):
    host.write("busy.py", _PROGRAM)


def favour(host):
    """At the usual priority, the other tests can leave it so little that it rightly counts as quiet."""
    (pid,) = until(lambda: [pid for pid, args in host.processes().items() if args == _COMMAND], seconds=180)
    # Where the kernel shares the cores out by session, it is the session's priority that counts.
    host.as_root(
        f"renice -n -15 -p {pid} && if [ -e /proc/1/autogroup ]; then echo -15 >/proc/{pid}/autogroup; fi"
    )


def make_busy(host):
    install(host)
    host.sh(f"{START} >/dev/null 2>&1")
    favour(host)

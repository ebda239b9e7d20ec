"""Runs as each Python of a plain Ray starts, and holds five of Ray's helpers back until they have work.

Each would import Ray on every node, and few tests give them anything to do.
"""

import os
import sys

_PAUSE_SECONDS = 0.2
_WORKERS_AND_DRIVERS = ("python-core-worker", "python-core-driver")


def _flag(name):
    return next(word.split("=", 1)[1] for word in sys.argv if word.startswith(f"--{name}="))


def _wait(has_work, ends_with_parent=False):
    import time

    parent = os.getppid()
    while not has_work():
        time.sleep(_PAUSE_SECONDS)
        if ends_with_parent and (parent == 1 or os.getppid() != parent):
            os._exit(0)


def _wait_for_a_caller(host, port, **options):
    """The first caller is cut off. Ray's callers try again, and then find the helper itself."""
    import select
    import socket

    try:
        listener = socket.create_server((host, int(port)))
    except OSError:
        return  # The helper will meet the same error, and say so in its own words.
    with listener:
        _wait(lambda: select.select([listener], [], [], 0)[0], **options)


def _hold_back(program):
    import slow_agents

    if program.endswith("/monitor.py") and not any("--autoscaling-config" in word for word in sys.argv):
        _wait(lambda: False)  # With no cluster file it launches nothing.
    elif program.endswith("/log_monitor.py"):
        _wait(lambda: any(name.startswith(_WORKERS_AND_DRIVERS) for name in os.listdir(_flag("logs-dir"))))
    elif "ray.util.client.server" in sys.argv:
        _wait_for_a_caller(_flag("host"), _flag("port"))
    elif slow_agents.ports and "--minimal" in sys.argv and program.endswith("/dashboard/agent.py"):
        slow_agents.name_ports()
        _wait(lambda: False, ends_with_parent=True)  # With no dashboard, it only watches the raylet.
    elif slow_agents.ports and program.endswith("/runtime_env/agent/main.py"):
        slow_agents.name_ports()
        _wait_for_a_caller("", _flag("runtime-env-agent-port"), ends_with_parent=True)


if "/ray/" in sys.argv[0] and "LAB_STOCK_RAY" not in os.environ:
    _hold_back(sys.argv[0])

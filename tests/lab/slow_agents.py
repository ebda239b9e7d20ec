"""Runs as each Python on a lab host starts, and acts only in Ray's two agents.

A raylet waits 15 s for their ports and then aborts. That limit is fixed, and several hosts that start Ray on
the same two cores can miss it. So the ports are reserved at once, and named for an agent that is late.
"""

import os
import sys

_LATE_SECONDS = 8
_FILES = {
    "--grpc-port": "metrics_agent_port",
    "--metrics-export-port": "metrics_export_port",
    "--listen-port": "dashboard_agent_listen_port",
    "--runtime-env-agent-port": "runtime_env_agent_port",
}
_reserved = []
ports = {}


def _reserve():
    import socket

    _reserved.append(held := socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # It never listens, so the agent can bind too.
    held.bind(("", 0))
    return held.getsockname()[1]


def name_ports():
    for path, port in ports.items():
        if not os.path.exists(path):
            with open(f"{path}.early", "w") as file:
                file.write(str(port))
            os.replace(file.name, path)


def _stand_by():
    import threading

    flags = dict(word.split("=", 1) for word in sys.argv if "=" in word)
    for position, word in enumerate(sys.argv):
        flag, _, port = word.partition("=")
        if flag in _FILES:
            path = f"{flags['--session-dir']}/{_FILES[flag]}_{flags['--node-id']}"
            if "--minimal" in sys.argv and "runtime-env" not in flag:
                ports[path] = -1  # Ray's word for a service that does not run.
            else:
                ports[path] = int(port) or _reserve()
                sys.argv[position] = f"{flag}={ports[path]}"

    timer = threading.Timer(_LATE_SECONDS, name_ports)
    timer.daemon = True
    timer.start()


if sys.argv[0].endswith(("/dashboard/agent.py", "/runtime_env/agent/main.py")) and any(
    word.startswith("--node-id=") for word in sys.argv
):
    _stand_by()

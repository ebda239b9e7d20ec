"""Runs as each Python on a lab host starts, and acts only in Ray's two agents.

A raylet waits 15 s for their ports and then aborts. That limit is fixed, and several hosts that start Ray on
the same two cores can miss it. So the ports are reserved at once, and named for an agent that is late.
"""

import sys

_LATE_SECONDS = 8
_FILES = {
    "--grpc-port=0": "metrics_agent_port",
    "--metrics-export-port=0": "metrics_export_port",
    "--listen-port=0": "dashboard_agent_listen_port",
    "--runtime-env-agent-port=0": "runtime_env_agent_port",
}
_reserved = []


def _reserve():
    import socket

    _reserved.append(held := socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # It never listens, so the agent can bind too.
    held.bind(("", 0))
    return held.getsockname()[1]


def _stand_by():
    import os
    import threading

    flags = dict(word.split("=", 1) for word in sys.argv if "=" in word)
    ports = {}
    for position, word in enumerate(sys.argv):
        if word in _FILES:
            path = f"{flags['--session-dir']}/{_FILES[word]}_{flags['--node-id']}"
            if "--minimal" in sys.argv and "runtime-env" not in word:
                ports[path] = -1  # Ray's word for a service that does not run.
            else:
                ports[path] = _reserve()
                sys.argv[position] = f"{word[:-1]}{ports[path]}"

    def name_ports():
        for path, port in ports.items():
            if not os.path.exists(path):
                with open(f"{path}.early", "w") as file:
                    file.write(str(port))
                os.replace(file.name, path)

    timer = threading.Timer(_LATE_SECONDS, name_ports)
    timer.daemon = True
    timer.start()


if sys.argv[0].endswith(("/dashboard/agent.py", "/runtime_env/agent/main.py")) and any(
    word.startswith("--node-id=") for word in sys.argv
):
    _stand_by()

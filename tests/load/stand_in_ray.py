"""The `ray` command of a stand-in worker node. Its raylet is a real process on a real port, which can be
killed or cut off, and which passes every call on to the hub: 200 gRPC servers would not fit on two cores.
"""

import os
import select
import socket
import sys
import time

HUB, JOIN_PORT, CALLS_PORT = "10.77.0.1", 7001, 7002
PID_FILE = "/tmp/stand-in.pid"


def start(flags):
    listener = socket.create_server(("", 0))
    held = socket.create_server(("", int(flags.get("--object-manager-port", 0))))
    token_file = os.path.expanduser("~/.ray/auth_token")
    with open(token_file if os.path.exists(token_file) else os.devnull) as file:
        token = file.read().strip()
    fields = {
        "name": socket.gethostname(),
        "gcs": flags["--address"],
        "token": token,
        "port": listener.getsockname()[1],
        "object_port": held.getsockname()[1],
        "environment": {name: value for name, value in os.environ.items() if name.startswith("RAY_")},
    }
    lifeline = socket.create_connection((HUB, JOIN_PORT), 30)
    lifeline.sendall(f"{fields!r}\n".encode())
    if (answer := lifeline.recv(4096).decode()) != "joined":
        sys.exit(f"the stand-in cannot join: {answer}")
    if pid := os.fork():
        write(PID_FILE, str(pid))
        return
    os.setsid()
    write("/proc/self/comm", "raylet")
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    relay(listener, lifeline)


def relay(listener, lifeline):
    """Until the hub hangs up, which it does after a drain or when the GCS has given this raylet up."""
    peers = {}
    while lifeline not in (readable := select.select([listener, lifeline, *peers], [], [])[0]):
        for source in readable:
            try:
                if source is listener:
                    pair = listener.accept()[0], socket.create_connection((HUB, CALLS_PORT), 5)
                    peers |= {pair[0]: pair[1], pair[1]: pair[0]}
                    for end in pair:
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                elif source in peers:
                    data = source.recv(65536)
                    if not data:
                        raise ConnectionError
                    peers[source].sendall(data)
            except OSError:
                if source in peers:
                    peers.pop(other := peers.pop(source)).close()
                    other.close()


def stop():
    try:
        with open(PID_FILE) as file:
            pid = int(file.read())
        os.remove(PID_FILE)
        os.kill(pid, 9)
        time.sleep(0.05)
    except (FileNotFoundError, ProcessLookupError):
        pass


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


if __name__ == "__main__":
    if sys.argv[1] == "start":
        start(dict(word.split("=", 1) for word in sys.argv[2:] if "=" in word))
    elif sys.argv[1] == "stop":
        stop()
    else:
        sys.exit(f"the stand-in has no `ray {sys.argv[1]}`")

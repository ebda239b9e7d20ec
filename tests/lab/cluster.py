"""A cluster in the lab, driven through the real command line from a launching machine."""

import contextlib
import json
import re
import socket
from collections import Counter

import yaml

from orchestrator.coordinator.relay import short_path
from tests.lab.hosts import HOME, USER
from tests.waiting import until

HEAD_START = "ray start --head --port=6379 --include-dashboard=false --num-cpus=0"
WORKER_START = "ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --num-cpus=1"
COUNT_START = "echo start >> ~/starts"

ON_EVERY_NODE = """
import json, socket, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pin
ray.init()
name = ray.remote(lambda: socket.gethostname())
able = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
print(json.dumps(sorted(ray.get([name.options(scheduling_strategy=Pin(n, False)).remote() for n in able]))))
"""


def printed_json(result):
    """A driver's one line of JSON, among the lines that Ray prints for it."""
    lines = [line for line in result.stdout.splitlines() if line.startswith(("[", "{", '"'))]
    assert len(lines) == 1, result.text
    return json.loads(lines[0])


def read_until(process, words):
    said = ""
    while words not in said:
        line = process.stdout.readline()
        assert line, f"it ended without saying {words!r}:\n{said}"
        said += line
    return said


class Launcher:
    def __init__(self, lab, name="laptop", host_options=None):
        self.lab = lab
        self.laptop = lab.host(name, **host_options or {})
        self.laptop.write("key", lab.private_key)

    def write(self, config):
        self.config = config
        self.laptop.write("cluster.yaml", yaml.safe_dump(config))

    def use_agent(self):
        """The lab's key is then in an agent alone."""
        self.laptop.sh(
            "ssh-agent -a agent.sock >/dev/null 2>&1 && SSH_AUTH_SOCK=agent.sock ssh-add key && rm key"
        )
        self.laptop.environment["SSH_AUTH_SOCK"] = f"{HOME}/agent.sock"

    def edit(self, **keys):
        self.write(self.config | keys)

    def rayfleet(self, verb, *arguments, expect=0, **options):
        result = self.laptop.rayfleet(verb, "cluster.yaml", *arguments, **options)
        assert expect is None or result.returncode == expect, f"exit {result.returncode}\n{result.text}"
        return result

    def up(self, *arguments, expect=0):
        return self.rayfleet("up", "-y", *arguments, expect=expect).text

    def begin_up(self):
        return self.laptop.start("exec rayfleet up -y cluster.yaml")

    def down(self, *arguments, expect=0):
        return self.rayfleet("down", "-y", *arguments, expect=expect).text

    def status(self):
        return json.loads(self.rayfleet("status", "--json").stdout)

    def peek(self):
        """The status, straight from the control socket: polling with the command line would take a core."""
        homes = [
            *self.lab.disk.glob("disks/*/home"),
            *self.laptop.root.glob("tmp/rayfleet-*/*/head"),  # A sandbox's.
        ]
        for path in (path for home in homes for path in home.glob(".rayfleet/clusters/*/head/control.sock")):
            with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
                with short_path(path) as name:
                    connection.connect(name)
                connection.sendall(b'{"op": "status"}\n')
                return json.loads(connection.makefile().readline())
        return self.status()

    def workers_now(self):
        return [node for node in self.peek()["nodes"] if not node["head"]]

    def launched(self):
        """How many nodes of each type this cluster has asked for so far."""
        counts = Counter()
        for count, node_type in re.findall(r"launching (\d+) nodes? of type (\S+):", self.log()):
            counts[node_type] += int(count)
        return counts

    def log(self):
        return self.rayfleet("logs", "--lines=100000").stdout

    def node(self, host):
        return next((node for node in self.peek()["nodes"] if node["ip"] == host.ip), {})

    def until_ready(self, host, other_than=None, seconds=90):
        def ready():
            node = self.node(host)
            return node.get("state") == "ready" and node["ray_node_id"] not in (None, other_than) and node

        return until(ready, f"{host.name} to be ready", seconds)

    def python(self, program):
        return printed_json(self.rayfleet("exec", "python -", text_in=program))

    def begin_python(self, program):
        self.laptop.write("driver.py", program)
        return self.laptop.start("exec rayfleet exec cluster.yaml 'python -u -' < driver.py")

    def hosts_that_run_tasks(self):
        """A head with no CPU runs only the driver."""
        return self.python(ON_EVERY_NODE)


class Cluster(Launcher):
    """Private hosts: `head`, and `workers` called w1, w2 and so on."""

    def __init__(self, lab, workers, host_options=None, **keys):
        super().__init__(lab)
        self.head = lab.host("head", **host_options or {})
        self.workers = [lab.host(f"w{n + 1}", **host_options or {}) for n in range(workers)]
        self.write(
            {
                "cluster_name": "lab",
                "provider": {
                    "type": "local",
                    "head_ip": self.head.ip,
                    "worker_ips": [w.ip for w in self.workers],
                },
                "auth": {"ssh_user": USER, "ssh_private_key": "~/key"},
                "head_start_ray_commands": [HEAD_START],
                "worker_start_ray_commands": [COUNT_START, WORKER_START],
                **keys,
            }
        )


class Sandbox(Launcher):
    """A sandbox cluster on the launching machine. Its head has no CPU, so all work needs a worker node."""

    def __init__(self, lab, node_types, host_options=None, **keys):
        super().__init__(lab, host_options=host_options)
        self.write(
            {
                "cluster_name": "box",
                "provider": {"type": "sandbox"},
                "max_workers": 6,
                "idle_timeout_minutes": 0.05,
                "available_node_types": {"head": {"resources": {"CPU": 0}}, **node_types},
                **keys,
            }
        )

    def launches_for(self, program):
        """Runs the program, waits until its nodes are gone, and returns what was launched."""
        before = self.launched()
        self.rayfleet("exec", "python -", text_in=program)
        self.until_empty()
        return self.launched() - before

    def until_empty(self):
        until(lambda: not self.workers_now(), "the worker nodes to go", 90)

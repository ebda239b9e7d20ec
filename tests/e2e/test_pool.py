"""Two clusters that share the hosts of Ray's own coordinator server."""

import json

import pytest

from tests.lab.cluster import HEAD_START, WORKER_START, Launcher, read_until
from tests.lab.hosts import USER
from tests.waiting import until

# Keeps its node until the file `done` is on the head.
HOLD = """
import os, socket, time, ray
ray.init()
@ray.remote(num_cpus=1)
class Holder:
    def where(self):
        return socket.gethostname()
holder = Holder.remote()
print("running on", ray.get(holder.where.remote()))
while not os.path.exists(os.path.expanduser("~/done")):
    time.sleep(0.2)
"""


def user_of(lab, name, server):
    user = Launcher(lab, f"laptop-{name}")
    user.write(
        {
            "cluster_name": name,
            "provider": {"type": "local", "coordinator_address": f"{server.ip}:7000"},
            "auth": {"ssh_user": USER, "ssh_private_key": "~/key"},
            "max_workers": 2,
            "idle_timeout_minutes": 0.05,
            "worker_setup_commands": [f"echo {name} >> ~/setups"],
            "head_start_ray_commands": [HEAD_START],
            "worker_start_ray_commands": [WORKER_START],
        }
    )
    return user


@pytest.mark.light
@pytest.mark.long
def test_a_host_goes_from_one_cluster_to_the_other_and_both_leave_nothing(lab):
    first, second, dead, shared = (lab.host(f"h{n}", booted=n != 2) for n in range(4))
    server, ips = lab.host("server"), ",".join(each.ip for each in (first, second, dead, shared))
    run = f"python -m ray.autoscaler.local.coordinator_server --ips {ips} --host {server.ip} --port 7000"
    server.start(f"exec {run} 2>log")
    one, two = (user_of(lab, name, server) for name in ("one", "two"))
    until(lambda: one.rayfleet("check", expect=None).returncode == 0, "the server to answer")

    def lent():
        state = json.loads(server.sh("flock /tmp/coordinator.lock cat /tmp/coordinator.state"))
        return {
            ip: each["tags"]["ray-cluster-name"] for ip, each in state.items() if each["state"] == "running"
        }

    assert "one is ready" in one.up()
    assert "two is ready" in two.up()
    assert lent() == {first.ip: "one", second.ip: "two"}
    read_until(one.begin_python(HOLD), f"running on {shared.name}")  # After the dead host has been tried.
    until(
        lambda: lent() == {first.ip: "one", second.ip: "two", shared.ip: "one"}, "the dead one to go back", 90
    )

    first.write("done", "")
    until(lambda: shared.ip not in lent(), "the idle host to go back", 90)
    assert (shared.raylet(), shared.sh("find .rayfleet -type f 2>/dev/null || true")) == (None, "")
    dead.boot()
    two.edit(min_workers=2)
    two.up()
    assert (shared.read("setups"), set(lent().values())) == ("one\ntwo\n", {"one", "two"})

    dead.power_off()
    assert "one is down" in one.down()
    assert "with --terminate to give them back" in two.down(expect=1)
    assert lent() == {second.ip: "two", dead.ip: "two"}
    assert f"{dead.ip} is given back, though it may still run Ray" in two.down("--terminate")
    assert (lent(), [host.raylet() for host in (first, second, shared)]) == ({}, [None] * 3)

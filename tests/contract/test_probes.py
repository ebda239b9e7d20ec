"""What is seen of a node's processes and ports, with GNU's programs and with BusyBox's."""

from collections import Counter

import pytest

from orchestrator.jobs.inspect import inspect, measure
from tests.contract.nodes import lab_node
from tests.waiting import until

# Each is known by one thing alone: its name, its title or one of its arguments.
OUR_RAY = """
./raylet 300 &
./gcs_server 300 &
(exec -a ray::IDLE /bin/sleep 300) &
bash -c '/bin/sleep 300; :' /lib/ray/dashboard/agent.py &
bash -c '/bin/sleep 300; :' /lib/ray/dashboard/agent.py.old &
"""
RAYS_AUTOSCALER = "bash -c 'sleep 300; :' /lib/ray/autoscaler/v2/monitor.py --autoscaling-config=x"


@pytest.fixture(params=[False, True], ids=["gnu", "busybox"])
def node(lab, request):
    with lab_node(lab, busybox=request.param) as node:
        node.host.sh("for name in raylet gcs_server; do cp /bin/sleep $name; done")
        yield node


def owners(node):
    return Counter(inspect(node.session()).ray_processes.values())


def test_rays_processes_are_found_measured_and_stopped_and_no_others(node):
    host, session = node.host, node.session()
    node.describe(setup_commands=[OUR_RAY]).prepare()
    host.sh(f"(./raylet 301 & RAYFLEET_NODE=other/n ./raylet 302 & {RAYS_AUTOSCALER} &) &>/dev/null")
    until(lambda: owners(node) == {"node": 4, "unmarked": 2, "other": 1})
    sample = measure(node.session())
    commands = {each.command for each in sample.processes.values()}
    assert (sample.has_raylet, "ray::IDLE 300" in commands) == (True, True)
    assert not [
        each for each in commands if each.startswith(("./raylet", "./gcs")) or each.endswith("agent.py")
    ]
    assert session.call("stop_ray_autoscaler")[0][0] == "stopped"
    session.call("stop_ray", "node")
    assert (owners(node), len(host.processes("agent.py.old"))) == ({"unmarked": 1, "other": 1}, 1)

    pid = host.listen(8076)
    (holder,) = (each for each in inspect(session).sockets if each.port == 8076)
    assert (holder.pid, holder.pid_is_guess) == (pid, False)
    assert holder.command == "python squatter.py 8076"
    assert inspect(session).cpus == int(host.sh("getconf _NPROCESSORS_ONLN"))

    logs = "/tmp/ray/session_2026/logs"
    host.sh(f"mkdir -p {logs}; cd {logs}; echo Check failed: now | tee raylet.out other.log >raylet.old")
    host.sh(f"cd {logs}; touch -d yesterday raylet.old; touch -d tomorrow raylet.out")
    assert session.call("ray_complaints") == [["complaint", "Check failed: now"]]

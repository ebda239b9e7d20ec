"""A slice of imitated TPU hosts. Ray's own `ray start` finds their resources and labels."""

import pytest

from tests.clouds.files import HEAD, WORKER, cluster_file
from tests.e2e.test_clouds import LIGHT, launcher
from tests.lab.cluster import read_until
from tests.waiting import until

# As Ray's own helper reserves a slice, but with no limit on the wait. Then only host 3 stays busy.
HOLD_HOST_3 = """
import os, time, ray
from ray.util.tpu import slice_placement_group
ray.init(namespace="n")
whole = slice_placement_group("4x4", "v6e", head_reservation_timeout_s=None)
ray.get(whole.placement_group.ready())
@ray.remote(num_cpus=0, resources={"TPU": 4}, label_selector={"ray.io/tpu-worker-id": "3"})
class Keeper:
    def where(self):
        return os.environ["TPU_NAME"], os.environ["TPU_WORKER_ID"]
keeper = Keeper.options(name="k", lifetime="detached", max_restarts=-1, max_task_retries=-1).remote()
whole.shutdown()
print(__import__("json").dumps(ray.get(keeper.where.remote())))
"""
ASK_AND_END = """
import json, ray
ray.init(namespace="n")
keeper = ray.get_actor("k")
print(json.dumps(ray.get(keeper.where.remote())), flush=True)
ray.kill(keeper)
"""


@pytest.mark.parametrize("kind", ["tpu"])
@pytest.mark.light
@pytest.mark.long
@pytest.mark.timeout(900)
def test_demand_buys_one_slice_which_one_busy_host_keeps_and_a_preemption_replaces(cloud):
    start = ["test -e prepared && ray start --address=$RAY_HEAD_IP:6379"]
    keys = {
        "worker_setup_commands": ["touch prepared /var/tmp/rays-own-start"],
        "worker_start_ray_commands": start,
    }
    config = cluster_file(cloud, spot=True, idle_timeout_minutes=0.1, **LIGHT, **keys)
    config["available_node_types"][HEAD]["resources"] = {"CPU": 0}
    config["available_node_types"][WORKER]["resources"] = {"CPU": 1, "TPU": 4}
    user = launcher(cloud, config)
    user.up()
    name, number = user.python(HOLD_HOST_3)
    assert (list(cloud.slices), number, cloud.calls[cloud.create_call]) == ([name], "3", 1)

    kept = f"it goes only with {name}/3, on the same machine"
    until(lambda: sum(kept in (node["held_by"] or "") for node in user.workers_now()) == 3, seconds=90)
    assert kept in user.rayfleet("why", name).stdout
    assert user.status()["resources"]["TPU-v6e-16-head"] == 1
    said = user.rayfleet("exec", "-A", "echo host $TPU_WORKER_ID.").stdout
    assert [f"host {n}." in said for n in range(4)] == [True] * 4
    assert "touch prepared" in user.rayfleet("logs", f"{name}/2").stdout
    terminal = user.laptop.on_terminal(f"rayfleet attach cluster.yaml --node-ip {name}/2")
    terminal.sendline("echo host $TPU_WORKER_ID.; exit")
    terminal.expect_exact("host 2.")

    cloud.give_notice(name)
    until(lambda: name not in cloud.slices, "the preempted slice to be deleted", 90)
    successor, number = user.python(ASK_AND_END)
    assert (successor != name, number, cloud.calls[cloud.create_call]) == (True, "3", 2)
    until(lambda: not cloud.slices, "the idle slice to be released", 120)

    config["available_node_types"][WORKER] |= {"min_workers": 1}
    config["available_node_types"][WORKER]["node_config"]["queuedResource"] = True
    user.write(config)
    up = user.begin_up()
    read_until(up, "it is in Google's queue")
    user.down()
    assert (cloud.instances(), cloud.requests, cloud.violations) == ([], {}, [])

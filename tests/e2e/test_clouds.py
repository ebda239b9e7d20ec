"""Whole clusters on each cloud, through the real command line."""

import threading

import pytest

from tests.clouds.files import HEAD, WORKER, cluster_file
from tests.lab.cluster import HEAD_START, WORKER_START, Launcher, printed_json, read_until
from tests.waiting import until

on_aws, on_gcp = (pytest.mark.parametrize("kind", [name]) for name in ("aws", "gcp"))


def once_on(name):
    """For what is the same on both clouds above the provider. The other cloud's run is in `-m slow`."""
    kinds = [pytest.param(each, marks=[pytest.mark.slow] * (each != name)) for each in ("aws", "gcp")]
    return pytest.mark.parametrize("kind", kinds)


LIGHT = {"head_start_ray_commands": [HEAD_START], "setup_commands": []}
NO_RAY = LIGHT | {"worker_start_ray_commands": ["true"]}
FILL = """
import json, socket, ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as Bundle
ray.init()
group = ray.util.placement_group([{{"CPU": 2}}] * {count}, "STRICT_SPREAD")
name = ray.remote(lambda: socket.gethostname())
tasks = [name.options(scheduling_strategy=Bundle(group, n)).remote() for n in range({count})]
print(json.dumps(ray.get(tasks)))
"""


def launcher(cloud, config, name="laptop", **environment):
    made = Launcher(cloud.lab, name, {"environment": cloud.environment() | environment})
    made.write(config)
    return made


def of_kind(cloud, kind):
    return [vm for vm in cloud.running() if vm.tags["ray-node-type"] == kind]


@once_on("aws")
@pytest.mark.long
def test_a_minimal_file_goes_from_an_empty_account_through_a_job_to_nothing(cloud):
    cloud.profile_lag = cloud.roles_lag = 2
    if cloud.kind == "gcp":  # Its default commands are those of AWS.
        cloud.lab.lighten()
    user = launcher(
        cloud, {"cluster_name": "minimal", "provider": cloud.provider(), "idle_timeout_minutes": 0.05}
    )
    assert "minimal is ready" in user.up()
    assert len(cloud.instances()) == 1
    assert set(user.python(FILL.format(count=2))) == set(cloud.hosts)
    until(lambda: len(cloud.instances()) == 1, "the worker node to be released")
    said = user.down()
    assert cloud.running() == []
    assert getattr(cloud, "violations", []) == []
    if cloud.kind == "aws":
        (stopped,) = cloud.instances()
        assert f"still cost money: {stopped.id}" in said
        cloud.lab.lighten()
        user.edit(**LIGHT)
        user.up()
        assert [vm.id for vm in cloud.instances()] == [stopped.id]
        user.down("--terminate")
    assert cloud.instances() == []
    assert "is not running" in user.rayfleet("status", expect=1).stderr


@on_gcp
@pytest.mark.light
@pytest.mark.parametrize("count", [10, pytest.param(50, marks=pytest.mark.slow)])
def test_nodes_over_tls_with_dropped_connections_all_get_their_mounts_and_setup(cloud, count):
    keys = {"file_mounts": {"~/data": "./data"}, "worker_setup_commands": ["cat data >> prepared"]}
    keys["rayfleet"] = {"processes": 2}
    user = launcher(cloud, cluster_file(cloud, count, worker={"deletionProtection": False}, **NO_RAY, **keys))
    user.laptop.write("data", "mounted\n")
    cloud.drop_chance = 0.1
    user.begin_up()
    until(
        lambda: sum(host.read("prepared") == "mounted\n" for host in list(cloud.hosts.values())) == count,
        seconds=240,
    )
    assert (len(cloud.instances()), cloud.calls["TLS error"]) == (count + 1, 0)
    assert not [line for line in user.log().splitlines() if "SSL" in line and "EOF" not in line]
    user.down()
    assert cloud.instances() == []


@once_on("gcp")
@pytest.mark.light
@pytest.mark.long
def test_a_quota_a_killed_worker_process_a_changed_head_a_full_zone_and_a_dead_head_leak_no_machine(cloud):
    user = launcher(cloud, cluster_file(cloud, 1, provider={"cache_stopped_nodes": False}, **LIGHT))
    cloud.quota = 1
    assert f"error: {WORKER} is not launched for now: over quota" in user.up(expect=3)
    (head,), killed = of_kind(cloud, "head"), threading.Event()

    def kill():
        if of_kind(cloud, "worker") and not killed.is_set():
            killed.set()
            cloud.hosts[head.id].signal("KILL", *cloud.hosts[head.id].processes("multiprocessing.spawn"))

    cloud.hooks[cloud.create_call].append(kill)
    cloud.quota, cloud.late_listings = None, 2
    user.up()
    assert "was killed by signal 9" in user.log()
    assert len(cloud.instances()) == 2

    workers = of_kind(cloud, "worker")
    user.config["available_node_types"][HEAD]["node_config"] = larger = cloud.node_config(size=1)
    user.edit()
    assert "the head's node_config has changed" in user.rayfleet("up", expect=2).stderr
    assert [vm.id for vm in of_kind(cloud, "head")] == [head.id]
    user.up()
    (head,) = of_kind(cloud, "head")
    assert (head.machine_type, of_kind(cloud, "worker")) == (cloud.machine_types[1], workers)

    assert "released 0 worker nodes" in user.down("--keep-min-workers")
    assert "released 1 worker node" in user.down("--workers-only")
    assert [vm.tags["ray-node-type"] for vm in cloud.instances()] == ["head"]
    assert user.status()["rollout"] == "ready"

    cloud.capacity, cloud.late_listings = {cloud.zones[0]: 1}, 0
    user.write(cluster_file(cloud, 2, provider={"cache_stopped_nodes": False}, **NO_RAY))
    user.config["available_node_types"][HEAD]["node_config"] = larger
    user.edit()
    user.begin_up()
    until(lambda: len(cloud.hosts) == 5)
    assert {vm.zone for vm in cloud.running()} == set(cloud.zones)
    cloud.hosts[head.id].power_off()
    cloud.late_listings = 3
    cloud.hide(of_kind(cloud, "worker")[0].id)  # As if its launch ended only after the first listing.
    assert "so it goes first" in user.down()
    assert cloud.instances() == []


KEEPER = """
import json, os, ray
ray.init(namespace="n")
@ray.remote(num_cpus=1, resources={"here": 1})
class Keeper:
    count = 0
    def next(self):
        self.count += 1
        return self.count, os.getpid()
keeper = Keeper.options(name="k", lifetime="detached", get_if_exists=True).remote()
print(json.dumps(ray.get(keeper.next.remote())))
"""


@once_on("aws")
@pytest.mark.long
@pytest.mark.light
def test_a_cluster_of_stock_rays_is_taken_over_unharmed_and_can_be_given_back(cloud):
    types = {
        "head": {"node_config": cloud.node_config(), "resources": {"CPU": 0}},
        "worker": {"node_config": cloud.node_config(), "resources": {"CPU": 2, "here": 1}, "min_workers": 1},
    }
    for each in types.values():
        each["node_config"].get("disks", [{}])[0].get("initializeParams", {}).pop("diskType", None)
        each["node_config"] |= {"ImageId": cloud.image} if cloud.kind == "aws" else {}
    config = {
        "cluster_name": "moving",
        "provider": cloud.provider(availability_zone=cloud.zones[0], cache_stopped_nodes=False),
        "head_node_type": "head",
        "available_node_types": types,
        "setup_commands": ["echo setup >> ~/setups"],
        "head_setup_commands": [],
        "head_start_ray_commands": [f"{HEAD_START} --autoscaling-config=~/ray_bootstrap_config.yaml"],
        "worker_start_ray_commands": ["ray start --address=$RAY_HEAD_IP:6379"],
    }
    user = launcher(cloud, config)
    cloud.host_options = {"chatty": False}  # Ray's launcher uses rsync, which a chatty shell breaks.
    # On GCP, Ray's newer autoscaler starts a node a second time a minute later, beside its first raylet.
    user.laptop.sh("RAY_UP_enable_autoscaler_v2=0 " * (cloud.kind == "gcp") + "ray up -y cluster.yaml")
    until(lambda: [vm.tags["ray-node-status"] for vm in cloud.running()] == ["up-to-date"] * 2, seconds=180)
    hosts = list(cloud.hosts.values())
    token = hosts[0].read(".ray/auth_token")
    count, pid = printed_json(hosts[0].run("python -", KEEPER))
    as_ray_left_them = [(host.raylet(), host.read("setups")) for host in hosts]
    user.laptop.sh("rm .ray/auth_token")

    assert "stopped Ray's autoscaler" in user.up()
    assert user.python(KEEPER) == [count + 1, pid], user.log()
    assert len(set(user.python(FILL.format(count=1)))) == 1
    user.up()
    assert [(host.raylet(), host.read("setups")) for host in hosts] == as_ray_left_them
    assert [host.read(".ray/auth_token") for host in cloud.hosts.values()] == [token] * 3

    user.rayfleet("stop")
    user.laptop.sh("ray down -y cluster.yaml")
    assert cloud.instances() == []


@on_aws
@pytest.mark.light
def test_a_wrong_key_is_named_and_ctrl_c_says_what_remains_and_down_ends_an_up_elsewhere(cloud):
    user = launcher(cloud, cluster_file(cloud, 1, provider={"cache_stopped_nodes": False}, **LIGHT))
    cloud.host_options = {"authorized": ""}
    up = user.laptop.start("exec rayfleet up -y --eager cluster.yaml")
    read_until(up, "SSH refused the key")
    (worker,) = of_kind(cloud, "worker")
    user.laptop.signal("INT", *user.laptop.processes("rayfleet up"))
    said, (head,) = up.stdout.read(), cloud.running()
    assert f"running: {head.id} (the head). That costs money until `rayfleet down cluster.yaml`" in said
    assert worker.id not in said.rpartition("releasing them")[2]

    up = user.begin_up()
    read_until(up, "SSH refused the key")
    launcher(cloud, user.config, "elsewhere").down()
    assert (up.wait(), cloud.instances()) == (1, [])


@on_aws
@pytest.mark.light
def test_two_ups_at_once_end_with_one_head_which_is_reached_by_its_private_address_or_a_proxy(cloud):
    config = cluster_file(cloud, provider={"cache_stopped_nodes": False, "use_internal_ips": True}, **LIGHT)
    user, barrier = launcher(cloud, config), threading.Barrier(2)
    cloud.hooks["DescribeInstances"].append(  # Each lists twice before it launches.
        lambda: cloud.calls["DescribeInstances"] <= 4 and barrier.wait(60)
    )
    cloud.host_options = {"public_ip": None}
    ups = [user.begin_up() for _ in range(2)]
    said = [up.stdout.read() for up in ups]
    assert [up.wait() for up in ups] == [0, 0], said
    assert (cloud.calls["RunInstances"], len(cloud.instances())) == (2, 1)

    user.write(cluster_file(cloud, 1, provider={"cache_stopped_nodes": False}, **LIGHT))
    up = user.begin_up()
    read_until(up, "set `provider.use_internal_ips: true`")
    user.laptop.signal("KILL", *user.laptop.processes("rayfleet up"))
    relay = 'echo "$1" >> ~/asked; exec 3<>"/dev/tcp/$1/$2"; cat <&3 & cat >&3'
    user.laptop.write("relay", relay)
    user.edit(auth={"ssh_proxy_command": "bash ~/relay %h %p", "ssh_proxy_use_node_id": True})
    assert "the head and 1 worker node" in user.up()
    assert set(user.laptop.read("asked").split()) == {of_kind(cloud, "head")[0].id}


@on_gcp
@pytest.mark.light
@pytest.mark.slow  # The simulator has every stage, and contract/test_cloud_faults.py the listing.
def test_a_machine_that_is_deleted_at_any_stage_is_replaced(cloud):
    stage = "touch {0}; until [ -e go-{0} ]; do sleep 0.1; done"
    keys = {
        "worker_setup_commands": [stage.format("setup")],
        "worker_start_ray_commands": [stage.format("start"), WORKER_START],
    }
    user = launcher(cloud, cluster_file(cloud, 1, spot=True, **LIGHT, **keys))
    up = user.begin_up()
    seen = set()
    for stages in ([], ["setup"], ["setup", "start"]):
        (name,) = until(lambda: {vm.id for vm in of_kind(cloud, "worker")} - seen, seconds=180)
        seen.add(name)
        for n, each in enumerate(stages, 1):
            until((cloud.hosts[name].home / each).exists)
            if n < len(stages):
                cloud.hosts[name].write(f"go-{each}", "")
        del cloud.vms[name]["networkInterfaces"]
        cloud.give_notice(name, "TERMINATED")
        cloud.power_off(name)
    until(lambda: {vm.id for vm in of_kind(cloud, "worker")} - seen and len(cloud.instances()) == 2)
    assert (user.status()["barred"], "failed" in user.log()) == ({}, False)

    (last,) = until(lambda: [cloud.hosts[vm.id] for vm in of_kind(cloud, "worker")])
    for each in ("setup", "start"):
        last.write(f"go-{each}", "")
    up.stdout.read()
    user.until_ready(last)

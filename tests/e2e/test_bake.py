"""`bake`, through the real command line."""

import json

import pytest

from tests.clouds.files import WORKER, cluster_file
from tests.lab.cluster import HEAD_START, WORKER_START, Launcher, read_until
from tests.waiting import until

SECRET = "not-for-the-image"
ON_A_WORKER_NODE = """
import json, socket, ray
ray.init()
print(json.dumps(ray.get(ray.remote(lambda: socket.gethostname()).remote())))
"""


@pytest.mark.light
@pytest.mark.parametrize("kind", ["aws", pytest.param("gcp", marks=pytest.mark.slow)])
def test_a_running_cluster_boots_from_a_new_image_and_down_finds_a_killed_bake_and_names_the_image(cloud):
    user = Launcher(cloud.lab, "laptop", {"environment": cloud.environment() | {"TOKEN": SECRET}})
    keys = {
        "provider": {"cache_stopped_nodes": False},
        "file_mounts": {"~/data": "./data"},
        "setup_commands": [],
        "worker_setup_commands": ['hostname >> setups; echo "$TOKEN"'],
        "head_start_ray_commands": [HEAD_START],
        "worker_start_ray_commands": [WORKER_START],
        "rayfleet": {"secrets": ["TOKEN"], "ready_commands": ["hostname >> ~/readies"]},
    }
    config = cluster_file(cloud, **keys)
    config["available_node_types"][config["head_node_type"]]["resources"] = {"CPU": 0}
    user.write(config)
    user.laptop.write("data", "mounted\n")
    user.up()

    said = user.rayfleet("bake", WORKER, "-y").text
    assert "whatever setup writes to disk will be in the image" in said
    assert "boot from it from now on" in said
    (image,), (_, baker) = cloud.images(), cloud.hosts
    assert (len(cloud.instances()), baker in user.log()) == (1, False)
    held = [path.read_bytes() for path in cloud.lab.disk.glob("machine-images/**/*") if path.is_file()]
    assert not [each for each in held if SECRET.encode() in each or b"ssh-rsa" in each]

    node = cloud.hosts[user.python(ON_A_WORKER_NODE)]
    assert cloud.booted_from[node.name] == image
    assert [node.read(name).strip() for name in ("setups", "readies", "data")] == [
        baker,
        node.name,
        "mounted",
    ]
    assert [(each["id"], each["state"]) for each in user.peek()["images"]] == [(image, "current")]

    user.edit(worker_setup_commands=["touch began; sleep 300"])
    (planned,) = json.loads(user.rayfleet("plan", "--json").stdout)["images"]
    assert (planned["id"], planned["state"]) == (image, "stale")

    killed = user.laptop.start(f"exec rayfleet bake cluster.yaml {WORKER} -y")
    assert "if this is killed, it costs money until" in read_until(killed, "setup command 1/1")
    user.laptop.signal("KILL", *user.laptop.processes("rayfleet bake"))
    until(lambda: killed.poll() is not None)
    (left,) = json.loads(user.rayfleet("bake", "--list", "--json").stdout)["machines"]
    said = user.down()
    assert (left["id"] in said, f"--delete`: {image}" in said, cloud.instances()) == (True, True, [])
    user.rayfleet("bake", "--delete", "-y")
    assert (cloud.images(), cloud.snapshots(), getattr(cloud, "violations", [])) == ({}, {}, [])


@pytest.mark.slow
@pytest.mark.light
def test_with_no_cluster_no_ending_leaves_a_machine_and_the_first_up_uses_the_image(cloud):
    user = Launcher(cloud.lab, "laptop", {"environment": cloud.environment()})
    keys = {"head_start_ray_commands": [HEAD_START], "worker_start_ray_commands": [WORKER_START]}
    user.write(cluster_file(cloud, 1, setup_commands=[], worker_setup_commands=["echo why; exit 3"], **keys))
    said = user.rayfleet("bake", WORKER, "-y", expect=1).text
    assert ("exited with status 3" in said, "| why" in said, cloud.instances()) == (True, True, [])

    user.edit(worker_setup_commands=["sleep 300"])
    for number in ("INT", "KILL"):
        cut_short = user.laptop.start(f"exec rayfleet bake cluster.yaml {WORKER} -y")
        read_until(cut_short, "setup command 1/1")
        assert list(cloud.hosts.values())[-1].processes("watchdog")
        user.laptop.signal(number, *user.laptop.processes("rayfleet bake"))
        cut_short.wait()
        assert len(cloud.instances()) == (number == "KILL")

    user.edit(worker_setup_commands=["hostname >> setups"])
    cloud.images_fail, (left,) = True, cloud.instances()
    said = user.rayfleet("bake", WORKER, "-y", expect=1).text
    assert (f"{left.id} costs money" in said, "could not make the image" in said) == (True, True)
    assert (cloud.instances(), cloud.images(), cloud.snapshots()) == ([], {}, {})

    cloud.images_fail, cloud.image_lag = False, 2
    for _ in range(2):  # The second takes the place of the first.
        user.rayfleet("bake", WORKER, "-y")
    (image,), baker = cloud.images(), list(cloud.hosts)[-1]
    assert "current" in user.rayfleet("bake", "--list").stdout
    user.up()
    assert cloud.hosts[user.workers_now()[0]["id"]].read("setups") == f"{baker}\n"

    user.up("--force")
    assert f"{image} of {WORKER} is stale: it is from before `up --force`" in user.rayfleet("status").stdout
    user.down("--terminate")

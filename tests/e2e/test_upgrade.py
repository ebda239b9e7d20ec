"""A cluster that release f07c194 launched, under this build. The release is taken from git's history."""

import json
import os
import subprocess

import pytest

from tests.clouds.files import cluster_file
from tests.e2e.test_clouds import LIGHT, launcher, of_kind
from tests.lab.cluster import COUNT_START, WORKER_START
from tests.lab.release import PLACE, RELEASE, unpack
from tests.release.interface import broken, shape
from tests.waiting import until

OLD = f"PYTHONPATH={PLACE} python -m orchestrator"


@pytest.fixture
def release(lab):
    try:
        unpack(lab)
    except subprocess.CalledProcessError:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"this checkout lacks {RELEASE}")


@pytest.mark.light
@pytest.mark.long
@pytest.mark.parametrize("kind", ["aws", pytest.param("gcp", marks=pytest.mark.slow)])
def test_it_goes_on_with_no_restart_and_a_detached_stop_ends_it(cloud, release):
    keys = {
        "file_mounts": {"~/app": "app", "/tmp/one": "app/patched"},
        "worker_setup_commands": ["echo setup >> setups; echo by setup >> app/patched"],
        "worker_start_ray_commands": [COUNT_START, WORKER_START],
        "rayfleet": {"release_commands": ["echo left >> left"]},
    }
    user = launcher(cloud, cluster_file(cloud, 1, provider={"cache_stopped_nodes": False}, **LIGHT, **keys))
    user.laptop.write("app/patched", "")
    user.laptop.write("app/é 'n/large", os.urandom(1 << 20).hex(), 0o755)
    user.laptop.sh("ln -s nowhere app/link")
    user.laptop.sh(f"{OLD} up -y cluster.yaml")
    head, worker = (cloud.hosts[of_kind(cloud, role)[0].id] for role in ("head", "worker"))

    def work():
        return (
            head.raylet(),
            worker.raylet(),
            worker.read("setups"),
            worker.read("starts"),
            worker.read("app/patched"),
            cloud.running()[1].id,
        )

    before, released = work(), user.peek()
    assert "is_listed" not in released, "the release's own coordinator should be running"
    user.edit(rayfleet=keys["rayfleet"] | {"orphan_minutes": 30})
    assert json.loads(user.rayfleet("plan", "--json").stdout)["changes"] == []
    assert "released 0 worker nodes" in user.down("--keep-min-workers")

    worker.sh("rm /tmp/one")
    said = user.rayfleet("up").text
    assert ("nothing restarts" in said, "to the head:" in said, worker.sh("ls /tmp/one")) == (
        True,
        False,
        "/tmp/one",
    )
    assert not [*head.home.glob(".rayfleet/clusters/*/head/mounts")]
    status = user.status()
    assert status["coordinator"]["pid"] != released["coordinator"]["pid"]
    assert [line for line in broken(shape(released), shape(status)) if "launch_seconds/" not in line] == [
        "/ok is gone"
    ]
    assert (work(), bool(worker.processes("watchdog.sh"))) == (before, True)

    user.rayfleet("exec", "--tmux", "--stop", "until [ -e go ]; do sleep 0.1; done")
    user.laptop.power_off()
    head.signal("KILL", status["coordinator"]["pid"])
    cloud.throttled[cloud.list_call] = 8
    head.write("go", "")
    until(lambda: not cloud.instances(), "the head to take the cluster down", 180)
    assert worker.read("left") == "left\n"

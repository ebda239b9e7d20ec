"""A provider in a package of its own, which like rayfleet is installed only on the launching machine."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.lab.cluster import Cluster
from tests.lab.hosts import ONLY_RAY, UID


@pytest.mark.light
@pytest.mark.long
def test_it_comes_up_and_goes_down_with_no_change_to_rayfleet(lab, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, f"--target={tmp_path}/site", Path(__file__).with_name("toy")], check=True)
    shutil.copytree(tmp_path / "site", lab.disk / "site")
    cluster = Cluster(lab, 1, {"programs": ONLY_RAY})
    head, (worker,), shop = cluster.head, cluster.workers, lab.disk / "shop"
    shop.mkdir()
    shutil.chown(shop, UID)
    (shop / "stock").write_text(f"{head.ip} {worker.ip}")
    cluster.laptop.environment["PYTHONPATH"] = "/run/lab/site"
    cluster.edit(**yaml.safe_load(cluster.laptop.sh("rayfleet init toy -")))
    assert head.run("bash -lic 'command -v rayfleet'").returncode == 1

    said = cluster.up()
    assert "installing rayfleet on the head, from this machine's files" in said
    assert ("toy is ready: the head and 1 worker node" in said, "has no effect" in said) == (True, False)
    assert [(node["id"], node["state"]) for node in cluster.status()["nodes"]] == [
        ("toy-0", "ready"),
        ("toy-1", "ready"),
    ]
    assert worker.raylet()
    assert "toy: 2 ready" in cluster.rayfleet("exec", "rayfleet status").stdout
    assert "toy is down: 2 machines released" in cluster.down()
    assert (list(shop.glob("toy/*.json")), head.raylet()) == ([], None)

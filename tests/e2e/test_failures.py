"""Hosts that are dead, misconfigured or half prepared."""

from types import SimpleNamespace

import pytest

from tests.lab.cluster import Cluster
from tests.lab.hosts import new_key

TROUBLES = (
    "none",
    "broken",
    "also_broken",
    "other_ray",
    "other_python",
    "other_patch",
    "wrong_key",
    "impostor",
)
FAILING = "test ! -e broken || { seq 100; printf '\\033[31m[bold]boom\\n'; exit 42; }"


@pytest.mark.light
def test_a_dead_address_is_named_and_joins_when_it_comes_back(lab):
    cluster = Cluster(lab, workers=2, min_workers=48, max_workers=48)
    dead = cluster.workers[0]
    dead.power_off()
    said = cluster.up(expect=3)
    assert "asks for 48 worker nodes, but `provider.worker_ips` lists 2; capped at 2" in said
    assert f"error: {dead.ip}: no answer on its SSH port 22" in said
    assert cluster.hosts_that_run_tasks() == ["w2"]
    dead.boot()
    cluster.until_ready(dead)


@pytest.fixture(scope="module")
def troubled(shared_lab):
    """One `up` of a cluster whose worker nodes each have a trouble of their own. Its tests run in order."""
    shared_lab.lighten()
    cluster = Cluster(shared_lab, len(TROUBLES), worker_setup_commands=["echo once >> first", FAILING])
    cluster.hosts = hosts = SimpleNamespace(**dict(zip(TROUBLES, cluster.workers, strict=True)))
    for host in (hosts.broken, hosts.also_broken):
        host.write("broken", "")

    hosts.other_ray.write("bin/ray", "#!/bin/sh\necho 'ray, version 2.9.3'\n", 0o755)
    pretend = "import sys\nsys.version = '3.9.18 ' + sys.version.partition(' ')[2]\n"
    hosts.other_python.write("site/sitecustomize.py", pretend)
    # Real Ray makes the comparison here, and only its view of its own interpreter is changed.
    patch = "import ray._private.utils as u, ray\nu.compute_version_info = lambda: (ray.__version__, '{}')\n"
    cluster.patch_release = cluster.head.sh("python -V").split()[1].rpartition(".")[0] + ".99"
    hosts.other_patch.write("site/sitecustomize.py", patch.format(cluster.patch_release))
    hosts.other_patch.use_rays_own_start()
    for host in (hosts.other_python, hosts.other_patch):
        host.sh("echo 'export PYTHONPATH=~/site' >> .bashrc")

    hosts.wrong_key.write(".ssh/authorized_keys", new_key()[1])
    cluster.laptop.write(".ssh/known_hosts", f"@cert-authority * junk\n{hosts.impostor.ip} {new_key()[1]}\n")
    cluster.said = cluster.up(expect=3)
    return cluster


def test_failed_setup_is_shown_once_and_never_starts_ray(troubled):
    hosts, said = troubled.hosts, troubled.said
    both = f"{hosts.broken.ip}, {hosts.also_broken.ip}"
    assert f"error: {both}: setup command 2/2 exited with status 42\n  $ {FAILING}" in said
    assert said.count("  | 100\n  | [bold]boom\n") == 1
    assert troubled.node(hosts.none)["state"] == "ready"
    assert (hosts.broken.read("starts"), hosts.broken.raylet()) == ("", None)


def test_another_ray_or_python_version_is_named(troubled):
    hosts = troubled.hosts
    for host, words in (
        (hosts.other_ray, "Ray 2.9.3, but the head has Ray 2.61"),
        (hosts.other_python, "Python 3.9.18, but the head has Python 3."),
        (hosts.other_patch, f"Python {troubled.patch_release}, but the head has"),
    ):
        assert f"error: {host.ip}: version mismatch: it has {words}" in troubled.said


def test_each_access_problem_has_its_own_message(troubled):
    hosts, said = troubled.hosts, troubled.said
    assert f"error: {hosts.wrong_key.ip}: SSH refused the key that it was given for user tester" in said
    assert f"error: {hosts.impostor.ip}: its SSH host key has changed" in said
    assert not (hosts.impostor.home / ".rayfleet").exists()


def test_up_takes_a_mended_setup_on_from_the_failed_step(troubled):
    kept = troubled.workers[:3]
    for host in kept:
        host.sh("rm -f broken")
    troubled.edit(provider=troubled.config["provider"] | {"worker_ips": [host.ip for host in kept]})
    troubled.up()
    assert [host.read("first") for host in kept] == ["once\n"] * 3


def test_a_changed_key_of_the_head_is_refused(troubled):
    troubled.head.change_host_key()
    assert "its SSH host key has changed" in troubled.rayfleet("status", expect=1).stderr


@pytest.mark.light
def test_each_trouble_of_the_head_fails_up_with_its_cause_and_a_rerun_finishes_it(lab):
    cluster = Cluster(lab, 1, setup_commands=["echo a >> steps"], head_setup_commands=["test -e fixed"])
    head = cluster.head
    squatter = head.listen(6379)
    assert f"port 6379 (GCS) is held by PID {squatter} (python squatter.py 6379)" in cluster.up(expect=1)
    assert list(head.processes("python")) == [squatter]
    assert not any((host.home / "steps").exists() for host in (head, *cluster.workers))
    head.signal("KILL", squatter)

    program = "import sqlite3; sqlite3.connect('journal.db').execute('pragma user_version = 99')"
    head.sh(f'mkdir -p .rayfleet/clusters/lab/head; cd $_; python -c "{program}"')
    assert "has format 99, which needs a newer rayfleet" in cluster.up(expect=1)
    head.sh("rm .rayfleet/clusters/lab/head/journal.db*")

    assert "setup command 2/2 exited with status 1" in cluster.up(expect=1)
    head.write("fixed", "")
    cluster.up()
    assert head.read("steps") == "a\n"

"""Hosts that are dead, misconfigured or half prepared."""

from tests.lab.cluster import Cluster
from tests.lab.hosts import new_key
from tests.waiting import until


def test_a_dead_address_is_named_and_joins_when_it_comes_back(lab):
    cluster = Cluster(lab, workers=3, min_workers=48, max_workers=48)
    dead = cluster.workers[1]
    dead.power_off()
    said = cluster.up(expect=3)
    assert "asks for 48 worker nodes, but `provider.worker_ips` lists 3; capped at 3" in said
    assert f"error: {dead.ip}: no answer on its SSH port 22" in said
    assert cluster.hosts_that_run_tasks() == ["head", "w1", "w3"]
    dead.boot()
    cluster.until_ready(dead)


def test_failed_setup_never_starts_ray_and_is_retried_a_bounded_number_of_times(lab):
    command = "date +%s >> tries; test ! -e broken || { seq 100; printf '\\033[31m[bold]boom\\n'; exit 42; }"
    cluster = Cluster(lab, workers=3, worker_setup_commands=["echo once >> first", command])
    good, *broken = cluster.workers
    for host in broken:
        host.write("broken", "")
    said = cluster.up(expect=3)
    assert (
        f"error: {broken[0].ip}, {broken[1].ip}: setup command 2/2 exited with status 42\n  $ {command}"
        in said
    )
    assert said.count("  | 100\n  | [bold]boom\n") == 1
    assert cluster.node(good)["state"] == "ready"

    until(lambda: "not tried again" in cluster.node(broken[0])["next"], seconds=120)
    first, second, third = map(int, broken[0].read("tries").split()[-3:])
    assert third - second >= 20
    assert second - first >= 10
    assert cluster.node(broken[0])["attempts"] == 3
    assert (broken[0].read("starts"), broken[0].raylet()) == ("", None)

    for host in broken:
        host.sh("rm broken")
    cluster.up()
    assert [host.read("first") for host in cluster.workers] == ["once\n"] * 3


def test_a_failed_head_setup_fails_up_and_a_rerun_finishes_it(lab):
    cluster = Cluster(lab, workers=0, head_setup_commands=["echo a >> steps", "test -e fixed"])
    assert "setup command 2/2 exited with status 1" in cluster.up(expect=1)
    cluster.head.write("fixed", "")
    cluster.up()
    assert cluster.head.read("steps") == "a\n"


def test_another_ray_or_python_version_is_named(lab):
    cluster = Cluster(lab, workers=3)
    other_ray, other_python, other_patch = cluster.workers
    other_ray.write("bin/ray", "#!/bin/sh\necho 'ray, version 2.9.3'\n", 0o755)
    pretend = "import sys\nsys.version = '{0}.{1}.{2} ' + sys.version.partition(' ')[2]\n"
    # Real Ray makes the comparison here, and only its view of its own interpreter is changed.
    patch = "import ray._private.utils as u, ray\nu.compute_version_info = lambda: (ray.__version__, '{}')\n"
    other_python.write("site/sitecustomize.py", pretend.format(3, 9, 18))
    version = cluster.head.sh("python -V").split()[1].rpartition(".")[0] + ".99"
    other_patch.write("site/sitecustomize.py", patch.format(version))
    for host in (other_python, other_patch):
        host.sh("echo 'export PYTHONPATH=~/site' >> .bashrc")
    said = cluster.up(expect=3)
    assert f"error: {other_ray.ip}: version mismatch: it has Ray 2.9.3, but the head has Ray 2.61" in said
    assert (
        f"error: {other_python.ip}: version mismatch: it has Python 3.9.18, but the head has Python 3."
        in said
    )
    assert f"error: {other_patch.ip}: version mismatch: it has Python {version}, but the head has" in said


def test_each_access_problem_has_its_own_message(lab):
    cluster = Cluster(lab, workers=2)
    wrong_key, impostor = cluster.workers
    wrong_key.write(".ssh/authorized_keys", new_key()[1])
    cluster.laptop.write(".ssh/known_hosts", f"@cert-authority * junk\n{impostor.ip} {new_key()[1]}\n")
    said = cluster.up(expect=3)
    assert f"error: {wrong_key.ip}: SSH refused the key that it was given for user tester" in said
    assert f"error: {impostor.ip}: its SSH host key has changed" in said
    assert not (impostor.home / ".rayfleet").exists()

    cluster.head.change_host_key()
    assert "its SSH host key has changed" in cluster.rayfleet("status", expect=1).stderr


def test_down_spares_a_ray_on_a_listed_host_that_the_cluster_never_used(lab):
    cluster = Cluster(lab, workers=1)
    (host,) = cluster.workers
    colleagues = int(host.sh("cp /bin/sleep raylet; setsid ./raylet 300 >/dev/null 2>&1 & echo $!"))
    cluster.down()
    assert colleagues in host.processes()


def test_up_refuses_a_bad_file_before_it_touches_anything(lab):
    cluster = Cluster(lab, workers=0, head_start_ray_commands=["ray start --head --redis-port=6379"])
    assert "ray start --head --port=6379" in cluster.up(expect=2)
    assert "Accepted" not in (cluster.head.disk / "sshd.log").read_text()


def test_a_step_runs_once_through_a_cut_line_and_a_killed_worker_process(lab):
    wait = "echo began >> runs; until [ -e go ]; do sleep 0.1; done; echo ended >> runs"
    cluster = Cluster(lab, workers=1, worker_setup_commands=[wait, "echo next >> runs"])
    (worker,) = cluster.workers
    up = cluster.begin_up()
    until(lambda: worker.read("runs"))

    def reattached(old):
        return until(lambda: set(worker.processes("sshd")) - old and worker.processes("rayfleet-call"))

    sessions = set(worker.processes("sshd"))
    worker.signal("KILL", *sessions)
    reattached(sessions)

    sessions = set(worker.processes("sshd"))
    cluster.head.signal("KILL", *(each["pid"] for each in cluster.status()["coordinator"]["processes"]))
    reattached(sessions)

    sessions = set(worker.processes("sshd"))
    worker.block("tcp dport 22 drop")
    until(lambda: "no answer" in cluster.node(worker)["output"], "the silent line to be given up")
    worker.unblock()
    reattached(sessions)

    worker.write("go", "")
    assert up.wait() == 0, up.stdout.read()
    assert worker.read("runs") == "began\nended\nnext\n"

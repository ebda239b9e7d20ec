"""Two people, each with a machine and a key of their own, and one cluster."""

import json
import tarfile

import pytest

from tests.clouds.files import HEAD, WORKER, cluster_file
from tests.e2e.test_clouds import LIGHT, launcher, of_kind, on_aws, once_on
from tests.lab.cluster import WORKER_START, Cluster, Launcher, read_until
from tests.lab.hosts import WITH_EXTRAS, new_key
from tests.waiting import until

SECRET = "s3cr3t'of $the\"team-9f2c41d7"
PIECE = "team-9f2c41d7"  # However it is quoted.
WITH_DASHBOARD = "ray start --head --port=6379"
JOB = """
import hashlib, json, os, pathlib, socket, sys, time, ray
import helper
ray.init()
found = ray.get(ray.remote(helper.look).remote())
pathlib.Path("results").mkdir(exist_ok=True)
pathlib.Path("results/model.bin").write_text("trained")
print("the driver has", os.environ["API_KEY"])
print(json.dumps([helper.look(), found]))
while not os.path.exists("go"):
    time.sleep(0.1)
sys.exit(int(sys.argv[1]))
"""
HELPER = """
import os, socket
def look():
    print("a task has", os.environ["API_KEY"])
    return [socket.gethostname(), os.environ["STAGE"], os.environ["API_KEY"][::-1]]
"""


def own_key(user):
    private, public = new_key()
    user.laptop.write(".ssh/id_ed25519", private)
    return public


def by_name(user, *arguments, expect=0):
    result = user.laptop.rayfleet(*arguments)
    assert result.returncode == expect, f"exit {result.returncode}\n{result.text}"
    return result


def holds_secret(content):
    return PIECE.encode() in (content if isinstance(content, bytes) else content.encode())


def files_with_secret(host):
    """But for Ray's own logs, where a program that prints it has put it."""
    files = (path for path in host.disk.rglob("*") if path.is_file() and not path.is_symlink())
    small = (path for path in files if "runtime" not in path.parts)
    return {path: path.stat().st_mode & 0o777 for path in small if holds_secret(path.read_bytes())}


@once_on("aws")
@pytest.mark.long
@pytest.mark.timeout(900)  # The longest test: on crowded cores it nears the usual limit.
def test_one_brings_it_up_with_a_secret_and_another_finds_it_runs_a_job_and_ends_it(cloud):
    cloud.host_options = {"programs": WITH_EXTRAS}
    ana, ben = (launcher(cloud, {}, name, RAYFLEET_USER=name) for name in ("ana", "ben"))
    ben.laptop.sh("rm cluster.yaml key")
    settings = {
        "workdir": "project",
        "env": {"STAGE": "a b"},
        "secrets": ["API_KEY"],
        "archive": f"{cloud.make_bucket('results')}/runs",
        "outputs": ["results"],
    }
    commands = {
        "setup_commands": ['set -x; echo "$STAGE:$API_KEY" | rev > ~/seen; echo "setup has $API_KEY"'],
        "head_start_ray_commands": [WITH_DASHBOARD],
        "worker_start_ray_commands": [WORKER_START],
    }
    config = cluster_file(cloud, provider={"cache_stopped_nodes": False}, rayfleet=settings, **commands)
    config["available_node_types"][HEAD]["resources"] = {"CPU": 0}
    ana.write(config)
    ana.laptop.write("project/job.py", JOB)
    ana.laptop.write("project/helper.py", HELPER)
    said = ana.up(expect=2)
    assert "the secret API_KEY has no value" in said
    assert cloud.instances() == []
    ana.laptop.write("secrets.env", "API_KEY=" + json.dumps(SECRET))
    said += ana.up("--env-file", "secrets.env", "-v")

    where = ["--region", "us-west-2"] if cloud.kind == "aws" else ["--project", "lab-project"]
    (found,) = json.loads(by_name(ben, "ls", "--discover", cloud.kind, *where, "--json").stdout)["clusters"]
    assert (found["name"], found["owner"], found["state"], found["machines"]) == (
        "Lab.1",
        "ana",
        "running",
        1,
    )
    refusal = by_name(ben, "status", "Lab.1", expect=1).stderr
    assert "ask ana to add your public key to `rayfleet.authorized_keys`" in refusal

    assert "was launched by ana" in by_name(ben, "down", "Lab.1", expect=2).stderr

    ana.laptop.sh("rm secrets.env")
    ana.edit(rayfleet=settings | {"authorized_keys": [f"{own_key(ben)} ben"]})
    said += (again := ana.up())
    assert "nothing restarts" in again
    ana.laptop.sh("rm cluster.yaml")

    job = ben.laptop.start("exec rayfleet job submit Lab.1 --id train -- python job.py 5")
    read_until(job, "submitted job train")
    until(lambda: of_kind(cloud, "worker") or job.poll(), "a worker node for the job")
    assert job.poll() is None, job.stdout.read()
    head, worker = (cloud.hosts[of_kind(cloud, kind)[0].id] for kind in ("head", "worker"))
    until(lambda: head.read("workdir/results/model.bin"), "the job's task", 150)
    said += (status := by_name(ana, "status", "Lab.1").stdout)
    assert "job train (python job.py 5, ben, " in status
    assert by_name(ben, "exec", "Lab.1", "--", "printenv", "API_KEY").stdout == f"{SECRET}\n"
    processes = "".join(host.as_root("ps -eww -o args=") for host in (head, worker, ana.laptop, ben.laptop))
    head.write("workdir/go", "")
    output = job.stdout.read()
    assert job.wait() == 5, output
    (found,) = [json.loads(line) for line in output.splitlines() if line.startswith("[[")]
    assert found == [[host.name, "a b", SECRET[::-1]] for host in (head, worker)]
    assert "the driver has ***\n" in output
    assert {host.read("seen") for host in (head, worker)} == {f"{f'a b:{SECRET}'[::-1]}\n"}

    ben.laptop.write("ssh.conf", by_name(ben, "ssh-config", "Lab.1").stdout)
    names = ben.laptop.sh(
        "for host in Lab.1 Lab.1-1; do ssh -F ssh.conf -oBatchMode=yes $host hostname; done"
    )
    assert [line for line in names.splitlines() if "chatty" not in line] == [head.name, worker.name]

    events = json.loads(by_name(ben, "history", "Lab.1", "--json").stdout)["events"]
    told = [(each["kind"], each["who"]) for each in events if each["kind"] in ("up", "launch", "wait", "job")]
    assert told == [
        ("up", "ana"),
        ("up", "ana"),
        ("job", "ben"),
        ("launch", None),
        ("wait", None),
        ("job", "ben"),
    ]
    by_name(ben, "cluster-dump", "Lab.1", "--no-pip", "-o", "dump.tgz")
    with tarfile.open(ben.laptop.home / "dump.tgz") as dump:
        dumped = {each.name: dump.extractfile(each).read() for each in dump if each.isfile()}
    assert any(b"a task has ***" in content for content in dumped.values())
    assert any(b"setup has ***" in content for content in dumped.values())
    worker.sh("rayfleet cluster-dump --local --no-pip -o own.tgz")
    with tarfile.open(worker.home / "own.tgz") as dump:
        own = b"".join(dump.extractfile(each).read() for each in dump if each.isfile())
    assert (b"a task has ***" in own, holds_secret(own)) == (True, False)
    tags = [str(vm.tags) for vm in cloud.instances()]
    on_disk = {path: mode for host in (head, worker) for path, mode in files_with_secret(host).items()}
    assert set(on_disk.values()) == {0o600}
    assert {path.name for path in on_disk} == {"variables", "secrets.json", "setup-1.out"}

    said += by_name(ben, "down", "Lab.1", "-y").text
    assert cloud.instances() == []
    for user in (ana, ben):
        assert files_with_secret(user.laptop) == {}
        assert json.loads(by_name(user, "ls", "--json").stdout)["clusters"][0]["state"] == "down"
    kept = cloud.objects("results")
    run = f"runs/Lab.1/{kept['runs/Lab.1/latest'].decode()}"
    assert kept[f"{run}/outputs/results/model.bin"] == b"trained"
    assert "the driver has ***" in by_name(ana, "job", "logs", "Lab.1", "train", "-f", expect=5).stdout
    assert "setup has ***" in by_name(ana, "logs", "Lab.1", worker.name[:-2]).stdout
    history = by_name(ana, "history", "Lab.1").stdout
    assert all(each in history for each in ("`down` by ben", "job train failed with exit status 5", WORKER))

    everything = {
        "said": said,
        "job": output,
        "processes": processes,
        "tags": "".join(tags),
        **dumped,
        **kept,
    }
    assert [name for name, content in everything.items() if holds_secret(content)] == []
    assert getattr(cloud, "violations", []) == []


@pytest.mark.long
def test_a_teammates_detached_job_ends_private_hosts_with_no_launcher_there(lab):
    cluster = Cluster(lab, 0, {"programs": WITH_EXTRAS}, head_start_ray_commands=[WITH_DASHBOARD])
    lab.lighten()
    cluster.laptop.environment["RAYFLEET_USER"] = "ana"
    ben = Launcher(lab, "ben")
    cluster.edit(rayfleet={"authorized_keys": [own_key(ben)]})
    ben.laptop.sh("rm key")
    ben.write(cluster.config)
    cluster.up()
    assert "the last `up` of lab was by ana" in ben.up()

    command = "until [ -e go ]; do sleep 0.1; done; echo its last words; kill -TERM $$"
    assert "will be lost" in by_name(ben, "job", "submit", "lab", "--detach", "--stop", command).stderr
    for user in (cluster, ben):
        user.laptop.power_off()
    cluster.head.write("go", "")
    until(lambda: not (cluster.head.raylet() or cluster.head.processes("rayfleet internal")), seconds=120)
    assert cluster.head.read(".ssh/authorized_keys").strip() == lab.public_key
    cluster.laptop.boot()
    history = by_name(cluster, "history", "lab").stdout
    assert all(words in history for words in ("exit status 143, and was given --stop", "| its last words"))


@on_aws
@pytest.mark.slow
@pytest.mark.light
def test_a_head_that_down_has_left_for_its_results_goes_by_itself_once_they_are_kept(cloud):
    settings = {"archive": "s3://results", "outputs": ["out"]}
    user = launcher(
        cloud, cluster_file(cloud, provider={"cache_stopped_nodes": False}, rayfleet=settings, **LIGHT)
    )
    assert "the head could not keep its results" in user.up()
    user.rayfleet("exec", "echo trained > out")
    assert "the head stays" in user.down(expect=1)
    user.laptop.power_off()
    cloud.make_bucket("results")
    until(lambda: not cloud.instances(), "the head to go", 300)
    assert b"trained\n" in cloud.objects("results").values()

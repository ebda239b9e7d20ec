"""The `docker` section, in whole clusters. The tests of the shared cluster run in order."""

import tarfile

import pytest

from tests.clouds.fixtures import emulated
from tests.lab.cluster import HEAD_START, Cluster, printed_json
from tests.lab.containers import (
    JOIN_GROUP,
    RUN_OPTIONS,
    admit_only_a_group,
    docker_section,
    engine,
    inside,
    install_engine,
    publish_image,
)
from tests.lab.hosts import ENVIRONMENT

AWKWARD = "~/a b'$(touch pwned)é"
LIST_NAMES = "ps --format '{{.Names}}'"
WORKING_HEAD = HEAD_START.replace("--num-cpus=0", "--num-cpus=1")
ON_DOCKER = ["docker", pytest.param("podman", marks=pytest.mark.slow)]
ON_PODMAN = ["podman", pytest.param("docker", marks=pytest.mark.slow)]
# Each engine's cluster gets a lab of its own.
on_each_engine = pytest.mark.parametrize(
    ("shared_lab", "cluster"),
    [
        pytest.param("docker", "docker", id="docker"),
        pytest.param("podman", "podman", id="podman", marks=pytest.mark.slow),
    ],
    indirect=True,
)


def with_containers(lab, workers, kind, host_options=None, **keys):
    cluster = Cluster(lab, workers, host_options, **{"docker": docker_section(kind), **keys})
    cluster.engine = kind
    for image in ("ray-a", "ray-b"):
        publish_image(lab, image, ENVIRONMENT)
    cluster.hosts = [cluster.head, *cluster.workers]
    for host in cluster.hosts:
        install_engine(host, kind)
    return cluster


def containers(cluster):
    return [engine(host, "ps --quiet") for host in cluster.hosts]


@pytest.fixture(scope="module")
def cluster(shared_lab, request):
    with emulated(shared_lab, "aws") as amazon:
        cluster = launched(shared_lab, request.param, amazon)
        cluster.amazon = amazon
        yield cluster


def launched(lab, kind, amazon):
    settings = {"env": amazon.environment(False), "secrets": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]}
    cluster = with_containers(
        lab,
        1,
        kind,
        rayfleet=settings | {"archive": amazon.make_bucket("results"), "outputs": ["made"]},
        file_mounts={"/etc/one.conf": "one.conf", AWKWARD: "code"},
        cluster_synced_files=["~/made"],
        initialization_commands=[f"{kind} ps || echo refused >> ~/inits; {JOIN_GROUP}"],
        setup_commands=["cat /etc/one.conf >> ~/setups", f"{kind} {LIST_NAMES} >> ~/on-host"],
        head_setup_commands=["mkdir -p ~/made; echo by the head > ~/made/file"],
        worker_setup_commands=["printenv AWS_SECRET_ACCESS_KEY > ~/secret"],
    )
    cluster.laptop.environment |= amazon.environment()
    cluster.laptop.write("one.conf", "1\n", 0o644)
    cluster.laptop.write("code/main.py", "code\n", 0o644)
    for host in cluster.hosts:
        admit_only_a_group(host)
    cluster.up()
    lab.lighten()  # Ray's own start has run in a container.
    return cluster


@on_each_engine
def test_ray_mounts_and_setup_are_in_the_container_and_initialization_on_the_host(cluster):
    assert cluster.hosts_that_run_tasks() == ["w1"]
    for host in cluster.hosts:
        assert inside(host, "cat ~/setups ~/a*/main.py ~/made/file").splitlines() == [
            "1",
            "code",
            "by the head",
        ]
        assert [host.read(name) for name in ("inits", "on-host", "setups")] == [
            "refused\n",
            "ray_container\n",
            "",
        ]
        assert host.raylet() is None
        assert int(inside(host, "df -BM --output=size /dev/shm | tr -cd 0-9")) > 64, "the engines' default"


@on_each_engine
def test_commands_run_where_they_are_meant_to(cluster):
    def user(*flags):
        return cluster.rayfleet("exec", "whoami", *flags).stdout

    assert (user(), user("--run-env=docker"), user("--run-env=host")) == ("ray\n", "ray\n", "tester\n")
    assert cluster.rayfleet("exec", f"{cluster.engine} {LIST_NAMES}").stdout == "ray_container\n"
    paths = [
        cluster.rayfleet("exec", "echo --data=~/x '~/y'", *flags).stdout for flags in ([], ["--run-env=host"])
    ]
    assert paths == ["--data=/home/ray/x /home/ray/y\n", "--data=~/x ~/y\n"]
    assert cluster.rayfleet("exec", "cat; exit 7", text_in="piped", expect=7).stdout == "piped"
    for place in ("host", "docker"):
        key = cluster.rayfleet("exec", "cat ~/ray_bootstrap_key.pem", "--run-env", place).stdout
        assert key == cluster.lab.private_key
    cluster.laptop.write("job.py", "import getpass, json; print(json.dumps(getpass.getuser()))", 0o644)
    assert printed_json(cluster.rayfleet("submit", "job.py")) == "ray"
    cluster.rayfleet("rsync-up", "job.py", f"{AWKWARD}/sent.py")
    cluster.rayfleet("rsync-down", f"{AWKWARD}/", "back")
    assert cluster.laptop.read("back/sent.py") == cluster.laptop.read("job.py")
    for source in ("cluster.yaml", f"-h {cluster.workers[0].ip} -U tester -K key -d ray_container"):
        warned = cluster.laptop.sh(
            f"rm -f dump.tgz; rayfleet cluster-dump {source} -o dump.tgz --no-pip 2>&1"
        )
        with tarfile.open(cluster.laptop.home / "dump.tgz") as dump:
            assert f"{cluster.workers[0].ip}/logs/raylet.out" in dump.getnames(), warned
    shell = cluster.laptop.on_terminal("rayfleet attach cluster.yaml")
    shell.expect(r"\$ ")
    shell.sendline("echo $(whoami)@$(cat /etc/image); exit")
    shell.expect("ray@ray-a")


@on_each_engine
def test_secrets_reach_setup_tasks_and_exec_in_the_container_but_not_its_engine(cluster):
    task = "ray.get(ray.remote(lambda: os.environ['AWS_SECRET_ACCESS_KEY']).remote())"
    found = [
        inside(cluster.workers[0], "cat ~/secret"),
        cluster.python(f"import json, os, ray; print(json.dumps({task}))"),
        cluster.rayfleet("exec", "printenv AWS_SECRET_ACCESS_KEY").stdout.strip(),
    ]
    assert found == ["lab-secret"] * 3
    for host in cluster.hosts:
        assert "lab-secret" not in engine(host, "inspect ray_container") + host.as_root("ps -eww -o args=")


@on_each_engine
def test_a_second_up_keeps_every_container_and_its_ray(cluster):
    before = containers(cluster), [node["ray_node_id"] for node in cluster.peek()["nodes"]]
    assert "nothing restarts" in cluster.up()
    assert (containers(cluster), [node["ray_node_id"] for node in cluster.peek()["nodes"]]) == before


@on_each_engine
def test_a_container_that_vanishes_is_made_again_unasked(cluster):
    (worker,) = cluster.workers
    earlier = cluster.node(worker)["ray_node_id"]
    engine(worker, "kill ray_container")
    cluster.until_ready(worker, other_than=earlier)
    assert inside(worker, "cat ~/setups ~/a*/main.py").split() == ["1", "code"]


@on_each_engine
def test_a_changed_image_replaces_the_container_everywhere(cluster):
    cluster.edit(
        docker=docker_section(cluster.engine, "ray-b", worker_run_options=["-e ROLE=$(echo worker)"])
    )
    assert "its container is replaced" in cluster.up()
    assert [inside(host, "cat /etc/image; echo :$ROLE; cat ~/setups") for host in cluster.hosts] == [
        "ray-b:\n1",
        "ray-b:worker\n1",
    ]


@on_each_engine
def test_down_with_no_local_state_keeps_the_outputs_and_removes_every_container(cluster):
    cluster.laptop.sh("rm -rf .rayfleet .ray")
    cluster.down()
    outputs = {
        name.partition("/outputs/")[2]: each for name, each in cluster.amazon.objects("results").items()
    }
    assert outputs["made/file"] == b"by the head\n"
    assert [engine(host, "ps --all --quiet") for host in cluster.hosts] == ["", ""]
    assert [host.as_root("pgrep -x raylet || true") for host in cluster.hosts] == ["", ""]


@pytest.mark.light
@pytest.mark.parametrize("kind", ON_PODMAN)
def test_a_head_whose_only_python_is_in_the_container(lab, kind):
    options = [*RUN_OPTIONS, "-e RAY_AUTH_TOKEN=" + "c" * 64]
    section = docker_section(kind, run_options=options)
    cluster = with_containers(
        lab, 0, kind, {"programs": "/nowhere"}, docker=section, head_start_ray_commands=[WORKING_HEAD]
    )
    cluster.head.hide_system_python()
    assert "on a copy of the container's Python" in cluster.up()
    assert cluster.hosts_that_run_tasks() == ["head"]
    coordinator, earlier = cluster.peek()["coordinator"]["pid"], cluster.node(cluster.head)["ray_node_id"]
    engine(cluster.head, "kill ray_container")
    cluster.until_ready(cluster.head, other_than=earlier)
    assert cluster.peek()["coordinator"]["pid"] == coordinator
    cluster.down()
    assert engine(cluster.head, "ps --all --quiet") == ""


@pytest.mark.light
@pytest.mark.parametrize("kind", ON_DOCKER)
def test_a_container_that_rays_launcher_made_is_entered_taken_over_and_removed(lab, kind):
    start = f"{WORKING_HEAD} --autoscaling-config=~/ray_bootstrap_config.yaml"
    # Ray asks for runtimes as only Docker lists them, and mounts a token that the image's user may not read.
    section = docker_section(
        kind, disable_automatic_runtime_detection=kind == "podman", run_options=[*RUN_OPTIONS, "--user=0"]
    )
    commands = {"setup_commands": [], "head_setup_commands": [], "head_start_ray_commands": [start]}
    cluster = with_containers(lab, 0, kind, host_options={"chatty": False}, docker=section, **commands)
    cluster.laptop.sh("ray up -y cluster.yaml")
    as_ray_left_it = containers(cluster), inside(cluster.head, "pgrep -x raylet")
    assert cluster.rayfleet("exec", "whoami; cat", text_in="piped").stdout == "root\npiped"
    assert "stopped Ray's autoscaler" in cluster.up()
    assert (containers(cluster), inside(cluster.head, "pgrep -x raylet")) == as_ray_left_it
    publish_image(lab, "ray-a", {**ENVIRONMENT, "BUILD": "2"})
    cluster.edit(setup_commands=["touch ~/set-up-again"])
    assert "ray-a now names another image" in cluster.up("--no-restart")
    assert (containers(cluster), inside(cluster.head, "pgrep -x raylet")) == as_ray_left_it
    assert inside(cluster.head, "ls ~/set-up-again")
    assert cluster.hosts_that_run_tasks() == ["head"]
    cluster.down()
    assert engine(cluster.head, "ps --all --quiet") == ""

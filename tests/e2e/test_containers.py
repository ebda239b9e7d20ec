"""The `docker` section, with a real engine. The tests of the shared cluster run in order."""

import tarfile

import pytest

from tests.lab.cluster import HEAD_START, Cluster, printed_json
from tests.lab.containers import RUN_OPTIONS, docker_section, engine, inside, install_engine, publish_image
from tests.lab.hosts import ENVIRONMENT
from tests.waiting import until

AWKWARD = "~/a b'$(touch pwned)é"


def with_containers(lab, workers, program="docker", host_options=None, **keys):
    cluster = Cluster(lab, workers, host_options, **{"docker": docker_section(), **keys})
    for image in ("ray-a", "ray-b"):
        publish_image(lab, image, ENVIRONMENT)
    cluster.hosts = [cluster.head, *cluster.workers]
    for host in cluster.hosts:
        install_engine(host, [program])
    return cluster


def containers(cluster):
    return [engine(host, "ps --quiet") for host in cluster.hosts]


@pytest.fixture(scope="module")
def cluster(shared_lab):
    cluster = with_containers(
        shared_lab,
        1,
        file_mounts={"/etc/one.conf": "one.conf", AWKWARD: "code"},
        cluster_synced_files=["~/made"],
        initialization_commands=["echo init >> ~/inits"],
        setup_commands=["cat /etc/one.conf >> ~/setups", "docker ps --format '{{.Names}}' >> ~/on-host"],
        head_setup_commands=["mkdir -p ~/made; echo by the head > ~/made/file"],
    )
    cluster.laptop.write("one.conf", "1\n", 0o644)
    cluster.laptop.write("code/main.py", "code\n", 0o644)
    cluster.up()
    shared_lab.lighten()  # Ray's own start has run in a container.
    return cluster


def test_ray_mounts_and_setup_are_in_the_container_and_initialization_on_the_host(cluster):
    assert cluster.hosts_that_run_tasks() == ["head", "w1"]
    for host in cluster.hosts:
        assert inside(host, "cat ~/setups ~/a*/main.py ~/made/file").splitlines() == [
            "1",
            "code",
            "by the head",
        ]
        assert [host.read(name) for name in ("inits", "on-host", "setups")] == [
            "init\n",
            "ray_container\n",
            "",
        ]
        assert host.raylet() is None
        assert "--shm-size=" in engine(host, "inspect --format '{{.Config.CreateCommand}}' ray_container")


def test_commands_run_where_they_are_meant_to(cluster):
    def user(*flags):
        return cluster.rayfleet("exec", "whoami", *flags).stdout

    assert (user(), user("--run-env=docker"), user("--run-env=host")) == ("ray\n", "ray\n", "tester\n")
    assert cluster.rayfleet("exec", "docker ps --format '{{.Names}}'").stdout == "ray_container\n"
    assert cluster.rayfleet("exec", "cat; exit 7", text_in="piped", expect=7).stdout == "piped"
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


def test_a_single_file_is_never_stale_and_its_change_keeps_the_container(cluster):
    before, raylets = containers(cluster), [node["ray_node_id"] for node in cluster.status()["nodes"]]
    assert "nothing restarts" in cluster.up()
    cluster.laptop.write("one.conf", "2\n", 0o644)
    cluster.up("--no-restart")
    assert [inside(host, "cat /etc/one.conf ~/setups").split() for host in cluster.hosts] == [
        ["2", "1", "2"]
    ] * 2
    assert containers(cluster) == before
    assert [node["ray_node_id"] for node in cluster.status()["nodes"]] == raylets


def test_a_container_that_vanishes_with_its_staging_folder_is_made_again_unasked(cluster):
    for host in reversed(cluster.hosts):
        earlier = cluster.node(host)["ray_node_id"]
        host.sh("rm -r /tmp/ray_tmp_mount")
        engine(host, "kill ray_container")
        cluster.until_ready(host, other_than=earlier)
        assert inside(host, "cat ~/setups ~/a*/main.py").split() == ["2", "code"]
        assert host.sh("find /tmp/ray_tmp_mount ! -user tester") == ""
        assert host.read("inits") == "init\n" * 2


def test_a_changed_image_or_option_replaces_the_container_everywhere(cluster):
    own = {"worker_run_options": ["-e ROLE=$(echo worker)"], "pull_before_run": False}
    cluster.edit(docker=docker_section("ray-b", **own))
    assert "its container is replaced" in cluster.rayfleet("plan").stdout
    cluster.up()
    assert [inside(host, "cat /etc/image; echo :$ROLE; cat ~/setups") for host in cluster.hosts] == [
        "ray-b:\n2",
        "ray-b:worker\n2",
    ]
    head, worker = containers(cluster)
    cluster.edit(docker=docker_section("ray-b", **own | {"worker_run_options": ["-e ROLE=other"]}))
    cluster.up()
    assert [now == was for now, was in zip(containers(cluster), (head, worker), strict=True)] == [True, False]
    assert cluster.workers[0].read("pulls").split().count("ray-b") == 1


def test_down_with_no_local_state_removes_every_container(cluster):
    cluster.laptop.sh("rm -rf .rayfleet .ray")
    cluster.down()
    assert [engine(host, "ps --all --quiet") for host in cluster.hosts] == ["", ""]
    assert [host.as_root("pgrep -x raylet || true") for host in cluster.hosts] == ["", ""]


@pytest.mark.light
def test_podman_on_a_head_whose_only_python_is_in_the_container_and_whose_key_is_in_an_agent(lab):
    options = [*RUN_OPTIONS, "-e RAY_AUTH_TOKEN=" + "c" * 64]
    section = docker_section(use_podman=True, run_options=options)
    cluster = with_containers(
        lab, 1, "podman", {"programs": "/nowhere"}, docker=section, auth={"ssh_user": "tester"}
    )
    cluster.head.hide_system_python()
    cluster.use_agent()
    assert "on a copy of the container's Python" in cluster.up()
    assert cluster.hosts_that_run_tasks() == ["head", "w1"]
    coordinator, earlier = cluster.status()["coordinator"]["pid"], cluster.node(cluster.head)["ray_node_id"]
    engine(cluster.head, "kill ray_container")
    cluster.until_ready(cluster.head, other_than=earlier)
    assert cluster.status()["coordinator"]["pid"] == coordinator
    cluster.down()
    assert [engine(host, "ps --all --quiet") for host in cluster.hosts] == ["", ""]


@pytest.mark.light
def test_a_container_that_rays_launcher_made_is_entered_taken_over_and_removed(lab):
    start = f"{HEAD_START} --autoscaling-config=~/ray_bootstrap_config.yaml"
    # Ray asks for runtimes as only Docker lists them, and mounts a token that the image's user may not read.
    section = docker_section(disable_automatic_runtime_detection=True, run_options=[*RUN_OPTIONS, "--user=0"])
    commands = {"setup_commands": [], "head_setup_commands": [], "head_start_ray_commands": [start]}
    cluster = with_containers(lab, 0, host_options={"chatty": False}, docker=section, **commands)
    cluster.laptop.sh("ray up -y cluster.yaml")
    as_ray_left_it = containers(cluster), inside(cluster.head, "pgrep -x raylet")
    assert cluster.rayfleet("exec", "whoami; cat", text_in="piped").stdout == "root\npiped"
    assert "stopped Ray's autoscaler" in cluster.up()
    assert (containers(cluster), inside(cluster.head, "pgrep -x raylet")) == as_ray_left_it
    assert cluster.hosts_that_run_tasks() == ["head"]
    cluster.down()
    assert engine(cluster.head, "ps --all --quiet") == ""


@pytest.mark.light
def test_a_missing_image_and_gpus_that_the_container_lacks_are_named(lab):
    types = {"head": {"resources": {"CPU": 0, "GPU": 1}}}
    cluster = with_containers(
        lab, 0, docker=docker_section("nope"), available_node_types=types, head_node_type="head"
    )
    assert "manifest for nope not found" in cluster.up(expect=1)
    cluster.edit(docker=docker_section())
    (lab.disk / "nvidia-smi").write_text("#!/bin/sh\n[ ! -e /etc/image ] && echo 'GPU 0: Tesla T4'\n")
    cluster.head.as_root("mount -t tmpfs lab /usr/local/bin; install /run/lab/nvidia-smi /usr/local/bin")
    assert "the host has 1 GPU, but the container sees none" in cluster.up(expect=1)
    assert until(lambda: inside(cluster.head, "pgrep -c raylet; true")) == "0"

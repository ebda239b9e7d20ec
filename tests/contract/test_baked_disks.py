"""What goes from a baked node's disk to the next node, and what does not."""

from dataclasses import replace

import pytest

from orchestrator.jobs.baked import seal
from orchestrator.model.recipes import setup_recipe
from tests.contract.nodes import lab_node
from tests.lab.containers import docker_section, engine, inside, install_engine, publish_image
from tests.lab.hosts import ENVIRONMENT, HOME, UID
from tests.trees import write

NONCE = "0123456789abcdef"
SECRETS = {"TOKEN": "not-for-the-image"}


@pytest.fixture
def node(lab):
    with lab_node(lab) as node:
        yield node


def bake(node):
    node.prepare()
    warnings = seal(node.session(), setup_recipe(node.deployment, node.machine), NONCE, SECRETS)
    node.host.sh("rm -rf /tmp/wiped /tmp/ray_tmp_mount")  # As a boot does.
    return warnings


def become(node, name, nonce=NONCE):
    """Another machine with this disk."""
    digest = setup_recipe(node.deployment, node.machine).digest
    node.machine = replace(node.machine, id=name, baked=nonce and f"{nonce}-{digest}")


def test_steps_are_skipped_and_mounts_are_checked_but_keep_what_setup_made_of_them(node, tmp_path):
    write(tmp_path / "data/edited", "ours\n")
    write(tmp_path / "data/plain", "ours\n")
    places = ("~/data", "/var/tmp/data", "/tmp/wiped/data")
    setup = [f"echo setup >> {place}/edited" for place in places] + ['echo "$TOKEN"; echo setup >> runs']
    node.describe(
        secrets=SECRETS,
        file_mounts=dict.fromkeys(places, str(tmp_path / "data")),
        initialization_commands=["echo init >> runs"],
        setup_commands=setup,
        worker_start_ray_commands=['echo "$TOKEN" >> runs'],
        rayfleet={"ready_commands": ["echo ready >> runs"]},
    )
    node.host.write(".ray/auth_token", "not-for-the-image")
    bake(node)
    assert node.host.run("grep -rl not-for-the-image ~ /var/tmp").stdout == ""
    assert node.host.sh("find ~/.rayfleet -name record -o -path '*/homes/*'") == ""

    node.host.sh("echo damaged > /var/tmp/data/plain; rm data/plain")
    become(node, "second")
    node.prepare()
    node.start()
    assert node.lines("runs") == ["init", "setup", "ready", "not-for-the-image"]
    for place in places:
        assert node.host.sh(f"cat {place}/edited {place}/plain").split() == ["ours", "setup", "ours"]

    become(node, "a clone of it, tags and all")
    node.prepare()
    assert node.lines("runs")[4:] == ["init", "setup"]
    assert "its disk lacks the image's mark" in node.notes()[-1]


def test_the_disk_alone_proves_nothing_and_nor_does_a_launch_for_another_setup_or_image(node):
    node.describe(setup_commands=["echo run >> runs"])
    bake(node)
    for runs, nonce in enumerate(("", "f" * 16), 2):
        become(node, f"machine {runs}", nonce)
        node.prepare()
        assert len(node.lines("runs")) == runs
    become(node, "launched before an up")
    node.describe(setup_commands=["echo changed >> runs"]).prepare()
    assert node.lines("runs")[3:] == ["changed"]


@pytest.mark.parametrize("kind", ["docker", pytest.param("podman", marks=pytest.mark.slow)])
def test_a_container_comes_with_its_setup_done_unless_it_would_bring_a_secret(node, kind, tmp_path):
    publish_image(node.host.lab, "ray-a", ENVIRONMENT)
    install_engine(node.host, kind)
    write(tmp_path / "code/file", "mounted\n")
    (tmp_path / "code").chmod(0o777)
    section = docker_section(kind)
    keys = {
        "secrets": SECRETS,
        "file_mounts": {"/code": str(tmp_path / "code")},
        "setup_commands": [
            "umask 0; echo built >> /code/built; echo run >> ~/runs",
            f"{kind} ps; echo >> on-host",
        ],
    }
    assert bake(node.describe(docker=section, **keys)) == []
    assert engine(node.host, "ps --quiet") == ""
    baked = f"localhost/rayfleet-baked:{NONCE}"
    assert engine(node.host, f"save {baked} | grep -ac not-for-the-image || true") == "0"

    become(node, "second")
    node.prepare()
    assert inside(node.host, "cat ~/runs /code/built /code/file").split() == ["run", "built", "mounted"]
    assert (len(node.lines("pulls")), len(node.lines("on-host"))) == (1, 2)

    engine(node.host, "rm --force ray_container")  # Its successor is made in the usual way.
    node.prepare()
    assert inside(node.host, "cat ~/runs /code/built").split() == ["run", "built", "built"]

    engine(node.host, f"rmi {baked}")
    section["run_options"] = [*section["run_options"], "-e TOKEN"]
    assert "only the pull is kept" in bake(node.describe(docker=section, **keys))[0]
    assert "rayfleet-baked" not in engine(node.host, "images")


def test_the_machines_identity_goes_and_what_has_to_stay_is_named(node):
    """The stand-in for sudo gives no rights, and all that it may change is in the host's own mounts."""
    host, session = node.host, node.session()
    host.as_root(
        "for each in /usr/local/bin /var/lib; do mount -t tmpfs -o mode=777 lab $each; done; "
        "echo 1234 > /tmp/id; [ ! -e /etc/machine-id ] || mount --bind /tmp/id /etc/machine-id; "
        f"chown -R {UID} /tmp/id /etc/ssh; cp -s /bin/false /usr/local/bin/sudo"
    )
    assert "`sudo -n` is not allowed" in session.call("scrub_machine", "kept\n")[0][1]
    assert host.read(".ssh/authorized_keys") == "kept\n"

    def install(name, text):
        host.as_root(
            f"rm -f /usr/local/bin/{name}; install /dev/stdin /usr/local/bin/{name}",
            input=f"#!/bin/sh\n{text}\n",
        )

    install("sudo", 'shift; exec "$@"')
    assert "no cloud-init or guest agent" in session.call("scrub_machine", "")[0][1]
    assert len(list(host.disk.glob("ssh/ssh_host_*"))) == 2

    install("cloud-init", f'echo "$*" >> {HOME}/asked')
    assert session.call("scrub_machine", "") == []
    assert node.lines("asked") == ["status --wait", "clean --logs"]
    assert list(host.disk.glob("ssh/ssh_host_*")) == []
    assert host.sh("cat /etc/machine-id ~/.ssh/authorized_keys 2>/dev/null || true") == ""

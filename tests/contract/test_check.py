"""`rayfleet check` against real sshds. The clouds' own checks are tested beside their accounts."""

import json

import pytest

from orchestrator.launcher.check import hosts, report
from tests.clouds.files import cluster_file
from tests.lab.cluster import Cluster, Launcher
from tests.lab.hosts import HOME, USER, new_key
from tests.reading import read
from tests.waiting import until

pytestmark = pytest.mark.light


def check(user, expect):
    """Lines by topic and subject, where a host goes by its name."""
    printed = json.loads(user.rayfleet("check", "--json", expect=expect).stdout)
    assert all(each["fix"] for each in printed["checks"] if each["result"] == "failed")
    names = {host.ip: host.name for host in user.lab.hosts.values()}
    return {
        (each["topic"], names.get(each["subject"], each["subject"])): f"{each['result']}: {each['detail']}"
        for each in printed["checks"]
    }


def troubles(found):
    return {key: text for key, text in found.items() if not text.startswith("ok")}


def files_of(*machines):
    listing = "find /home /tmp /var/tmp /dev/shm -printf '%p %s %T@\\n' | sort"
    return [each.as_root(listing) for each in machines]


def configure_sshd(host, line):
    with (host.disk / "ssh/sshd_config").open("a") as file:
        print(line, file=file)
    host.power_off()
    host.boot()


def give_home(host, options):
    host.as_root(f"cp -a {HOME} /tmp/home; mount -t tmpfs -o {options} lab {HOME}; cp -a /tmp/home/. {HOME}")


def test_hosts_that_can_serve_are_said_once_and_nothing_is_written_anywhere(lab):
    cluster = Cluster(lab, workers=2, rayfleet={"state_dir": "/var/tmp/state"})  # Other calls would make it.
    machines = cluster.laptop, cluster.head, *cluster.workers
    before = files_of(*machines)
    found = check(cluster, 0)
    each_host = {(topic, name) for topic in ("login", "tools", "disk", "clock", "ray") for name in lab.hosts}
    expected = {key for key in each_host if key[1] != "laptop"} | {
        ("file", ""),
        ("key", ""),
        ("python", "head"),
    }
    assert (found.keys(), troubles(found)) == (expected, {})
    assert found["ray", "w2"].startswith("ok: Ray 2.61")
    addresses = ", ".join(each.ip for each in machines[1:])
    assert f"\nok       login   {addresses}: SSH lets us in\n" in cluster.rayfleet("check").stdout
    assert [each.ray_processes() for each in machines] == [{}] * 4
    until(lambda: not any(each.processes("rayfleet-call") for each in machines))
    assert files_of(*machines) == before


def test_each_trouble_of_a_worker_host_is_named_beside_the_others(lab):
    cluster = Cluster(lab, workers=7)
    off, locked, changed, bare, full, no_ray, old_ray = cluster.workers
    off.block("tcp dport 22 reject with tcp reset")
    locked.write(".ssh/authorized_keys", new_key()[1])
    cluster.laptop.write(".ssh/known_hosts", f"{changed.ip} {new_key()[1]}\n")
    bare.as_root("mount --bind -o ro /dev/null $(type -P flock)")
    give_home(full, "size=64k")
    no_ray.write(".bashrc", "")
    old_ray.write("bin/ray", "#!/bin/sh\necho ray, version 2.9.3\n", 0o755)

    found = troubles(check(cluster, 1))

    expected = {
        ("login", "w1"): "failed: nothing listens on its SSH port 22",
        ("login", "w2"): "failed: SSH refused the key",
        ("login", "w3"): "failed: its SSH host key has changed",
        ("tools", "w4"): "failed: it lacks flock",
        ("host", "w4"): "unknown: the rest was not checked",
        ("disk", "w5"): "failed: ",
        ("ray", "w6"): "failed: a login shell has no `ray`",
        ("ray", "w7"): "failed: version mismatch: it has Ray 2.9.3, but the head has Ray 2.61",
    }
    assert {key: text[: len(expected.get(key, text))] for key, text in found.items()} == expected

    cluster.edit(
        provider=cluster.config["provider"] | {"worker_ips": [no_ray.ip]}, setup_commands=["install"]
    )
    assert check(cluster, 0)["ray", "w6"].startswith("unknown: a login shell has no `ray`, before any setup")


def test_a_worker_host_is_judged_by_the_way_from_the_head(lab):
    cluster = Cluster(lab, workers=2)
    head, (hidden, walled) = cluster.head, cluster.workers
    hidden.block(f"ip saddr {cluster.laptop.ip} tcp dport 22 reject with tcp reset")
    walled.block(f"ip saddr {head.ip} tcp dport 22 reject with tcp reset")
    unreached = {("login", "w2"): "failed: this machine reaches it, but the head does not reach its port 22"}
    assert troubles(check(cluster, 1)) == unreached

    configure_sshd(head, "AllowTcpForwarding no")
    found = troubles(check(cluster, 1))
    assert found.pop(("login", "w1")).startswith("unknown: the head reaches it, but forwards no connection")
    assert found == unreached

    head.block("tcp dport 22 reject with tcp reset")
    logins = [text for (topic, _), text in check(cluster, 1).items() if topic == "login"]
    assert [text.partition(":")[0] for text in logins] == ["failed", "unknown", "unknown"]


def test_a_host_that_hangs_holds_up_no_other_and_is_not_called_fine(lab, monkeypatch, tmp_path):
    head, stuck = lab.host("head"), lab.host("stuck")
    stuck.write(".profile", "sleep 100\n")
    (tmp_path / "key").write_text(lab.private_key)
    monkeypatch.setenv("HOME", str(tmp_path))
    reading = read(
        provider={"type": "local", "head_ip": head.ip, "worker_ips": [stuck.ip]},
        auth={"ssh_user": USER, "ssh_private_key": "~/key"},
    )

    def unknowns(**limits):
        for name, seconds in limits.items():
            monkeypatch.setattr(hosts, name, seconds)
        with lab.inside():
            found = report.check(reading)
        return [each.detail for each in found.checks if (each.subject, each.result) == (stuck.ip, "unknown")]

    assert unknowns(HOST_SECONDS=1) == ["the rest was not checked, as it took over 1 s"]
    assert unknowns(TOTAL_SECONDS=0) == ["not checked: the hosts before it took all of 0 minutes"]


def test_a_container_engine_that_refuses_the_user_is_named(lab):
    cluster = Cluster(lab, workers=0, docker={"container_name": "ray", "image": "i"})
    cluster.head.write("bin/docker", "#!/bin/sh\necho permission denied >&2; exit 1\n", 0o755)
    assert troubles(check(cluster, 1)) == {
        ("container", "head"): "failed: `docker ps` fails: permission denied"
    }
    cluster.edit(initialization_commands=["sudo usermod -aG docker $USER"])
    assert check(cluster, 0)["container", "head"].startswith("unknown")


def test_the_sandbox_needs_ray_and_a_folder_of_its_own_and_none_is_made(lab):
    user = Launcher(lab)
    user.write({"cluster_name": "box", "provider": {"type": "sandbox"}})
    before = files_of(user.laptop)
    found = check(user, 0)
    assert ([topic for topic, _ in found], troubles(found)) == (["file", "ray", "disk", "tools"], {})
    assert files_of(user.laptop) == before
    user.laptop.sh("mkdir -m 777 /tmp/rayfleet-$UID")
    assert "is not a private directory" in check(user, 1)["disk", ""]


@pytest.mark.parametrize("kind", ["aws"])
def test_up_buys_no_head_that_could_not_be_given_the_key(cloud):
    user = Launcher(cloud.lab, host_options={"environment": cloud.environment()})
    user.laptop.sh("ssh-keygen -qt ed25519 -N secret -f locked")
    for name, words in {"locked.pub": "is not an RSA", "locked": "run `up` on a terminal"}.items():
        config = cluster_file(cloud, worker={"KeyName": "k"}, auth={"ssh_private_key": name})
        config["available_node_types"][config["head_node_type"]]["node_config"]["KeyName"] = "k"
        user.write(config)
        assert words in user.up(expect=1)
    assert [name for name in cloud.calls if not name.startswith(("Describe", "Get"))] == []

"""Nodes pass content on to each other, behind real sshd."""

import contextlib
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from orchestrator.jobs.sources import Sources
from orchestrator.jobs.steps import NodeLog
from orchestrator.remote.session import Line, Session
from orchestrator.remote.transfer import peers
from tests.contract.nodes import LabNode, counting
from tests.trees import contents, write
from tests.waiting import until

SIZE = 9 << 20


@pytest.fixture(scope="module")
def hosts(shared_lab):
    return [shared_lab.host(f"n{number}") for number in range(6)]


@pytest.fixture
def nodes(shared_lab, hosts, tmp_path):
    source = tmp_path / "source"
    write(source / "large", random.Random(0).randbytes(SIZE))
    for name in ("in/a\nfolder", "-small"):
        write(source / name, name, 0o400)
    nodes = [LabNode(host) for host in hosts]

    def reach(host, keys):
        node = next(each for each in nodes if each.host.ip == host.ip)
        return Session(node.deployment.spec, host, Line(node.line().connect), keys, patience=0)

    for node in nodes:
        node.machine = replace(node.machine, id=node.host.name, ip=node.host.ip)
        node.sources, node.log = Sources(tmp_path / "sources", reach), NodeLog(tmp_path / node.host.name)
        node.describe(file_mounts={f"~/{tmp_path.name}": str(source)})
        node.folder, node.keys = node.home / tmp_path.name, node.host.read(".ssh/authorized_keys")
    with shared_lab.inside():
        yield nodes
        for node in nodes:
            node.line().hang_up()
            until(lambda node=node: node.host.read(".ssh/authorized_keys").strip() == node.keys.strip())
            assert not [*node.home.glob(".ssh/rayfleet-*"), *node.home.glob(".rayfleet/**/*.keys")]


def copies_sent(nodes, tmp_path):
    with counting() as moved, ThreadPoolExecutor(len(nodes)) as threads:
        list(threads.map(lambda node: node.prepare(), nodes))
    assert all(contents(node.folder) == contents(tmp_path / "source") for node in nodes)
    return round(moved.bytes / SIZE)


def test_the_head_sends_two_copies_and_the_rest_come_from_nodes(nodes, tmp_path):
    assert copies_sent(nodes, tmp_path) == 2


def test_what_a_source_has_wrong_comes_from_the_head_and_nothing_else_gets_in(nodes, tmp_path):
    assert copies_sent(nodes[:2], tmp_path) == 2
    for node in nodes[:2]:
        write(node.folder / "-small", "-SMALL", 0o400)
        node.host.sh(f"cd {node.folder.name}; rm -rf in; ln -s /etc in")
    assert copies_sent(nodes[2:3], tmp_path) == 0
    assert re.search(r"1 of 3 files .* from n[01]; the head sends the rest", (tmp_path / "n2").read_text())


def test_where_nodes_cannot_reach_each_other_the_head_sends_and_they_stop_trying(nodes, tmp_path):
    assert copies_sent(nodes[:2], tmp_path) == 2
    with contextlib.ExitStack() as stack:
        for node in nodes[:2]:
            node.host.block("ip saddr != 10.77.0.1 tcp dport 22 reject with tcp reset")
            stack.callback(node.host.unblock)
        assert [copies_sent([node], tmp_path) for node in nodes[2:4]] == [1, 1]
    assert "Connection refused" in (tmp_path / "n2").read_text()
    assert "came whole" not in (tmp_path / "n3").read_text()


def test_a_source_that_is_gone_is_passed_over_and_a_node_with_no_ssh_gets_the_heads(nodes, tmp_path):
    assert copies_sent(nodes[:2], tmp_path) == 2
    nodes[5].host.as_root("mount --bind -o ro /dev/null /usr/bin/ssh")
    assert copies_sent(nodes[5:], tmp_path) == 1
    nodes[5].host.as_root("umount /usr/bin/ssh")
    for node in (*nodes[:2], nodes[5]):
        node.host.sh(f"rm -rf {node.folder.name}")
    assert copies_sent(nodes[2:3], tmp_path) == 1
    assert not (tmp_path / "sources/failed").exists()
    assert re.search("cannot pass it on: .*No such file", (tmp_path / "n2").read_text())


@pytest.mark.parametrize("is_used", [True, False])
def test_a_key_can_only_fetch_what_is_offered_and_ends_with_the_transfer(nodes, tmp_path, is_used):
    source, other = nodes[:2]
    source.prepare()

    def ssh(arguments):
        options = "-i offered -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
        return other.host.run(f"ssh -F /dev/null {options} {source.host.ip} {arguments} </dev/null")

    with peers.offered(source.session(), source.folder.name, ["./-small"]) as offer:
        other.host.write("offered", offer[-1])
        if is_used:
            assert "administratively prohibited" in ssh("-W 127.0.0.1:22").stderr
            fetched = ssh("touch pwned").stdout
            assert ("./-small" in fetched, "large" in fetched, source.host.sh("ls").count("pwned")) == (
                True,
                False,
                0,
            )
            assert "Permission denied" in ssh("true").stderr
    until(lambda: "rayfleet-offer" not in source.host.read(".ssh/authorized_keys"))
    assert "Permission denied" in ssh("true").stderr

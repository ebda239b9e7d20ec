"""What is said of a head's Python, by `check` and by an installation that cannot work."""

import platform

import pytest

from orchestrator.launcher.head import Head
from orchestrator.launcher.runtime import downloads
from orchestrator.launcher.runtime.install import NoPython, install_runtime
from orchestrator.launcher.runtime.platforms import Platform
from orchestrator.launcher.runtime.pythons import check_python, runtime_folder
from orchestrator.model.audience import Audience
from tests.contract.nodes import lab_node
from tests.lab import pythons


@pytest.fixture
def node(lab):
    with lab_node(lab, programs="/nowhere") as node:
        yield node


def verdict(node):
    check = check_python(node.session())
    return check.result, f"{check.detail} / {check.fix}"


def give_other_cpu(node):
    node.host.as_root("mount -t tmpfs -o mode=755 lab /usr/local/bin")
    program = '#!/bin/sh\n[ "$1" = -m ] && echo riscv64 || echo Linux\n'
    node.host.as_root("install /dev/stdin /usr/local/bin/uname", input=program)


def test_check_says_whether_a_python_serves_will_be_brought_or_cannot_be(node):
    assert runtime_folder(node.session())[1].glibc == platform.libc_ver()[1]
    pythons.without_pip(node.host)
    assert verdict(node) == ("ok", "/usr/bin/python3 can run the coordinator / ")
    pythons.only_python_3_9(node.host)
    result, text = verdict(node)
    assert (result, "will download Python 3.12 on this machine" in text) == ("unknown", True)
    give_other_cpu(node)
    result, text = verdict(node.describe(setup_commands=[], head_setup_commands=[]))
    assert (result, "not linux riscv64 / install Python 3.10" in text) == ("failed", True)
    result, text = verdict(node.describe(head_setup_commands=["install-python"]))
    assert (result, "its setup or container must bring one" in text) == ("unknown", True)
    assert not (node.home / ".rayfleet/runtime").exists()


def test_where_no_python_can_be_had_the_error_says_why_and_what_to_do(node, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    node.host.hide_system_python()
    with pytest.raises(
        NoPython, match=r"(?s)none could be brought.*py-rattler.*RAYFLEET_CONDA_CHANNEL.*Or install"
    ):
        install_runtime(Head(node.session()), Audience())
    give_other_cpu(node)
    with pytest.raises(NoPython, match=r"not linux riscv64\nTo go on, install Python 3\.10"):
        install_runtime(Head(node.session()), Audience())


@pytest.mark.parametrize(
    ("glibc", "reason"), [("2.17", ""), ("2.41", ""), ("2.12", "glibc 2.12"), ("", "another C library")]
)
def test_a_brought_python_needs_glibc_2_17(glibc, reason):
    obstacle = downloads.obstacle(Platform("cpython-312", "linux", "x86_64", glibc))
    assert obstacle.rpartition("the head has ")[2] == reason

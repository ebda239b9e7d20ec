"""Variables, secrets and the team's keys on a node, against a real bash."""

import os

import psutil
import pytest

from orchestrator.jobs.steps import NodeLog
from tests.contract import test_steps
from tests.contract.nodes import AWKWARD
from tests.lab.hosts import new_key

node = test_steps.node
SECRET = f"{AWKWARD}\nand-a-second-line"
SETTINGS = {"env": {"PLAIN": AWKWARD}, "secrets": ["HIDDEN"]}
SHOW = 'printf %s "${PLAIN-no}|${HIDDEN-no}" >'


def test_every_command_has_them_as_they_are_and_loses_them_with_the_key(node):
    commands = {
        key: [f"{SHOW} {key}"]
        for key in ("initialization_commands", "setup_commands", "worker_start_ray_commands")
    }
    node.describe(secrets={"HIDDEN": SECRET}, rayfleet=SETTINGS, **commands).prepare()
    node.start()
    assert {(node.home / name).read_text() for name in commands} == {f"{AWKWARD}|{SECRET}"}
    ours = (path for path in node.home.glob(".rayfleet/**/*") if path.is_file())
    (holder,) = (path for path in ours if b"second-line" in path.read_bytes())
    assert holder.stat().st_mode & 0o777 == 0o600

    node.describe(**commands).prepare()
    assert (node.lines("setup_commands"), holder.exists()) == (["no|no"], False)


def test_no_process_has_a_secret_among_its_arguments(node):
    node.describe(secrets={"HIDDEN": SECRET}, rayfleet=SETTINGS, setup_commands=[test_steps.WAIT])
    step = psutil.Process(node.abandon_prepare())
    around = [step, *step.parents(), *psutil.Process().children(recursive=True)]
    assert not [
        each for each in around if "second-line" in " ".join(each.as_dict(["cmdline"])["cmdline"] or ())
    ]


def test_a_secret_that_comes_in_pieces_is_masked_in_the_log_and_the_failure(node, tmp_path):
    node.log = NodeLog(log := tmp_path / "log")
    halves = 'printf %s "${HIDDEN:0:6}"; sleep 1.2; echo "${HIDDEN:6} is it"; false'
    node.describe(secrets={"HIDDEN": "hunter2-of-ours"}, rayfleet=SETTINGS, setup_commands=[halves])
    assert node.failure(node.prepare).output == "*** is it"
    assert "*** is it" in log.read_text()
    assert "hunter" not in log.read_text() + repr(node.told)


@pytest.mark.parametrize("is_link", [False, True])
def test_the_teams_keys_come_and_go_and_all_other_lines_stay(node, is_link):
    own, ana, ben = (f"{new_key()[1]} {name}" for name in ("own", "ana [a]/*\\.$", AWKWARD))
    (file := node.home / ".ssh/authorized_keys").parent.mkdir()
    if is_link:
        os.symlink(node.home / "elsewhere", file)
    file.write_text(f"{ben}\n{own}")
    for keys in ([ana, ben], [ana, ben], [ben], []):
        node.describe(rayfleet={"authorized_keys": keys}).prepare()
        lines = file.read_text().splitlines()
        assert (lines[:2], [line.rpartition(" ")[0] for line in lines[2:]]) == ([ben, own], keys)
    assert file.is_symlink() == is_link

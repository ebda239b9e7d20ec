import json
import subprocess
import sys

import pytest


@pytest.fixture
def rayfleet(tmp_path):
    def run(text, verb, *arguments):
        (tmp_path / "c.yaml").write_text(text)
        command = [sys.executable, "-m", "orchestrator", verb, "c.yaml", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    return run


OLD_PIN = (
    "cluster_name: c\nprovider: {type: sandbox}\nmin_workers: 1\nsetup_commands: [pip install ray==1.13.0]\n"
)


def test_json_has_the_promised_shape_and_nothing_else(rayfleet):
    result = rayfleet(OLD_PIN + "initial_workers: 1\n", "validate", "--json")
    summary = json.loads(result.stdout)
    assert (result.returncode, summary["head_node_type"], summary["max_workers"]) == (0, "head", 2)
    assert summary["node_types"]["worker"] == {"min_workers": 1, "max_workers": 2}
    assert summary["warnings"][0].startswith("c.yaml:4: setup_commands[0]: installs ray==1.13.0")
    assert (len(summary["warnings"]), summary["blockers"]) == (2, summary["warnings"][:1])


def test_up_refuses_what_validate_warns_of(rayfleet):
    result = rayfleet(OLD_PIN, "up")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: c.yaml:4: ")
    assert result.stderr.endswith("pip install ray\n")


def test_a_bad_file_exits_with_2_and_its_text_stays_text(rayfleet):
    result = rayfleet('cluster_name: c\nprovider: {type: sandbox}\n"[red]\\e[2Jx": 1\n', "validate", "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "error: c.yaml:3: [red]x: unknown key\n  fix: remove it\n"


def test_a_file_that_up_refuses_is_not_called_valid_and_a_plain_one_draws_no_note(rayfleet):
    refused = rayfleet(OLD_PIN, "validate")
    assert (refused.returncode, "`up` refuses it" in refused.stdout, "is valid" in refused.stdout) == (
        0,
        True,
        False,
    )
    plain = rayfleet("cluster_name: c\nprovider: {type: aws, region: us-west-2}\n", "validate")
    assert (plain.stdout.splitlines()[1], plain.stderr) == ("  ray.head.default: the head", "")

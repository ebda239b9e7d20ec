"""`import rayfleet`, also in a project that has packages of our other names."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

import pytest
import rayfleet

from orchestrator import sdk
from tests.lab.hosts import PROJECT
from tests.trees import write

PROGRAM = """
import orchestrator, procs, rayfleet
plan = rayfleet.get_plan({"cluster_name": "c", "provider": {"type": "sandbox"}})
import orchestrator.own
try:
    rayfleet.get_history("no-such-cluster")
except Exception as error:
    print(plan["cluster"], orchestrator.WHOSE, procs.WHOSE, orchestrator.own.WHOSE, "No such" in str(error))
"""


@pytest.fixture
def in_project(tmp_path):
    for name in ("orchestrator/__init__.py", "orchestrator/own.py", "procs.py"):
        write(tmp_path / name, "WHOSE = 'mine'")

    def run(*command):
        environment = os.environ | {"PYTHONPATH": ".", "HOME": str(tmp_path)}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_it_has_the_very_functions_of_the_sdk_and_the_manual_names_each():
    assert [getattr(rayfleet, name) for name in dir(rayfleet)] == [
        getattr(sdk, n) for n in sorted(sdk.__all__)
    ]
    manual = (Path(PROJECT) / "docs/commands.md").read_text()
    assert [name for name in sdk.__all__ if name not in manual] == []


def test_the_users_own_packages_break_neither_the_functions_nor_the_command(in_project):
    assert in_project(sys.executable, "-c", PROGRAM) == "c mine mine mine True\n"
    assert "sandbox" in in_project(Path(sys.executable).with_name("rayfleet"), "plan", "sandbox")


def test_every_package_is_installed():
    (setup := configparser.ConfigParser()).read(Path(PROJECT, "setup.cfg"))
    folders = (path.parent for top in ("orchestrator", "procs") for path in Path(PROJECT, top).rglob("*.py"))
    found = {".".join(folder.relative_to(PROJECT).parts) for folder in folders}
    assert set(setup["options"]["packages"].split()) == found - {"orchestrator.rayfleet"} | {"rayfleet"}


def test_a_script_called_rayfleet_is_not_sent_to_the_head_in_our_place(tmp_path):
    program = "from orchestrator.launcher.runtime.build import own_files; print(*own_files())"
    write(tmp_path / "rayfleet.py", program)
    names = subprocess.check_output([sys.executable, tmp_path / "rayfleet.py"], text=True).split()
    assert (names.count("rayfleet/__main__.py"), "rayfleet.py" in names) == (1, False)

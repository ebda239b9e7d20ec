import json
import os
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from orchestrator.cli.main import rayfleet
from orchestrator.launcher.mounts import Mounts
from orchestrator.model.audience import Audience
from orchestrator.providers.registry import installed
from tests.lab.hosts import PROJECT
from tests.reading import read, said
from tests.trees import write


def run(*arguments, **options):
    return CliRunner().invoke(rayfleet, arguments, prog_name="rayfleet", **options)


@pytest.mark.parametrize("provider", installed())
def test_a_starter_file_is_valid_fits_the_schema_and_overwrites_nothing(provider, tmp_path):
    path = tmp_path / "cluster.yaml"
    assert run("init", provider, str(path)).exit_code == 0
    text = path.read_text().replace("project_id: #", "project_id: mine #")
    reading = read(text)
    assert reading.for_launch().provider.type == provider
    assert all("dashboard" in line for line in said(reading).splitlines())
    jsonschema.validate(yaml.safe_load(text), json.loads(run("schema").output))
    path.write_text("mine")
    assert (run("init", provider, str(path)).exit_code, path.read_text()) == (2, "mine")


@pytest.mark.parametrize("provider", installed())
def test_a_starter_sends_the_project_without_its_secrets_and_never_a_home(provider, tmp_path, monkeypatch):
    for name, text in {
        "main.py": "",
        ".env": "",
        ".git/HEAD": "",
        ".gitignore": "data",
        "data/big": "",
    }.items():
        write(tmp_path / "project" / name, text)
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder, sent in (("project", [".", "./.gitignore", "./main.py"]), ("", None)):
        monkeypatch.chdir(tmp_path / folder)
        text = run("init", provider, "-").output.replace("project_id: #", "project_id: mine #")
        with Mounts.read(read(text).for_launch(), Audience()) as mounts:
            workdir = mounts.snapshots.workdir
            assert (workdir and [name for name, _ in workdir.walk()]) == sent


def test_the_schema_refuses_a_misspelt_key():
    with pytest.raises(jsonschema.ValidationError, match="max_worker"):
        jsonschema.validate({"provider": {"type": "aws"}, "max_worker": 1}, json.loads(run("schema").output))


def test_a_real_bash_completes_commands_and_flags():
    script = """eval "$(rayfleet completion bash)"
    try() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
        _rayfleet_completion rayfleet; echo "${COMPREPLY[@]}"; }
    try rayfleet rs; try rayfleet up --no-r"""
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}"}
    completed = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert completed.stdout == "rsync-down rsync-up\n--no-restart\n"


def test_help_imports_nothing_that_is_slow():
    program = "import sys, orchestrator.cli.main; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"pydantic", "paramiko", "grpc", "rich", "yaml", "boto3"} & set(modules)


def test_the_manual_has_every_command_and_flag():
    manual = "".join((PROJECT / "docs" / name).read_text() for name in ("commands.md", "moving.md"))
    for name, command in rayfleet.commands.items():
        flags = [
            option.opts
            for option in command.params
            if option.param_type_name == "option" and not option.secondary_opts
        ]
        assert command.hidden or f"`{name}" in manual
        assert [
            names for names in flags if not any(re.search(rf"[`\[ ]{each}\b", manual) for each in names)
        ] == []

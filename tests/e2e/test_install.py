"""Installed as a new user would, outside the checkout. Run with: scripts/test -m slow

It uses each of python3.10 and python3.13 that is on the PATH, and installs the last commit from the git URL.
"""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.lab.cluster import Cluster
from tests.lab.hosts import PROJECT, Lab

pytestmark = [pytest.mark.slow, pytest.mark.lab, pytest.mark.timeout(1200)]
PINS = """
from orchestrator.launcher.runtime.build import pins
print(*pins())
"""


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout.strip()


@pytest.fixture(scope="module", params=["python3.10", "python3.13"])
def folder(request, tmp_path_factory):
    ask = f"{request.param} -c 'import sys; print(sys.executable)'"  # It may be a shim, or an inactive one.
    if not (program := subprocess.run(ask, shell=True, capture_output=True, text=True).stdout.strip()):
        pytest.skip(f"there is no {request.param}")
    folder = tmp_path_factory.mktemp("install")
    folder.chmod(0o755)
    run(os.path.realpath(program), "-m", "venv", folder / "venv")  # Hosts may not see a link's folder.
    run("git", "clone", "--quiet", PROJECT, folder / "clone")
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        f"--wheel-dir={folder}",
        folder / "clone",
    )
    (folder / "only-ray").mkdir()
    (folder / "only-ray/ray").symlink_to(folder / "venv/bin/ray")
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_rayfleet_runs_a_sandbox_and_launches_heads_with_and_without_an_index(folder, source):
    python = folder / "venv/bin/python"
    url = next(folder.glob("*.whl")).as_uri() if source == "wheel" else f"git+file://localhost{folder}/clone"
    run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "rayfleet")
    run(python, "-m", "pip", "install", "--quiet", f"rayfleet[sandbox] @ {url}")
    pins = run(python, "-c", PINS, cwd="/").split()
    for downloader in (python, sys.executable):  # The head may prefer its system's Python.
        run(downloader, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={folder}/index", *pins)
    base = run(python, "-c", "import sys; print(sys.base_prefix)")
    for index, how in (
        ({"PIP_FIND_LINKS": folder / "index"}, "its package index"),
        ({}, "this machine's files"),
    ):
        with contextlib.closing(Lab([folder, base])) as lab:
            cluster = Cluster(lab, 1, {"programs": folder / "only-ray", "environment": index})
            cluster.laptop.bin = folder / "venv/bin"
            if index:
                assert "is ready" in cluster.laptop.sh("rayfleet init sandbox box.yaml; rayfleet up box.yaml")
                assert "2.0 CPU" in cluster.laptop.sh(
                    "rayfleet exec box.yaml 'ray status'; rayfleet down -y box.yaml"
                )
            assert [line for line in cluster.up().splitlines() if "installing" in line][-1].endswith(how)
            assert "1.0 CPU" in cluster.rayfleet("exec", "ray status").stdout
            cluster.down()

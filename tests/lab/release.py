"""The last release, taken from git's history."""

import compileall
import subprocess

from tests.lab.hosts import PROJECT

RELEASE = "f07c194"
PLACE = "/run/lab/release"


def unpack(lab):
    """Gives where the hosts see it, for their PYTHONPATH. Raises CalledProcessError in a shallow checkout."""
    command = ["git", "-C", PROJECT, "archive", RELEASE, "orchestrator", "procs"]
    archive = subprocess.run(command, capture_output=True, check=True)
    (lab.disk / "release").mkdir()
    subprocess.run(["tar", "-xC", lab.disk / "release"], input=archive.stdout, check=True)
    compileall.compile_dir(lab.disk / "release", ddir=PLACE, quiet=1)
    return PLACE

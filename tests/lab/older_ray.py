"""Environments with Ray 2.9. Each is installed once, inside the tests' own, where the hosts can read it."""

import fcntl
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.hosts import PROJECT

VERSION = "2.9.3"
_OF_ITS_TIME = ["click<8.2", "setuptools<70"]
PLAIN = [f"ray=={VERSION}", *_OF_ITS_TIME]
WITH_LIBRARIES = [
    f"ray[default,data,serve,tune]=={VERSION}",
    "numpy<2",
    "pandas<2.2",
    "pyarrow<15",
    *_OF_ITS_TIME,
]


def host_options(name, requirements):
    if sys.version_info >= (3, 12):
        pytest.skip("Ray 2.9 needs Python 3.11 or earlier")
    folder = Path(sys.prefix, name)
    folder.mkdir(exist_ok=True)
    wanted = f"{PROJECT} {requirements}\n{(PROJECT / 'setup.cfg').read_text()}"
    with (folder / "installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)  # Tests run side by side.
        stamp.seek(0)
        if stamp.read() != wanted:
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            pip = [sys.executable, "-m", "pip", f"--python={folder}/bin/python"]
            subprocess.run([*pip, "install", "--quiet", *requirements, "--editable", PROJECT], check=True)
            stamp.truncate(0)
            stamp.write(wanted)
    return {"programs": str(folder / "bin")}

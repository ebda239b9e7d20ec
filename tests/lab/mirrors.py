"""Stand-ins for a package index and for conda-forge, with their real files.

fill_mirrors.py puts those below the tests' own environment, where the hosts can read them.
"""

import contextlib
import http.server
import json
import os
import platform
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from orchestrator.launcher.runtime import downloads
from orchestrator.launcher.runtime.build import pins
from orchestrator.launcher.runtime.platforms import Platform

BROUGHT = Platform("cpython-312", "linux", platform.machine(), platform.libc_ver()[1])
ROOT = Path(sys.prefix, "mirrors")
_BRIDGE = "10.77.0.1"
_LIBRARIES = pins()
CONTENT = {
    "wheels": _LIBRARIES,
    "brought-wheels": [*_LIBRARIES, downloads.RATTLER, *BROUGHT.pip_options],
    "rattler": [downloads.RATTLER],
    "channel": [f"python {downloads.PYTHON_VERSION}.* *_cpython"],
    "python3.9": ["3.9"],
    "ray-on-3.9": ["ray==2.30.0", "numpy<2"],  # That of the image rayproject/ray-ml:latest.
}


def stamp(name):
    return f"{ROOT} {CONTENT[name]}"


def stamp_file(name):
    return ROOT / f"{name}.stamp"


def is_filled(name):
    return stamp_file(name).exists() and stamp_file(name).read_text() == stamp(name)


def folder(name):
    if not is_filled(name):
        reason = f"the mirror {name} is empty: run scripts/test, or `python -m tests.lab.fill_mirrors slow`"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return ROOT / name


def with_rattler():
    """Variables under which a Python can import it."""
    return os.environ | {"PYTHONPATH": str(folder("rattler"))}


def write_index(channel, records):
    for subdir in {"noarch", *(each["subdir"] for each in records)}:
        own = {each["fn"]: each for each in records if each["subdir"] == subdir}
        index = {
            key: {name: each for name, each in own.items() if name.endswith(suffix)}
            for key, suffix in (("packages", ".tar.bz2"), ("packages.conda", ".conda"))
        }
        (channel / subdir).mkdir(parents=True, exist_ok=True)
        (channel / subdir / "repodata.json").write_text(json.dumps(index))


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def over_http(served, address="127.0.0.1", network=None):
    with network or contextlib.nullcontext():
        server = http.server.ThreadingHTTPServer((address, 0), partial(_Files, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        try:
            yield f"http://{address}:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def serving(lab):
    """Gives the variables that lead a launching machine in the lab to both."""
    links = str(folder("brought-wheels"))
    with over_http(folder("channel"), _BRIDGE, lab.inside()) as url:
        yield {downloads.CHANNEL_VARIABLE: url, "PIP_FIND_LINKS": links}

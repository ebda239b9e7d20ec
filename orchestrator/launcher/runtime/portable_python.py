"""Copies the Python that runs it into a folder, with its loader and shared libraries, to run on any Linux.

It is sent to a head whose only usable Python is in the container. The coordinator then runs on the host,
and so outlives the container, which it may have to replace.
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

# What manylinux wheels may link to, and what glibc loads to look up names.
_ALSO = """stdc++.so.6 gcc_s.so.1 m.so.6 dl.so.2 rt.so.1 pthread.so.0 util.so.1 resolv.so.2 z.so.1
nss_files.so.2 nss_dns.so.2"""
_UNNEEDED = ("*-packages", "test", "idlelib", "config-*", "*.opt-?.pyc", "sitecustomize.py")
_PROGRAM = """#!/bin/sh
here=${{0%/*}}
exec "$here/../linked/{loader}" --library-path "$here/../linked" "$here/python.real" "$@"
"""
_CUSTOMIZE = """import os, sys
sys.executable = os.path.join(sys.prefix, "bin", "python")
sys.path.append(os.path.join(sys.prefix, "libraries"))
"""


def copy_python(folder: Path) -> None:
    library = folder / sys.platlibdir / f"python{sys.version_info[0]}.{sys.version_info[1]}"
    unneeded = shutil.ignore_patterns(*_UNNEEDED)
    shutil.copytree(sysconfig.get_path("stdlib"), library, ignore=unneeded, ignore_dangling_symlinks=True)
    (library / "sitecustomize.py").write_text(_CUSTOMIZE)
    for name in ("bin", "linked", "libraries"):
        (folder / name).mkdir()
    program = os.path.realpath(sys.executable)
    shutil.copy(program, folder / "bin" / "python.real")
    needed = _linked_by([program, *map(str, Path(sysconfig.get_path("stdlib"), "lib-dynload").glob("*.so"))])
    for name, path in (_loaded([f"lib{name}" for name in _ALSO.split()]) | needed).items():
        shutil.copy(path, folder / "linked" / name)
    loader = next(name for name in needed if name.startswith("ld"))
    (folder / "bin" / "python").write_text(_PROGRAM.format(loader=loader))
    (folder / "bin" / "python").chmod(0o755)


def _linked_by(files: list[str]) -> dict[str, str]:
    listed = subprocess.run(["ldd", *files], capture_output=True, text=True).stdout
    paths = re.findall(r"^\s+(?:\S+ => )?(/.*) \(0x", listed, re.M)
    return {os.path.basename(path): path for path in paths}


def _loaded(names: list[str]) -> dict[str, str]:
    """The loader is asked where they are."""
    found = {}
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        stem = re.escape(name.partition(".so")[0])
        if match := re.search(rf"(/\S*/{stem}[-.][^/\s]*)$", Path("/proc/self/maps").read_text(), re.M):
            found[name] = match[1]
    return found


if __name__ == "__main__":
    copy_python(Path(sys.argv[1]))

"""The files of this rayfleet, and of the libraries that its coordinator needs."""

from __future__ import annotations

import hashlib
import importlib
import platform
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.launcher.runtime.platforms import OLDEST_GLIBC, Platform, numbers

if TYPE_CHECKING:  # It brings pydantic, and each `up` waits for a build id from the head.
    from orchestrator.providers.contract import Plugin

_CORE = (
    "click grpcio packaging paramiko prometheus-client protobuf psutil pydantic pyfastcdc python-dotenv "
    "pyyaml rich tenacity websockets"
)
_SOURCE_OF_RAYFLEET = "orchestrator/rayfleet/"  # Only a checkout has it, and is the same build all the same.


def own_files(plugin: Plugin | None = None) -> dict[str, Path]:
    """With those of a plug-in from elsewhere: its whole top-level package, or its one module."""
    files: dict[str, Path] = {}
    theirs = [type(plugin).__module__.partition(".")[0]] if plugin else []
    modules = map(importlib.import_module, ("orchestrator", "procs", *theirs))
    roots = [Path(each) for m in modules for each in getattr(m, "__path__", None) or [str(m.__file__)]]
    # By its path, as a script of the user's may have that name.
    places = roots[0].parent / _SOURCE_OF_RAYFLEET, roots[0].with_name("rayfleet")
    for root in (*roots, next(filter(Path.is_dir, places))):
        paths = (root, *sorted(root.rglob("*")))
        found = (path for path in paths if path.is_file() and path.suffix != ".pyc")
        files |= {str(path.relative_to(root.parent)): path for path in found}
    return {name: path for name, path in files.items() if not name.startswith(_SOURCE_OF_RAYFLEET)}


@cache
def build_id(plugin: Plugin | None = None) -> str:
    hashed = hashlib.sha256()
    for name, path in own_files(plugin).items():
        hashed.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return hashed.hexdigest()[:16]


def direct_requirements(own: tuple[str, ...]) -> tuple[str, ...]:
    """`own` are those of one cluster."""
    return (*_CORE.split(), *own)


@cache
def libraries(own: tuple[str, ...] = ()) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    wanted = [Requirement(name) for name in direct_requirements(own)]
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        if name not in found:
            found[name] = metadata.distribution(name)
            extras = ("", *requirement.extras)
            for need in map(Requirement, found[name].requires or ()):
                if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in extras):
                    wanted.append(need)
    return dict(sorted(found.items()))


def has_libraries(requirements: Iterable[str]) -> bool:
    return all(any(metadata.distributions(name=Requirement(each).name)) for each in requirements)


def pins(own: tuple[str, ...] = ()) -> list[str]:
    return [f"{name}=={library.version}" for name, library in libraries(own).items()]


def library_files(own: tuple[str, ...]) -> dict[str, Path]:
    return _files_of(libraries(own).values())


def pip_files() -> dict[str, Path]:
    """pip is pure Python, so ours runs on a head that has none."""
    return _files_of([metadata.distribution("pip")])


def _files_of(distributions: Iterable[metadata.Distribution]) -> dict[str, Path]:
    return {
        str(file): path
        for library in distributions
        for file in library.files or ()
        if ".." not in file.parts and file.suffix != ".pyc" and (path := Path(str(file.locate()))).is_file()
    }


def runs_our_libraries(head: Platform) -> bool:
    libc, version = platform.libc_ver()
    ours = f"{sys.implementation.cache_tag}{sys.abiflags}", sys.platform, platform.machine()
    is_alike = libc == "glibc" and (head.python, head.system, head.cpu) == ours
    return is_alike and numbers(head.glibc) >= min(numbers(version), _newest_libc_needed())


def _newest_libc_needed() -> tuple[int, ...]:
    """By the wheels' manylinux tags. A library that was compiled here needs this machine's."""
    needed: tuple[int, ...] = OLDEST_GLIBC
    for library in libraries().values():
        lines = (library.read_text("WHEEL") or "").splitlines()
        tags = [line.rpartition("-")[2] for line in lines if "Tag:" in line]
        floors = [tuple(map(int, tag.split("_")[1:3])) for tag in tags if tag.startswith("manylinux_")]
        if floors:
            needed = max(needed, min(floors))
        elif not any(tag == "any" or tag.startswith("manylinux") for tag in tags):
            return (99,)
    return needed

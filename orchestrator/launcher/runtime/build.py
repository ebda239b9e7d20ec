"""The files of this rayfleet, and of the libraries that its coordinator needs."""

import hashlib
import platform
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import orchestrator
import procs

_CORE = (
    "click",
    "grpcio",
    "packaging",
    "paramiko",
    "prometheus-client",
    "protobuf",
    "psutil",
    "pydantic",
    "pyyaml",
    "rich",
)
_FOR_PROVIDER = {"aws": ("boto3",), "gcp": ("google-api-python-client", "google-auth-httplib2")}

# Prints what decides whether compiled libraries of one Python work in another.
PLATFORM_PROBE = (
    "import platform, sys; "
    "print(sys.implementation.cache_tag + sys.abiflags, "
    "sys.platform, platform.machine(), *platform.libc_ver())"
)


def own_files() -> dict[str, Path]:
    roots = [Path(str(package.__file__)).parent for package in (orchestrator, procs)]
    found = ((root, path) for root in roots for path in sorted(root.rglob("*")))
    return {
        str(path.relative_to(root.parent)): path
        for root, path in found
        if path.suffix in (".py", ".sh", ".yaml")
    }


@cache
def build_id() -> str:
    hashed = hashlib.sha256()
    for name, path in own_files().items():
        hashed.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return hashed.hexdigest()[:16]


def direct_requirements(provider_type: str) -> tuple[str, ...]:
    return _CORE + _FOR_PROVIDER.get(provider_type, ())


@cache
def libraries(provider_type: str) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    wanted = [Requirement(name) for name in direct_requirements(provider_type)]
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        if name not in found:
            found[name] = metadata.distribution(name)
            needs = map(Requirement, found[name].requires or ())
            extras = ("", *requirement.extras)
            wanted += [
                n for n in needs if not n.marker or any(n.marker.evaluate({"extra": e}) for e in extras)
            ]
    return dict(sorted(found.items()))


def pins(provider_type: str) -> list[str]:
    return [f"{name}=={library.version}" for name, library in libraries(provider_type).items()]


def library_files(provider_type: str) -> dict[str, Path]:
    return {
        str(file): path
        for library in libraries(provider_type).values()
        for file in library.files or ()
        if ".." not in file.parts and file.suffix != ".pyc" and (path := Path(str(file.locate()))).is_file()
    }


def runs_our_libraries(probed: str) -> bool:
    """`probed` is what PLATFORM_PROBE printed on the head."""
    *theirs, their_libc = probed.split() or [""]
    libc, version = platform.libc_ver()
    ours = [f"{sys.implementation.cache_tag}{sys.abiflags}", sys.platform, platform.machine(), libc]
    return theirs == ours and _numbers(their_libc) >= min(_numbers(version), _newest_libc_needed())


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def _newest_libc_needed() -> tuple[int, ...]:
    """By the wheels' manylinux tags. A library that was compiled here needs this machine's."""
    needed: tuple[int, ...] = (2, 17)
    for library in libraries("local").values():
        tags = [
            line.rpartition("-")[2]
            for line in (library.read_text("WHEEL") or "").splitlines()
            if "Tag:" in line
        ]
        floors = [tuple(map(int, tag.split("_")[1:3])) for tag in tags if tag.startswith("manylinux_")]
        if floors:
            needed = max(needed, min(floors))
        elif not any(tag == "any" or tag.startswith("manylinux") for tag in tags):
            return (99,)
    return needed

"""The shell functions that a call needs. Bash must read and parse them each time, so size is time."""

import re
from functools import cache
from importlib import resources

FILES = ("node.sh", "host.sh", "tools.sh", "steps.sh", "files.sh", "folders.sh", "container.sh", "keys.sh")
_DEFINITION = re.compile(r"^(?=[a-z_]+\(\) \{|[A-Z_]+\+?=)", re.M)
_NAME = re.compile(r"(?<![\w$])[a-z_]+|[A-Z_]+")


def _source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def _compact(text: str) -> str:
    lines = (line.lstrip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#")) + "\n"


@cache
def shell_text(name: str) -> str:
    return _compact(_source(name))


@cache
def definitions() -> dict[str, str]:
    """Every function and constant, in the order of the files."""
    found: dict[str, str] = {}
    for text in (text for file in FILES for text in _DEFINITION.split(_source(file))[1:]):
        name = _NAME.findall(text)[0]
        found[name] = found.get(name, "") + _compact(text)
    return found


def needed_by(script: str) -> str:
    """All that it names, and all that those name. So a function's name is never put together from parts."""
    return _with_dependencies(_named_in(script))


def with_functions(script: str) -> str:
    """Bash reads a pipe byte by byte unless it knows a size. Ours is ASCII, so any locale counts alike."""
    functions = needed_by(script) or "\n"
    return f"{len(functions)}\n{functions}{script}"


def _named_in(text: str) -> frozenset[str]:
    return frozenset(definitions().keys() & _NAME.findall(text))


@cache
def _with_dependencies(names: frozenset[str]) -> str:
    while more := _named_in("".join(definitions()[name] for name in names)) - names:
        names |= more
    return "".join(text for name, text in definitions().items() if name in names)

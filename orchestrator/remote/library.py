"""The shell functions that a call needs. Bash must read and parse them, so size is time."""

import re
from functools import cache
from importlib import resources

_NAMES = "node", "host", "tools", "steps", "files", "folders", "new_folders", "container", "keys", "bake"
FILES = tuple(f"{name}.sh" for name in _NAMES)
# Sets `script`. Bash reads a pipe byte by byte unless it knows a size, and counts only ASCII alike in any
# locale. The token, $1, keeps data that a call has left unread from being run.
READ = (
    'read -r length && [[ $length == "$1"* ]] && read -rN "${length#"$1"}" script && '
    'printf -v script %b "$script"'
)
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
    return _text_of(_needs_of(script))


class Loaded:
    """The definitions that one shell on a node has been sent."""

    def __init__(self) -> None:
        self._names: frozenset[str] = frozenset()

    def message(self, script: str, token: str = "") -> bytes:
        """The script after what it lacks, as READ takes it."""
        lacking = _needs_of(script) - self._names
        self._names |= lacking
        text = (_text_of(lacking) + script).encode(errors="surrogateescape").replace(b"\\", b"\\\\")
        escaped = text.decode("ascii", "backslashreplace")
        return f"{token}{len(escaped)}\n{escaped}".encode()


def _needs_of(script: str) -> frozenset[str]:
    return frozenset().union(*map(_with_dependencies, _named_in(script)))


def _named_in(text: str) -> set[str]:
    return definitions().keys() & _NAME.findall(text)


@cache
def _with_dependencies(name: str) -> set[str]:
    names = {name}
    while more := _named_in("".join(definitions()[each] for each in names)) - names:
        names |= more
    return names


def _text_of(names: frozenset[str]) -> str:
    return "".join(text for name, text in definitions().items() if name in names)

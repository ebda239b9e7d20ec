"""Gets a Python that can run the coordinator onto the head, apart from the user's own."""

import secrets
import shlex
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.launcher.runtime import build
from orchestrator.model.text import digest
from orchestrator.providers.registry import plugin_of
from orchestrator.remote.calls import CallFailed, NoContainer
from orchestrator.remote.session import Session

_INSTALL_SECONDS = 900.0
_PIP_OPTIONS = ("--quiet", "--retries=1", "--no-compile", "--only-binary=:all:", "--no-user")

_INSTALLED = """
folder=$HOME/.rayfleet/runtime/$1-$(uname -m); reply folder "$folder"
[[ -e $folder/complete ]] && "$folder/bin/python" -I -c 'import orchestrator' 2>/dev/null && reply complete
return 0
"""
_SAME_BUILD = "command -v rayfleet >/dev/null && rayfleet internal build"
# The system's Python comes first: the user's setup may well change the one on their PATH.
_PYTHONS = r"""
ray=$(type -P ray) && read -r first <"$ray"
for python in /usr/bin/python3 $(type -aP python3 python python3.{15,14,13,12,11,10}) "${first#\#!}" \
    $(uv python find '>=3.10' 2>/dev/null); do
    "$python" -c 'import sys, venv; sys.exit(sys.version_info < (3, 10))' 2>/dev/null || continue
    "$python" -c 'import pip' 2>/dev/null && pip=pip || pip=
    printf '\n@rf\tpython\t%s\t%s\t%s\n' "$python" "$pip" "$("$python" -c "$PROBE")"
done
"""
_FETCH_PYTHON = "command -v uv >/dev/null && uv python install 3.12"
_NEW_ENVIRONMENT = """
make_dirs "$2" && "$1" -m venv --without-pip "$2" &&
    reply site "$(echo "$2"/lib/python*/site-packages)"
"""
_PORTABLE_PYTHON = Path(__file__).with_name("portable_python.py")
_MOVE_OUT = """
find_container "$1" "$2"; make_dirs "$4" &&
    "$engine" exec "$container" tar -cf - -C "$3" . | tar -xf - -C "$4" &&
    "$engine" exec "$container" rm -rf "$3"
"""
_FINISH = """
"$1/bin/python" -I -c 'import orchestrator.coordinator.server, orchestrator.jobs.handler
import orchestrator.remote.ssh' && : >"$1/complete" || return
"$2/bin/python" -I -c 'import orchestrator' 2>/dev/null || rm -rf "$2"
mv -T "$1" "$2" 2>/dev/null || rm -rf "$1"
find "${2%/*}" -maxdepth 1 -name '*.????????' -mmin +60 -exec rm -rf {} +
"""


class NoPython(LaunchError):
    pass


@dataclass(frozen=True)
class _Python:
    path: str
    has_pip: bool
    runs_our_libraries: bool


@dataclass(frozen=True)
class Program:
    """The head's `rayfleet`."""

    python: tuple[str, ...]
    remark: str = ""

    @property
    def command(self) -> tuple[str, ...]:
        """It needs no file, and so serves while an older build still runs."""
        return (
            *self.python,
            "-c",
            "import sys; sys.path[:] = filter(None, sys.path); import orchestrator.__main__ as m; m.main()",
        )

    @property
    def text(self) -> bytes:
        """A shell script and a Python script at once, as a #! line cannot be quoted."""
        return f"""#!/bin/sh
''':'
exec {shlex.join(self.python)} "$0" "$@"
'''
from orchestrator.__main__ import main

if __name__ == "__main__":
    main()
{self.remark}""".encode()


def install_runtime(head: Head, say: Callable[[str], None]) -> Program:
    plugin = plugin_of(head.spec)
    remark = f"# build {build.build_id(plugin)}\n"
    if head.session.shell().is_local:
        return Program((sys.executable,), remark)
    replies = head.script(_INSTALLED, digest(build.build_id(plugin), build.pins(plugin)))
    folder = replies[0][1]
    if ["complete"] not in replies:
        for _, build_id, python in _in_login_shell(head.session, _SAME_BUILD):
            if build_id == build.build_id(plugin):
                return Program((python,), remark)
        _install(head, folder, say)
    return Program((f"{folder}/bin/python", "-I"))


def _install(head: Head, folder: str, say: Callable[[str], None]) -> None:
    plugin = plugin_of(head.spec)
    pinned, unpinned = build.pins(plugin), list(build.direct_requirements(plugin))
    errors = []
    for session in dict.fromkeys((head.session, head.session.inside)):
        pythons = _find_pythons(session)
        with_pip = next((python for python in pythons if python.has_pip), None)
        matching = next((python for python in pythons if python.runs_our_libraries), None)
        ways = (
            (with_pip, pinned, "from its package index"),
            (matching, None, "from this machine's files"),
            (with_pip, unpinned, "with the newest libraries that its Python takes"),
        )
        for python, requirements, how in ways:
            how += ", on a copy of the container's Python" * bool(session.container)
            if python:
                say(f"installing rayfleet on the head, {how}")
                try:
                    _install_with(head, session, folder, python, requirements)
                    return
                except CallFailed as error:
                    last_lines = "".join(f"\n  | {line}" for line in str(error).splitlines()[-4:])
                    errors.append(f"\n  {how}:{last_lines}")
    if errors:
        raise NoPython("rayfleet cannot be installed on the head" + "".join(errors))
    fix = "install one, in `head_setup_commands` if you like"
    raise NoPython(f"the head has no Python 3.10 or later with pip; {fix}")


def _find_pythons(session: Session) -> list[_Python]:
    probe = f"PROBE={shlex.quote(build.PLATFORM_PROBE)}\n{_PYTHONS}"
    fetch_and_probe = f"{_FETCH_PYTHON} && {{ {probe} }}"
    try:
        found = _in_login_shell(session, probe) or _in_login_shell(session, fetch_and_probe)
    except NoContainer:
        return []
    return [_Python(path, bool(pip), build.runs_our_libraries(probed)) for _, path, pip, probed in found]


def _install_with(
    head: Head, session: Session, folder: str, python: _Python, requirements: list[str] | None
) -> None:
    token = secrets.token_hex(4)  # Two launches may install at once.
    partial = made_in = f"{folder}.{token}"
    if session.container:
        made_in = f"/var/tmp/rayfleet-runtime.{token}"
        _in_login_shell(session, shlex.join([python.path, "-c", _PORTABLE_PYTHON.read_text(), made_in]), True)
        site = f"{made_in}/libraries"
    else:
        ((_, site),) = head.script(_NEW_ENVIRONMENT, python.path, partial)
    files = build.own_files(plugin_of(head.spec))
    if requirements:
        pip = [python.path, "-m", "pip", "install", *_PIP_OPTIONS, f"--target={site}", *requirements]
        _in_login_shell(session, shlex.join(pip), True)
    else:
        files |= build.library_files(plugin_of(head.spec))
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1, dereference=True) as packed:
            for name, path in files.items():
                packed.add(path, name)
        session.call("unpack", site, data=archive)
    if container := session.container:
        head.script(_MOVE_OUT, container.engine, container.name, made_in, partial, silence=_INSTALL_SECONDS)
    head.script(_FINISH, partial, folder)


def _in_login_shell(session: Session, script: str, must_succeed: bool = False) -> list[list[str]]:
    text = 'in_login_shell "$1"' if must_succeed else 'in_login_shell "$1"; return 0'
    return session.script(text, script, silence=_INSTALL_SECONDS)

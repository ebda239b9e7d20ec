"""Gets an environment that can run the coordinator onto the head, apart from the user's own."""

import secrets
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.launcher.runtime import build, downloads, pythons
from orchestrator.launcher.runtime.pythons import Python, in_login_shell
from orchestrator.launcher.runtime.sending import files_in, own_archive, send, send_own_files
from orchestrator.model.audience import Audience
from orchestrator.model.text import digest
from orchestrator.providers.registry import plugin_of, requirements_of
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session

_FIND = """
folder=$(runtime_dir)/$1-$(uname -m); reply folder "$folder"
if [[ -e $folder/complete ]] && "$folder/bin/python" -I -c 'import orchestrator' 2>/dev/null; then
    reply complete
else
    in_login_shell "command -v rayfleet >/dev/null && rayfleet internal build . $2"
fi
return 0
"""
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
_NO_LIBRARIES_FIX = (
    "The head or this machine must reach a package index, as pip's settings there or here say, "
    "and the head needs about 400 MB of free disk."
)
_NO_PYTHON_FIX = (
    f"To bring one, this machine must reach a package index and conda-forge, or the mirror that "
    f"{downloads.CHANNEL_VARIABLE} names."
)

_Libraries = Callable[[Session, Python, str], None]  # Puts them into the folder that it is given.


class NoPython(LaunchError):
    pass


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
            "import sys; sys.path[:] = filter(None, sys.path); import rayfleet.__main__ as m; m.main()",
        )

    @property
    def text(self) -> bytes:
        """A shell script and a Python script at once, as a #! line cannot be quoted."""
        return f"""#!/bin/sh
''':'
exec {shlex.join(self.python)} "$0" "$@"
'''
from rayfleet.__main__ import main

if __name__ == "__main__":
    main()
{self.remark}""".encode()


def prepare_runtime(spec: ClusterSpec) -> None:
    """Fills the caches that `install_runtime` reads."""
    _runtime_name(spec)
    own_archive(plugin_of(spec))


def _runtime_name(spec: ClusterSpec) -> str:
    return digest(build.build_id(plugin_of(spec)), build.pins(requirements_of(spec)))


def install_runtime(head: Head, audience: Audience) -> Program:
    plugin = plugin_of(head.spec)
    remark = f"# build {build.build_id(plugin)}\n"
    if head.session.shell().is_local:
        return Program((sys.executable,), remark)
    name, needed = _runtime_name(head.spec), shlex.join(requirements_of(head.spec))
    (_, folder), *found = head.script(_FIND, name, needed, silence=downloads.INSTALL_SECONDS)
    if ["complete"] not in found:
        for _, build_id, python in found:
            if build_id == build.build_id(plugin):
                return Program((python,), remark)
        _Installation(head, folder, audience).run()
    return Program((f"{folder}/bin/python", "-I"))


@dataclass(frozen=True)
class _Installation:
    head: Head
    folder: str
    audience: Audience
    errors: list[str] = field(default_factory=list)

    def run(self) -> None:
        host, has_python = self.head.session, False
        for session in dict.fromkeys((host, host.inside)):
            found = pythons.own_pythons(session) or pythons.from_uv(session)
            has_python |= bool(found)
            if found and self._try(
                session, found, ", on a copy of the container's Python" * (session != host)
            ):
                return
        try:  # Also where the head's own is too new for our libraries to have wheels.
            with self.audience.waiting("bringing a Python"):
                brought = pythons.brought_python(host, self.audience.say)
        except (downloads.DownloadFailed, CallFailed) as error:
            self._note("bringing a Python", error)
        else:
            has_python = True
            if self._try(host, [brought], ", on the Python that was brought"):
                return
        if has_python:
            summary, fix = "rayfleet cannot be installed on the head", _NO_LIBRARIES_FIX
        else:
            summary = "the head has no Python 3.10 or later, and none could be brought"
            can_bring = not downloads.obstacle(pythons.runtime_folder(host)[1])
            fix = f"{_NO_PYTHON_FIX} Or " * can_bring or "To go on, "
            fix += f"{pythons.OWN_PYTHON_FIX}."
        raise NoPython("\n".join([summary, *self.errors, fix]))

    def _try(self, session: Session, found: list[Python], remark: str) -> bool:
        for python, libraries, how in self._ways(found):
            self.audience.say(f"installing rayfleet on the head, {how}{remark}")
            try:
                with self.audience.waiting("installing"):
                    self._install(session, python, libraries)
                return True
            except (downloads.DownloadFailed, CallFailed) as error:
                self._note(how + remark, error)
        return False

    def _ways(self, found: list[Python]) -> Iterator[tuple[Python, _Libraries, str]]:
        """Those that give the head this machine's versions come first."""
        own = requirements_of(self.head.spec)
        pinned, unpinned = build.pins(own), list(build.direct_requirements(own))
        python = next((each for each in found if each.has_pip), found[0])
        yield python, partial(_from_its_index, pinned), "from its package index"
        if alike := next((each for each in found if build.runs_our_libraries(each.platform)), None):
            yield alike, _from_our_files, "from this machine's files"
        yield python, partial(_from_our_index, pinned), "from this machine's package index"
        yield python, partial(_from_its_index, unpinned), "with the newest libraries that its Python takes"
        yield python, partial(_from_our_index, unpinned), "with the newest in this machine's package index"

    def _install(self, session: Session, python: Python, libraries: _Libraries) -> None:
        head, token = self.head, secrets.token_hex(4)  # Two launches may install at once.
        unfinished = made_in = f"{self.folder}.{token}"
        try:
            if session.container:
                made_in = f"/var/tmp/rayfleet-runtime.{token}"
                copy = shlex.join([python.path, "-c", _PORTABLE_PYTHON.read_text(), made_in])
                in_login_shell(session, copy, must_succeed=True)
                site = f"{made_in}/libraries"
            else:
                ((_, site),) = head.script(_NEW_ENVIRONMENT, python.path, unfinished)
            libraries(session, python, site)
            send_own_files(session, plugin_of(head.spec), site)
            if container := session.container:
                words = container.engine, container.name, made_in, unfinished
                head.script(_MOVE_OUT, *words, silence=downloads.INSTALL_SECONDS)
            head.script(_FINISH, unfinished, self.folder)
        except (downloads.DownloadFailed, CallFailed):
            session.script('rm -rf "$1"', made_in)  # The next way may need the room.
            raise

    def _note(self, how: str, error: Exception) -> None:
        last_lines = "".join(f"\n  | {line}" for line in str(error).splitlines()[-4:])
        self.errors.append(f"  {how}:{last_lines}")


def _from_its_index(requirements: list[str], session: Session, python: Python, site: str) -> None:
    pip, lent = ["-m", "pip"], f"{site}-pip"
    if not python.has_pip:
        send(session, build.pip_files(), lent)
        pip = [f"{lent}/pip"]
    command = shlex.join([python.path, *pip, *downloads.PIP_INSTALL, f"--target={site}", *requirements])
    in_login_shell(session, f"{command} && rm -rf {shlex.quote(lent)}", must_succeed=True)


def _from_our_files(session: Session, python: Python, site: str) -> None:
    send(session, build.library_files(requirements_of(session.spec)), site)


def _from_our_index(requirements: list[str], session: Session, python: Python, site: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        downloads.libraries(python.platform, requirements, Path(scratch))
        send(session, files_in(Path(scratch)), site)

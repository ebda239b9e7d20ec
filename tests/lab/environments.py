"""Python environments that show only some of this one's libraries, through links."""

import shutil
import sys
import venv
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_SITE = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def link_environment(folder, seen_as, *names):
    """As after `pip install NAMES`. `seen_as` is where the hosts see `folder`."""
    venv.create(folder, symlinks=True)
    if sys.base_prefix == "/usr":
        _part_from_the_system(folder, seen_as)
    for entry in _top_level_entries(names):
        (folder / _SITE / entry).symlink_to(Path(sys.prefix, _SITE, entry))
    for name in names:
        program = Path(sys.prefix, "bin", name).read_text()
        # With a long path or one with spaces, pip writes three lines in the place of the first.
        body = program[program.index("\nimport ") :]
        (folder / "bin" / name).write_text(f"#!{seen_as}/bin/python{body}")
        (folder / "bin" / name).chmod(0o755)


def _part_from_the_system(folder, seen_as):
    """A copy of the interpreter, so that a test can take the system's away from a host."""
    (folder / "base/bin").mkdir(parents=True)
    (folder / "base" / sys.platlibdir).symlink_to(f"/usr/{sys.platlibdir}")
    shutil.copy(sys.executable, folder / "base/bin/python3")
    for link in folder.glob("bin/python*"):
        link.unlink()
        link.symlink_to("../base/bin/python3")
    (folder / "pyvenv.cfg").write_text(f"home = {seen_as}/base/bin\ninclude-system-site-packages = false\n")


@cache
def _top_level_entries(names):
    found, wanted = {}, [Requirement(name) for name in names]
    while wanted:
        requirement = wanted.pop()
        if (key := (canonicalize_name(requirement.name), frozenset(requirement.extras))) not in found:
            (found[key],) = metadata.distributions(name=key[0], path=[f"{sys.prefix}/{_SITE}"])
            extras = [{"extra": extra} for extra in ("", *requirement.extras)]
            needs = map(Requirement, found[key].requires or ())
            wanted += [need for need in needs if not need.marker or any(map(need.marker.evaluate, extras))]
    lines = (line for each in found.values() for line in each.read_text("RECORD").splitlines())
    return {line.partition(",")[0].partition("/")[0] for line in lines} - {".."}

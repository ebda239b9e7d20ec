"""Python environments that show only some of this one's libraries, through links."""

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
    for entry in _top_level_entries(names):
        (folder / _SITE / entry).symlink_to(Path(sys.prefix, _SITE, entry))
    for name in names:
        program = Path(sys.prefix, "bin", name).read_text()
        # With a long path or one with spaces, pip writes three lines in the place of the first.
        body = program[program.index("\nimport ") :]
        (folder / "bin" / name).write_text(f"#!{seen_as}/bin/python{body}")
        (folder / "bin" / name).chmod(0o755)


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

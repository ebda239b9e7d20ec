"""Which entries of a folder count: by rsync's rules, and for a workdir by git's too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.content.filters import Rule, exclude_option, filter_file, gitignore

GITIGNORE = ".gitignore"


class RuleFile(NamedTuple):
    folder: str  # From the root of the transfer, with a slash at its end.
    text: str
    is_gits: bool = False
    above: str = ""  # For a .gitignore above that root: the way down to it.


@dataclass(frozen=True)
class Selection:
    """An excluded directory is never entered."""

    excludes: Sequence[str] = ()
    filter_files: Sequence[str] = ()
    follows_git: bool = False

    def rules_above(self, root: Path) -> tuple[RuleFile, ...]:
        """Those of the repository that `root` lies in, unless they leave out `root` itself."""
        top = next((each for each in (root, *root.parents) if (each / ".git").exists()), None)
        if not self.follows_git or top is None:
            return ()
        folders = [each for each in reversed(root.parents) if each.is_relative_to(top)]
        files = [(top, top / ".git/info/exclude"), *((each, each / GITIGNORE) for each in folders)]
        found = [(folder, read_rules(path)) for folder, path in files if path.is_file()]
        for inner in (each for each in (root, *folders) if each != top):
            outer = (pair for pair in found if pair[0] in inner.parents)
            rules = [RuleFile("", text, True, _way(folder, inner.parent)) for folder, text in outer]
            if _git_ignores(inner.name, True, rules):
                return ()
        return tuple(RuleFile("", text, True, _way(folder, root)) for folder, text in found)

    def rules_in(
        self, folder: str, children: Mapping[str, bool], read: Callable[[str], str]
    ) -> tuple[RuleFile, ...]:
        """`children` tells whether each is a directory."""
        names = dict.fromkeys(self.filter_files, False) | ({GITIGNORE: True} if self.follows_git else {})
        present = ((name, is_gits) for name, is_gits in names.items() if children.get(name) is False)
        return tuple(RuleFile(folder, read(folder + name), is_gits) for name, is_gits in present)

    def takes(self, name: str, is_directory: bool, files: tuple[RuleFile, ...]) -> bool:
        if self.follows_git and (f"/{name}".endswith("/.git") or _git_ignores(name, is_directory, files)):
            return False
        rules = _rsync_rules(tuple(self.excludes), files)
        return next((rule.includes for rule in rules if rule.matches(name, is_directory)), True)

    def walk(
        self,
        children: Callable[[str], Mapping[str, bool]],
        read: Callable[[str], str],
        folder: str = "",
        inherited: tuple[RuleFile, ...] = (),
    ) -> Iterator[str]:
        """Both functions take a name from the root of the transfer."""
        found = children(folder)
        files = inherited + self.rules_in(folder, found, read)
        for child, is_directory in sorted(found.items()):
            if self.takes(folder + child, is_directory, files):
                yield folder + child
                if is_directory:
                    yield from self.walk(children, read, f"{folder}{child}/", files)


EVERYTHING = Selection()


def read_rules(path: Path | str) -> str:
    try:
        return Path(path).read_text("utf-8-sig", "surrogateescape")
    except FileNotFoundError:  # A link that leads nowhere.
        return ""


def _way(outer: Path, inner: Path) -> str:
    return "".join(f"{part}/" for part in inner.relative_to(outer).parts)


@lru_cache(maxsize=64)
def _rsync_rules(excludes: tuple[str, ...], files: tuple[RuleFile, ...]) -> list[Rule]:
    rules = [exclude_option(text) for text in excludes if text]
    return rules + [
        rule for file in files if not file.is_gits for rule in filter_file(file.text, file.folder)
    ]


def _git_ignores(name: str, is_directory: bool, files: Sequence[RuleFile]) -> bool:
    """The last line that matches decides, and the nearest file."""
    for file in (each for each in reversed(files) if each.is_gits):
        path = file.above + name.removeprefix(file.folder)
        for rule in _git_rules(file.text):
            if rule.matches(path, is_directory):
                return not rule.includes
    return False


@lru_cache(maxsize=64)
def _git_rules(text: str) -> list[Rule]:
    return gitignore(text)[::-1]

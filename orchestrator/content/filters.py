"""Exclude patterns: rsync's, which `rsync_exclude` and `rsync_filter` are written in, and git's."""

import re
from dataclasses import dataclass

_CLASSES = {"alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "digit": "0-9", "lower": "a-z", "upper": "A-Z"}
_TOKEN = re.compile(r"\*\*+|\*|\?|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|\\.|.", re.S)


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]
    directories_only: bool
    includes: bool = False

    def matches(self, path: str, is_directory: bool) -> bool:
        return (is_directory or not self.directories_only) and bool(self.pattern.fullmatch(path))


def exclude_option(text: str) -> Rule:
    """As given to --exclude, where a leading "+ " or "- " picks the kind of rule."""
    return rule(text[2:], includes=text[0] == "+") if text[:2] in ("+ ", "- ") else rule(text)


def filter_file(content: str, folder: str) -> list[Rule]:
    """Every line is an exclude, so git's "!" does not negate."""
    return [rule(line, folder) for line in content.splitlines() if line and line[0] not in "#;"]


def rule(text: str, folder: str = "", includes: bool = False) -> Rule:
    """Paths are relative to the root of the transfer. An anchored pattern starts at `folder`."""
    directories_only = text.endswith("/")
    text = text.removesuffix("/")
    start = re.escape(folder) if text.startswith("/") else "(?:.*/)?"
    text, end = (text[:-4], "(?:/.*)?") if text.endswith("/***") else (text, "")
    text = text.removeprefix("**/").removeprefix("/")
    has_wildcards = any(character in text for character in "*?[")
    body = "".join(map(_translate, _TOKEN.findall(text))) if has_wildcards else re.escape(text)
    return Rule(_compiled(start + body + end), directories_only, includes)


def gitignore(content: str) -> list[Rule]:
    """Paths are relative to its folder. What lies below an ignored directory is never asked about."""
    rules = []
    for line in (re.sub(r"(?<!\\) +$", "", each.removesuffix("\r")) for each in content.split("\n")):
        text = line.removeprefix("!").removesuffix("/")
        if text and not line.startswith("#") and _TOKEN.findall(text)[-1] != "\\":
            *folders, last = text.removeprefix("/").split("/") if "/" in text else ("**", text)
            body = "".join("(?:.*/)?" if part == "**" else f"{_git_part(part)}/" for part in folders)
            body += ".+" if last == "**" else _git_part(last)
            rules.append(Rule(_compiled(body), line.endswith("/"), line.startswith("!")))
    return rules


def _git_part(text: str) -> str:
    return "".join(_translate("*" if token.startswith("*") else token) for token in _TOKEN.findall(text))


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.S)
    except re.error:
        return re.compile("(?!)")  # A range such as [z-a], which matches nothing in rsync or git either.


def _translate(token: str) -> str:
    if token.startswith("**"):
        return ".*"
    if token in ("*", "?"):
        return "[^/]*" if token == "*" else "[^/]"
    if token.startswith("[") and len(token) > 2:
        negated = token[1] in "!^"
        inside = re.sub(r"\[:(\w+):\]", lambda match: _CLASSES.get(match[1], ""), token[1 + negated : -1])
        escaped = re.sub(r"[][&~|^]", r"\\\g<0>", inside)
        return f"(?!/)[{'^' * negated}{escaped}]"
    return re.escape(token[-1])

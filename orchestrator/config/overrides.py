"""`--set KEY=VALUE`: puts a value in the place of the file's."""

import re
from collections.abc import Iterable
from typing import Any

from orchestrator.config.diagnostics import ConfigError, Diagnostic, KeyPath, Severity
from orchestrator.config.document import MAX_DEPTH, Document, parse_value

SOURCE = "--set"


def apply_overrides(document: Document, settings: Iterable[str]) -> list[KeyPath]:
    """Gives the paths that were set."""
    paths = []
    for setting in settings:
        key, is_split, text = setting.partition("=")
        if not (is_split and key.strip(".")):
            raise _refusal((), "expected KEY=VALUE", "write it as in `--set provider.region=us-east-1`")
        holder, path = _holder_of(document.values, key)
        for known in (document.lines, document.spellings):
            for below in [each for each in known if each[: len(path)] == path]:
                del known[below]
        try:
            holder[path[-1]] = parse_value(text, path, document)
        except ConfigError as error:
            raise _refusal(path, error.diagnostics[0].cause, "put the value in quotes of its own") from None
        paths.append(path)
    return paths


def _holder_of(holder: Any, key: str) -> tuple[Any, KeyPath]:
    """A name may have dots in it, so the longest that the file has is taken. Sections are made as needed."""
    path: KeyPath = ()
    rest = key
    while True:
        part: str | int
        if isinstance(holder, list):
            index = re.match(r"\[(\d{1,9})\]|(\d{1,9})(?=$|[.[])", rest)
            if index is None or (part := int(index[1] or index[2])) > len(holder):
                raise _refusal(
                    path, f"this is a list of {len(holder)}", "give an index, from [0], or a whole list"
                )
            holder += [None] * (part == len(holder))
            rest = rest[index.end() :]
        else:
            quoted = re.match(r'"([^"]+)"', rest)
            known = [name for name in holder if re.match(rf"{re.escape(name)}($|[.[])", rest)]
            part = quoted[1] if quoted else max(known, key=len, default=re.split(r"[.[]", rest)[0])
            if not part:
                raise _refusal(path, f"{key!r} names no key here", "join the names with single dots")
            holder.setdefault(part, None)
            rest = rest[quoted.end() if quoted else len(str(part)) :]
        path, rest = (*path, part), rest.removeprefix(".")
        if len(path) > MAX_DEPTH // 2:
            raise _refusal(path[:1], f"the key has more than {MAX_DEPTH // 2} levels", "shorten it")
        if not rest:
            return holder, path
        if holder[part] is None:
            holder[part] = [] if rest.startswith("[") else {}
        if not isinstance(holder := holder[part], dict | list):
            raise _refusal(path, "this is a single value, with no keys below it", "set it whole")


def _refusal(path: KeyPath, cause: str, fix: str) -> ConfigError:
    return ConfigError([Diagnostic(Severity.ERROR, path, cause, fix, SOURCE)])

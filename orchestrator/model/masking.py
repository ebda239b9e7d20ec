"""Keeps secrets out of text. A process names those that it knows once, and all that it shows is masked."""

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus

if TYPE_CHECKING:  # It brings pydantic, which --help does without.
    from orchestrator.config.spec import ClusterSpec

MASK = "***"
SHORTEST = 4  # Masking less would garble every line, and the gaps would give it away.
_SHORTEST_PART = 8
_BRANCHED = 3  # Fewer than SHORTEST.

# In a command line, anything that might be one.
_ARGUMENT = re.compile(r"((?:pass|token|secret|key)[\w-]{0,40}[= ]|bearer |basic )\S+", re.I)
_LOGIN_IN_URL = re.compile(r"(://)(?:([^:/@\s]{0,200}:)\S{1,500}|[^:/@\s]{1,500})@")
# In any text, what surely is one. A path or a variable only leads to it.
_SURE = re.compile(
    r"""(?x)
    (?: (?: KEY | TOKEN | SECRET | PASSWORD | PASSWD | (?i: api[_-]?key | token | secret | password ) ) =
      | -(?: api-?key | token | secret | password ) [ ] | [Bb]earer [ ] )
    (?: '(?P<a> [^'$/~\n][^'\n]{7,4000} )' | "(?P<b> [^"$`/~\n][^"$`\n]{7,4000} )"
      | (?P<c> [\w+][\w+/=.:@%!,~-]{7,} ) )
    | :// (?: [^:/@\s]{0,200} : (?P<d> [^\s$/][^\s/]{3,500} ) | (?P<e> [\w-]{16,500} ) ) @
    """
)
_IN_TRACE = {9: "\\t", 10: "\\n", 13: "\\r", 39: "\\'", 92: "\\\\"}  # As bash writes `$'...'`.
_SECRET_KEY = re.compile(r"((api|access|secret)[_-]?key|token|secret|password)$", re.I)
_TELLING_NAME = re.compile(r"(key|token|secret|password|passwd)$", re.I)


def _either(texts: list[str], levels: int) -> str:
    """Branching on their first characters, as `re` tries alternatives one by one. The first match wins."""
    if not levels:
        return "|".join(map(re.escape, texts))
    rests: dict[str, list[str]] = {}
    for text in texts:
        rests.setdefault(text[0], []).append(text[1:])
    return "|".join(f"{re.escape(first)}(?:{_either(each, levels - 1)})" for first, each in rests.items())


class _Known:
    def __init__(self, forms: frozenset[str] = frozenset()) -> None:
        self.forms, self.raw = forms, [os.fsencode(each) for each in forms]
        either = _either(sorted(forms, key=len, reverse=True), _BRANCHED) if forms else "(?!)"
        self.in_text, self.in_bytes = re.compile(either), re.compile(os.fsencode(either))


_known, _lock = _Known(), threading.Lock()


def hide(secrets: Iterable[str]) -> None:
    """For as long as this process lives."""
    global _known
    forms = {form for secret in secrets for form in _forms_of(secret) if len(form) >= SHORTEST}
    with _lock:
        if not forms <= _known.forms:
            _known = _Known(_known.forms | forms)


def hide_secrets_of(spec: "ClusterSpec", by_epoch: Mapping[str, Mapping[str, str]]) -> None:
    hide([*written_secrets(spec), *(value for values in by_epoch.values() for value in values.values())])


def _forms_of(secret: str) -> Iterator[str]:
    """As programs print it: a line at a time, or escaped for JSON, Python, a URL or the shell's trace."""
    lines = [line.strip() for line in secret.splitlines()]
    parts = [line for line in lines if len(line) >= _SHORTEST_PART and not line.startswith("-----")]
    for text in {secret.strip(), *parts}:
        raw = os.fsencode(text)
        literals = json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text), repr(raw)[1:]
        yield from (
            text,
            *(each[1:-1] for each in literals),
            quote(raw),
            quote(raw, safe=""),
            quote_plus(raw),
        )
        yield text.replace("'", "'\\''")
        yield "".join(_IN_TRACE.get(n, chr(n) if 32 <= n < 127 else f"\\{n:03o}") for n in raw)
    for name, value in re.findall(r'"(\w+)"\s*:\s*("(?:[^"\\\x00-\x1f]|\\["\\/nrt])*")', secret):
        if _TELLING_NAME.search(name):
            yield from _forms_of(json.loads(value))


def masked(text: str) -> str:
    return _known.in_text.sub(MASK, text) if _known.forms else text


def masked_bytes(data: bytes) -> bytes:
    return _known.in_bytes.sub(MASK.encode(), data) if _known.forms else data


def without_cut_secret(data: bytes) -> bytes:
    """For the end of something, which may begin in the middle of one."""
    size = _overlap(data[::-1], [each[::-1] for each in _known.raw])
    return MASK.encode() + data[size:] if size >= SHORTEST else data


def masked_command(command: str) -> str:
    """It may have been cut, and may hold secrets that we were never told of."""
    data = masked(command).encode(errors="replace")
    if (size := _overlap(data, _known.raw)) >= _SHORTEST_PART:
        data = data[:-size] + MASK.encode()
    text = _LOGIN_IN_URL.sub(rf"\1\2{MASK}@", data.decode(errors="replace"))
    return _ARGUMENT.sub(rf"\1{MASK}", text)


def without_assignments(text: str) -> str:
    """Blanks the likes of `API_KEY=...`."""

    def blanked(found: re.Match[str]) -> str:
        start, end = (at - found.start() for at in found.span(found.lastgroup or 0))
        return found[0][:start] + MASK + found[0][end:]

    return _SURE.sub(blanked, text)


def written_secrets(spec: "ClusterSpec") -> list[str]:
    """Those that stand in the file's commands, in `env`, or in a provider's own keys."""
    settings, texts = spec.settings, list[str]()
    for commands in (spec.head_commands, *(each.commands for each in spec.node_types.values())):
        texts += (*commands.initialization, *commands.setup, *commands.start)
        texts += commands.container.run_options if commands.container else ()
    texts += (*settings.ready_commands, *settings.release_commands)
    texts += (f"{name}='{value}'" for name, value in settings.env.items())
    in_texts = (found[found.lastgroup or 0] for text in set(texts) for found in _SURE.finditer(text))
    return [*in_texts, *named_secrets(spec.provider.model_extra or {})]


def named_secrets(section: Mapping[str, object]) -> Iterator[str]:
    """In a section whose keys are not ours, by the names of those keys."""
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from named_secrets(value)
        elif isinstance(value, str) and _SECRET_KEY.search(key) and not value.startswith(("/", "~")):
            yield from [value] * (len(value) >= _SHORTEST_PART)


class MaskedStream:
    """For output that comes in pieces, which may part a secret."""

    def __init__(self) -> None:
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        known, data = _known, self._held + data
        end = len(data) - _overlap(data, known.raw)
        if end < len(data):
            end = next((m.start() for m in known.in_bytes.finditer(data) if m.start() < end < m.end()), end)
        self._held = data[end:]
        return masked_bytes(data[:end])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return masked_bytes(held)


def _overlap(data: bytes, forms: list[bytes]) -> int:
    """The longest end of `data` that one of them begins with, and goes on from."""
    longest = 0
    for form in forms:
        at = data.find(form[:1], max(len(data) - len(form) + 1, 0))
        while at >= 0 and not form.startswith(data[at:]):
            at = data.find(form[:1], at + 1)
        longest = max(longest, len(data) - at if at >= 0 else 0)
    return longest

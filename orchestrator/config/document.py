"""Bytes to plain YAML values, remembering the line and the spelling of each."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import yaml

from orchestrator.config.diagnostics import ConfigError, Diagnostic, Findings, KeyPath, Severity

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 100_000

_QUICK_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MERGE = "tag:yaml.org,2002:merge"
_TYPED_SCALARS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}


@dataclass
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    spellings: dict[KeyPath, str] = field(default_factory=dict)  # Of scalars that YAML did not read as text.
    findings: Findings = field(default_factory=Findings)

    def line_of(self, path: KeyPath) -> int | None:
        """The key's line; for a key that is not there, that of the nearest section."""
        known = (self.lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.lines)
        return next(known, 1) if path else None


def parse(content: bytes) -> Document:
    text = _decode(content)
    try:
        _check_size(text)
        roots = [root for root in yaml.compose_all(text, yaml.SafeLoader) if not _is_blank(root)]
    except yaml.MarkedYAMLError as error:
        _refuse_syntax(error, text)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        _refuse(line, "this is not a text file, or it holds a control character", "save it as UTF-8 text")
    if not roots:
        _refuse(1, "the file is empty", "a cluster file needs at least `cluster_name` and `provider`")
    builder = _Builder()
    values = builder.build(roots[0], ())
    _refuse_other_kinds(values, roots)
    if any(finding.severity is Severity.ERROR for finding in builder.document.findings):
        raise ConfigError(builder.document.findings)
    builder.document.values = values
    return builder.document


def parse_value(text: str, path: KeyPath, document: Document) -> Any:
    """For `path` of the document. It is YAML if it begins with a bracket or a quote, and else one scalar."""
    if text.lstrip().startswith(("[", "{", '"', "'")):
        try:
            _check_size(text)
            (node,) = yaml.compose_all(text, yaml.SafeLoader)
        except (yaml.YAMLError, ValueError) as error:
            _refuse(None, f"not valid YAML: {getattr(error, 'problem', 'it is not one value of text')}")
    else:
        tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (bool(text), False))  # type: ignore[no-untyped-call]
        node = yaml.ScalarNode(tag, text)
    builder = _Builder()
    value = builder.build(node, path)
    if any(finding.severity is Severity.ERROR for finding in builder.document.findings):
        raise ConfigError(builder.document.findings)
    document.spellings |= builder.document.spellings
    return value


def _refuse(line: int | None, cause: str, fix: str = "") -> NoReturn:
    raise ConfigError([Diagnostic(Severity.ERROR, (), cause, fix, line=line)])


def _decode(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        _refuse(None, f"the file is larger than {MAX_BYTES:,} bytes", "check that this is the cluster file")
    try:
        return content.decode(json.detect_encoding(content))  # YAML's rule for this is JSON's.
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        cause = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}"
        _refuse(line, cause, "save the file as UTF-8")


def _check_size(text: str) -> None:
    try:
        _count(yaml.parse(text, _QUICK_LOADER))
    except yaml.YAMLError:  # libyaml refuses a few files that Ray's loader reads, and has other messages.
        _count(yaml.parse(text, yaml.SafeLoader))


def _count(events: Iterable[yaml.Event]) -> None:
    values = 0.0
    shares = [1.0]  # By depth, what an entry counts as: a key and its value are one together.
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            shares.pop()
        elif isinstance(event, yaml.NodeEvent) and event.start_mark:
            values += shares[-1]
            if isinstance(event, yaml.CollectionStartEvent):
                shares.append(0.5 if isinstance(event, yaml.MappingStartEvent) else 1.0)
            if len(shares) > MAX_DEPTH + 1:
                _refuse(event.start_mark.line + 1, f"values are nested more than {MAX_DEPTH} deep")
            if values > MAX_VALUES:
                fix = "check that this is the cluster file, and move data into a mounted file"
                _refuse(event.start_mark.line + 1, f"the file has more than {MAX_VALUES:,} values", fix)


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.value


def _refuse_syntax(error: yaml.MarkedYAMLError, text: str) -> NoReturn:
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != number:
        cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    fix = "check the indentation and the quotes there"
    if "\t" in line:
        fix = "replace the tabs with spaces"
    elif line.startswith("```"):
        fix = "remove the ``` lines that came with the copied text"
    elif "\xa0" in text:
        first = text.count("\n", 0, text.index("\xa0")) + 1
        fix = f"replace the non-breaking spaces with plain ones; the first is on line {first}"
    elif "{{" in line:
        fix = "fill in the {{...}} placeholder: templates are not expanded"
    elif "mapping values" in cause:
        fix = "check the indentation, and put quotes around a value that contains ': '"
    _refuse(number + 1, cause, fix)


def _refuse_other_kinds(values: object, roots: list[yaml.Node]) -> None:
    if not isinstance(values, dict):
        _refuse(1, "the file is not a mapping of keys to values", "start with `cluster_name: NAME`")
    if "apiVersion" in values and "kind" in values:
        _refuse(1, "this is a Kubernetes manifest, not a Ray cluster file", "use `kubectl apply -f` for it")
    if "provider" not in values and ("applications" in values or "import_path" in values):
        _refuse(1, "this is a Ray Serve config, not a Ray cluster file", "use `serve deploy` for it")
    if len(roots) > 1:
        _refuse(roots[1].start_mark.line + 1, "a second YAML document starts here", "keep one cluster a file")


class _Builder:
    """Copies aliases instead of sharing them, and keeps dates as the text that they were written as."""

    def __init__(self) -> None:
        self.document = Document()
        self._scalars = yaml.constructor.SafeConstructor()
        self._spent: Counter[str] = Counter()

    def build(self, node: yaml.Node, path: KeyPath) -> Any:
        self._spend("values", 1, node, len(path))
        if isinstance(node, yaml.MappingNode):
            values = {}
            for name, (key, value) in self._entries(node, path, len(path)).items():
                self.document.lines[(*path, name)] = key.start_mark.line + 1
                values[name] = self.build(value, (*path, name))
            return values
        if isinstance(node, yaml.SequenceNode):
            self.document.lines.update({(*path, n): v.start_mark.line + 1 for n, v in enumerate(node.value)})
            return [self.build(item, (*path, n)) for n, item in enumerate(node.value)]
        if node.tag.startswith("!"):
            self._flag(node, path, f"the tag {node.tag} has no meaning here", "quote the value")
        if node.tag not in _TYPED_SCALARS:
            return node.value
        self.document.spellings[path] = node.value
        if re.fullmatch(r"0\d+", node.value):
            return int(node.value)  # YAML 1.1 would read 010 as eight.
        try:
            return self._scalars.construct_object(node)
        except (ValueError, KeyError, IndexError):
            return node.value

    def _entries(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            self._flag(node, path, "`<<` can only merge mappings", "give it a mapping's alias")
            return {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._spend("merges", 1, source, depth + 1)
                    merged = self._entries(source, path, depth + 1) | merged
                    self._spend("merged keys", len(merged), source, depth)
            elif not isinstance(key, yaml.ScalarNode):
                cause = "this is a {{...}} placeholder, and templates are not expanded"
                self._flag(key, path, cause, "fill in the value")
            else:
                if key.value in own:
                    cause = f"also set on line {own[key.value][0].start_mark.line + 1}; the last one wins"
                    self._flag(key, (*path, key.value), cause, "remove one of them", Severity.WARNING)
                own[key.value] = (key, value)
        return merged | own

    def _spend(self, what: str, count: int, node: yaml.Node, depth: int) -> None:
        """The file as written is within the limits, so only aliases can lead past them."""
        self._spent[what] += count
        if self._spent[what] > MAX_VALUES or depth > MAX_DEPTH:
            limit = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            _refuse(node.start_mark.line + 1, f"with its aliases expanded, the file has more than {limit}")

    def _flag(
        self, node: yaml.Node, path: KeyPath, cause: str, fix: str, severity: Severity = Severity.ERROR
    ) -> None:
        self.document.findings.append(Diagnostic(severity, path, cause, fix, line=node.start_mark.line + 1))

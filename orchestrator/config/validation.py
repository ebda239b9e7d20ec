"""Holds a document against the schema, and words pydantic's complaints for people."""

import typing
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config.diagnostics import Findings, KeyPath, closest
from orchestrator.config.document import Document
from orchestrator.config.schema import Auth, ClusterFile, NodeTypeSection, Provider, Settings

_REMOVED = object()
_STAND_IN = "?"  # For a list's item, so that the others keep their indexes.
_ESSENTIAL = (("provider",), ("provider", "type"))
_SECTIONS: dict[str, type[BaseModel]] = {
    "at the top level": ClusterFile,
    "under `provider`": Provider,
    "under `auth`": Auth,
    "under `rayfleet`": Settings,
    "inside a node type": NodeTypeSection,
}
_EXPECTED = {
    "int": ("a whole number", "write digits only, such as 4"),
    "float": ("a number", "write digits only, such as 1.5"),
    "finite": ("a finite number", "write a large number in place of infinity"),
    "bool": ("true or false", "write `true` or `false`"),
    "tuple": ("a list", "put each item on a line that starts with `- `"),
    "model": ("a section of keys", "put `key: value` lines below it, indented"),
    "dict": ("a section of keys", "put `key: value` lines below it, indented"),
    "mapping": ("a section of keys", "put `key: value` lines below it, indented"),
    "string": ("text", "put the whole value in quotes"),
}


def check_schema(document: Document, findings: Findings) -> ClusterFile | None:
    """Wrong values are reported and left out, so that the rest of the file can still be checked."""
    values = document.values
    _settle_empty_keys(values)
    if document.spellings.get(("rayfleet", "orphan_minutes"), "").lower() in ("null", "~"):
        values["rayfleet"]["orphan_minutes"] = None  # Spelled out, it means "never"; left blank, the default.
    reported, removed = {finding.path for finding in findings}, set[KeyPath]()
    while True:
        try:
            return ClusterFile.model_validate(_without_removed(values))
        except ValidationError as invalid:
            errors = invalid.errors()
        values = _without_removed(values)
        for error in errors:
            if not _repair(error, values, document, removed) and error["loc"] not in reported:
                reported.add(error["loc"])
                findings.error(error["loc"], *_explain(error))
        if any(error["type"] == "missing" and error["loc"] in _ESSENTIAL for error in errors):
            return None


def _settle_empty_keys(values: dict[str, Any], model: type[BaseModel] | None = ClusterFile) -> None:
    """A key with nothing after it is unset, except a list of setup commands or hosts: that is empty."""
    for key, value in list(values.items()):
        if model and key not in model.model_fields:
            continue
        if value is None:
            del values[key]
            if model is None:
                values[key] = {}
            elif key.endswith("setup_commands") or key == "worker_ips":
                values[key] = []
        elif isinstance(value, dict):
            inner = _model_in(model.model_fields[key].annotation) if model else NodeTypeSection
            if inner:
                _settle_empty_keys(value, None if key == "available_node_types" and model else inner)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if not typing.get_args(annotation):
        return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)


def _without_removed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_removed(item) for key, item in value.items() if item is not _REMOVED}
    if isinstance(value, list):
        return [_STAND_IN if item is _REMOVED else _without_removed(item) for item in value]
    return value


def _repair(error: ErrorDetails, values: dict[str, Any], document: Document, removed: set[KeyPath]) -> bool:
    """Whether the value could be kept."""
    path: KeyPath = error["loc"]
    if path in removed and error["input"] == _STAND_IN:  # That is refused too, so the whole list goes.
        _put(values, path[:-1], _REMOVED)
        return False
    if error["type"] == "string_type" and error["input"] is not None and path in document.spellings:
        _put(values, path, document.spellings[path])  # `cluster_name: 007` and `- true` mean the text.
        return True
    _put(values, path[:-1] if error["type"] == "missing" and len(path) > 1 else path, _REMOVED)
    removed.add(path)
    return False


def _put(values: Any, path: KeyPath, value: object) -> None:
    for key in path[:-1]:
        values = values[key]
        if values is _REMOVED:
            return
    values[path[-1]] = value


def _explain(error: ErrorDetails) -> tuple[str, str]:
    kind, path, given = error["type"], error["loc"], error["input"]
    if kind == "missing":
        example = "`provider: {type: local}`; `rayfleet init --help` has the types"
        return "this key is required", f"add it, as in {example}" if path in _ESSENTIAL else "add it"
    if kind == "extra_forbidden":
        return "unknown key", _suggest_key(path)
    if kind == "string_pattern_mismatch":
        return "the text holds a character that is not allowed here", "retype the value on one line"
    if kind == "string_too_short":
        return "the value is empty", "fill it in, or remove the key"
    if expected := _EXPECTED.get(kind.split("_")[0]):
        return f"expected {expected[0]}, found {_describe(given, path)}", expected[1]
    cause = error["msg"].replace("Input should", "the value must").removeprefix("Value error, ")
    return f"{cause}; found {_describe(given, path)}", "change the value"


def _describe(value: object, path: KeyPath) -> str:
    if isinstance(value, dict):
        return "a section of keys (YAML reads any `a: b` as one)"
    if isinstance(value, list):
        return "a list"
    if value is None:
        return "nothing"
    if any("credentials" in str(part) for part in path) or {"secrets", "authorized_keys"} & set(path):
        return "another kind of value"  # It may be a secret that was put in the wrong place.
    return repr(value if len(str(value)) < 60 else f"{str(value)[:57]}...")


def _suggest_key(path: KeyPath) -> str:
    key = str(path[-1])
    section: type[BaseModel] = ClusterFile
    for part in path[:-1]:
        if (field := section.model_fields.get(str(part))) and (inner := _model_in(field.annotation)):
            section = inner
    if key != key.strip():
        return "replace the non-breaking spaces around it with plain ones"
    if key.endswith("_node_types"):
        return "node types go under `available_node_types`"
    if home := next((place for place, other in _SECTIONS.items() if key in other.model_fields), None):
        return f"it belongs {home}; check the indentation"
    if match := closest(key, section.model_fields):
        return f"did you mean `{match}`?"
    if section is NodeTypeSection:
        return "remove it, or move it under `node_config` if it is for the cloud"
    return "remove it"

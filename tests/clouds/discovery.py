"""Holds requests against Google's own discovery documents, and reads its filter language."""

import functools
import json
import re

from googleapiclient.discovery_cache import get_static_doc

_TYPES = {"string": (str, int), "integer": (int, str), "number": (int, float), "boolean": bool, "any": object}


@functools.cache
def document(service):
    name, _, version = service.partition("/")
    return json.loads(get_static_doc(name, version or "v1"))


@functools.cache
def _methods(service):
    def walk(resource):
        yield from resource.get("methods", {}).values()
        for inner in resource.get("resources", {}).values():
            yield from walk(inner)

    found = sorted(walk(document(service)), key=lambda method: method["path"].count("{"))
    base = "/" + document(service)["servicePath"]
    return [(re.sub(r"{(\w+)}", r"(?P<\1>[^/:]+)", base + m.get("flatPath", m["path"])), m) for m in found]


def find_method(verb, path):
    for service in ("compute", "iam", "cloudresourcemanager", "cloudbilling", "tpu/v2", "tpu/v2alpha1"):
        for pattern, method in _methods(service):
            is_near = method["httpMethod"] == verb and pattern.count("/") - pattern.count(
                "[^/"
            ) == path.count("/")
            if is_near and (match := re.fullmatch(pattern, path)):
                return service, method, match.groupdict()
    raise AssertionError(f"no Google API has {verb} {path}")


def violations(service, method, query, body):
    known = document(service)["parameters"] | method["parameters"]
    yield from (f"{method['id']} has no parameter {name}" for name in query if name not in known)
    if body is not None:
        yield from _check(document(service)["schemas"], method["request"], body, method["id"])


def _check(schemas, schema, value, where):
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    expected = {"object": dict, "array": list, **_TYPES}[schema["type"]]
    if not isinstance(value, expected) or value not in schema.get("enum", [value]):
        yield f"{where} cannot be {value!r}"
    elif isinstance(value, list) and "items" in schema:
        for item in value:
            yield from _check(schemas, schema["items"], item, where)
    elif schema["type"] == "object":
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            yield from _check(schemas, inner, item, f"{where}.{key}") if inner else [f"{where} has no {key}"]


def matches(text, instance):
    def comparison(match):
        value = functools.reduce(lambda inner, key: (inner or {}).get(key), match[1].split("."), instance)
        return str(
            value is not None if match[2] == ":" else (value == match[3].strip('"')) == (match[2] == "=")
        )

    logic = re.sub(r'([\w.-]+)\s*(!=|=|:)\s*("[^"]*"|[^\s()]+)', comparison, text)
    logic = re.sub(r"\b(AND|OR|NOT)\b", lambda word: word[0].lower(), logic)
    assert re.fullmatch(r"(True|False|and|or|not|[()\s])*", logic), text
    return eval(logic or "True")

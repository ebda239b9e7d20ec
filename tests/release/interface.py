"""What programs may rely on, as plain values that can be compared with a release's."""

import inspect
import json

from click.testing import CliRunner

from orchestrator import sdk
from orchestrator.cli.main import rayfleet
from orchestrator.config.schema import ClusterFile
from orchestrator.coordinator.metrics import Metrics
from tests.simulator.clusters import CPU, FOREVER, kind, started, types

_OF_A_KEY = ("type", "default", "enum", "minimum", "maximum", "exclusiveMinimum", "pattern")


def commands():
    def describe(parameter):
        info = parameter.to_info_dict()
        kept = {key: info.get(key) for key in ("required", "nargs", "multiple", "envvar", "is_flag")}
        has_default = isinstance(info["default"], bool | int | str)
        limits = {key: info["type"].get(key) for key in ("min", "max")}
        choices = (
            {"choices": dict.fromkeys(info["type"]["choices"], True)} if "choices" in info["type"] else {}
        )
        return kept | limits | choices | {"default": info["default"] if has_default else None}

    def of(command):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        flags = {
            name: describe(each)
            for each in command.params
            if each not in arguments
            for name in each.opts + each.secondary_opts
        }
        return flags | {f"argument {n}": describe(each) for n, each in enumerate(arguments, 1)}

    return {"": of(rayfleet)} | {
        name: of(each) for name, each in rayfleet.commands.items() if not each.hidden
    }


def file_keys():
    schema = ClusterFile.model_json_schema()

    def describe(node):
        if "$ref" in node:
            return describe(schema["$defs"][node["$ref"].rpartition("/")[2]])
        found = {key: node[key] for key in _OF_A_KEY if key in node and not isinstance(node[key], dict)}
        found |= {f"as {each.get('type', 'section')}": describe(each) for each in node.get("anyOf", ())}
        found |= {f".{name}": describe(each) for name, each in node.get("properties", {}).items()}
        inner = node.get("additionalProperties")
        return found | ({".*": describe(inner)} if isinstance(inner, dict) else {})

    return describe(schema)


def python_api():
    def describe(value):
        if inspect.isclass(value):
            return {base.__name__: True for base in value.__mro__}
        parameters = inspect.signature(value).parameters.values()
        return {
            each.name: [n if each.kind is not each.KEYWORD_ONLY else "keyword", repr(each.default)]
            for n, each in enumerate(parameters)
        }

    return {name: describe(getattr(sdk, name)) for name in sdk.__all__}


def eventful_world():
    """It has a node in each kind of trouble, so that every field has a value."""
    world = started(**types(good=kind(1, 1, CPU=1), bad=kind(1, X=1), slow=kind(1, Y=1), none=kind(1, Z=1)))
    world.broken.add("bad")
    world.cloud.throttled.add("slow")
    world.cloud.sold_out.add("none")
    for bundle in (CPU, {"X": 1}, {"Y": 1}, {"Z": 1}):
        world.ray.submit([bundle], FOREVER)
    world.run_until(lambda: world.states()["failed"])
    return world


def shape(value):
    """The fields of JSON and their types. Those of a list's entries are merged, and null has no type."""
    if isinstance(value, list | tuple):
        merged = {}
        for entry in map(shape, value):
            merged = _merged(merged, entry)
        return {"[]": merged}
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return (
        {}
        if value is None
        else {{int: "number", float: "number", str: "text", bool: "flag"}[type(value)]: {}}
    )


def _merged(one, other):
    return {key: _merged(one.get(key, {}), other.get(key, {})) for key in one | other}


def printed(tmp_path, verb):
    (tmp_path / "c.yaml").write_text(
        "{cluster_name: pinned, provider: {type: sandbox, odd: 1}, min_workers: 1}"
    )
    return shape(json.loads(CliRunner().invoke(rayfleet, [verb, str(tmp_path / "c.yaml"), "--json"]).stdout))


def metrics(world):
    families = Metrics("head", world.report).collect()
    return {each.name: [family.type, sorted(each.labels)] for family in families for each in family.samples}


def whole(tmp_path):
    world = eventful_world()
    found = {
        "commands": commands(),
        "file keys": file_keys(),
        "sdk": python_api(),
        "status": shape(world.status()),
        "validate": printed(tmp_path, "validate"),
        "plan": printed(tmp_path, "plan"),
        "metrics": metrics(world),
    }
    return json.loads(json.dumps(found))


def broken(released, now, path=""):
    """What a release had, and is gone or different now. Additions break nothing."""
    if not (isinstance(released, dict) and isinstance(now, dict)):
        return [] if released == now else [f"{path} was {released!r}, and is {now!r}"]
    return [
        line
        for key, value in released.items()
        for line in (broken(value, now[key], f"{path}/{key}") if key in now else [f"{path}/{key} is gone"])
    ]

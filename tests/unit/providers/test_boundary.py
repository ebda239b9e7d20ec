"""Outside providers/, nothing asks which provider it has: traits and the plug-in say all that may matter."""

import ast

import pytest

from orchestrator.providers.registry import installed
from tests.lab.hosts import PROJECT

PUBLIC = {"contract", "registry", "tags", "credentials", "archives"}
# The closed table for deployments that were stored before there were traits.
EXEMPT = {"orchestrator/model/deployment.py"}


def questions(source):
    tree, names = ast.parse(source), set(installed())
    only_shown = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.FormattedValue)}
    for node in ast.walk(tree):
        text = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
        if text.lower().endswith("provider.type") and id(node) not in only_shown:
            yield text
        if isinstance(node, ast.Compare | ast.MatchValue | ast.Subscript):
            compared = (
                each
                for each in ast.walk(getattr(node, "slice", node))
                if isinstance(each, ast.Constant | ast.Attribute)
            )
            if any(
                getattr(each, "value", None) in names or getattr(each, "attr", "") == "plugin"
                for each in compared
            ):
                yield ast.unparse(node)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            yield from {"Client", "Plugin"} & {getattr(each, "id", "") for each in ast.walk(node.args[1])}
        if isinstance(node, ast.Import | ast.ImportFrom):
            for path in (f"{getattr(node, 'module', '')}.{each.name}".lstrip(".") for each in node.names):
                if path.startswith("orchestrator.providers.") and path.split(".")[2] not in PUBLIC:
                    yield path


def test_no_source_outside_providers_asks_for_a_providers_name_or_class():
    paths = [
        path.relative_to(PROJECT)
        for name in ("orchestrator", "procs")
        for path in (PROJECT / name).rglob("*.py")
    ]
    outside = [path for path in paths if "providers" not in path.parts and str(path) not in EXEMPT]
    assert len(outside) > 100
    assert [(str(path), each) for path in outside for each in questions((PROJECT / path).read_text())] == []


@pytest.mark.parametrize(
    "source",
    [
        'spec.provider.type == "other"',
        "TABLE[provider.type]",
        'kind in ("aws", "gcp")',
        'match kind:\n case "sandbox": pass',
        '"Aws" in spec.plugin',
        "isinstance(client, Client)",
        "from orchestrator.providers.cloud import Cloud",
        "from orchestrator.providers import aws",
        "import orchestrator.providers.gcp.plugin",
    ],
)
def test_each_way_of_asking_is_noticed(source):
    assert list(questions(source))

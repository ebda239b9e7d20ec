"""Finds a provider's plug-in, by its name in a cluster file or by the reference in a spec."""

import contextlib
import pkgutil
from functools import cache
from importlib import metadata
from pathlib import Path

from orchestrator.config.defaults import INERT_PROVIDER, STUB_PROVIDER, Defaults
from orchestrator.config.diagnostics import Findings, closest
from orchestrator.config.spec import CLOUD, ClusterSpec
from orchestrator.environment import set_for_ourselves
from orchestrator.model.failures import HostError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Machine
from orchestrator.model.text import variables_in
from orchestrator.providers.contract import Client, Plugin
from orchestrator.remote.session import Session


@cache
def installed() -> dict[str, str]:
    """Ours are found by their folders too, since the head's runtime has no package metadata."""
    ours = sorted(path.parent.name for path in Path(__file__).parent.glob("*/plugin.py"))
    found = {name: f"{__package__}.{name}.plugin:{name.title()}" for name in ours}
    return found | {each.name: each.value for each in metadata.entry_points(group="rayfleet.providers")}


@cache
def _load(reference: str) -> Plugin:
    plugin: Plugin = pkgutil.resolve_name(reference)()
    return plugin


def plugin_called(name: str) -> Plugin:
    if name in installed():
        return _load(installed()[name])
    return Stub() if name in (STUB_PROVIDER, INERT_PROVIDER) else Unsupported()


def plugin_of(spec: ClusterSpec) -> Plugin:
    return _load(spec.plugin)


def whereabouts(spec: ClusterSpec) -> tuple[str, str]:
    """Its provider and its place there, to show and to tell namesakes apart by."""
    return spec.provider.type, plugin_of(spec).place(spec)


def plugin_of_bucket(url: str) -> Plugin:
    return next(
        each for each in map(plugin_called, installed()) if url.startswith(f"{each.bucket_scheme}://")
    )


def requirements_of(spec: ClusterSpec) -> tuple[str, ...]:
    """The libraries that its head needs, beyond those of every head."""
    archive = plugin_of_bucket(spec.settings.archive).requirements if spec.settings.archive else ()
    return tuple(dict.fromkeys((*plugin_of(spec).requirements, *archive)))


def connect(spec: ClusterSpec, files: HeadFiles | None = None, head: Machine | None = None) -> Client:
    plugin = plugin_of(spec)
    if files and head:
        take_login_settings(plugin, spec, files, head)
    return plugin.connect(spec, files, head)


def take_login_settings(plugin: Plugin, spec: ClusterSpec, files: HeadFiles, head: Machine) -> None:
    """On the head, a cloud's settings may exist only in the login shell, and only since the last setup."""
    if prefixes := plugin.variable_prefixes:
        found = {}
        with contextlib.suppress(HostError):  # The SDK then says which credentials it misses.
            found = variables_in(Session.here(spec, head.host).login_output("env -0"))
        found |= files.borrowed_environment()
        set_for_ourselves({name: value for name, value in found.items() if name.startswith(prefixes)})


class Unsupported(Plugin):
    """Lets the rest of such a file be checked."""

    traits = CLOUD
    defaults = Defaults(head_node_type="ray.head.default", node_types={"ray.head.default": {}})

    def check(self, spec: ClusterSpec, findings: Findings) -> None:
        match = closest(spec.provider.type, installed())
        fix = f"did you mean `{match}`?" if match else "use `ray up` for this file"
        findings.block(("provider", "type"), f"the provider {spec.provider.type!r} is not supported", fix)


class Stub(Unsupported):
    is_stub = True

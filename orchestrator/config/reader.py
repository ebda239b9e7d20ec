"""The way in: a path to a ClusterSpec and all that there is to say about the file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.config import legacy
from orchestrator.config.command_checks import check_commands
from orchestrator.config.costs import check_costs
from orchestrator.config.defaults import ProviderRules
from orchestrator.config.diagnostics import ConfigError, Diagnostic, Findings, KeyPath, Severity
from orchestrator.config.document import MAX_BYTES, Document, parse
from orchestrator.config.frozen import freeze
from orchestrator.config.launch_checks import check_launch
from orchestrator.config.merge import merge
from orchestrator.config.overrides import SOURCE, apply_overrides
from orchestrator.config.resource_checks import check_resources
from orchestrator.config.spec import ClusterSpec
from orchestrator.config.team_checks import check_team_keys
from orchestrator.config.validation import check_schema

FindRules = Callable[[str], ProviderRules]  # By the provider's type.


@dataclass(frozen=True)
class Given:
    """A cluster file as a command got it, which is enough to read it again."""

    content: bytes = field(repr=False)
    name: str
    settings: tuple[str, ...]
    folder: str
    cluster_name: str | None


@dataclass(frozen=True)
class Reading:
    spec: ClusterSpec
    diagnostics: tuple[Diagnostic, ...]
    values: dict[str, Any]  # As written, but in today's format.
    given: Given

    def for_launch(self) -> ClusterSpec:
        if any(each.severity is Severity.BLOCKER for each in self.diagnostics):
            raise ConfigError(
                replace(each, severity=Severity.ERROR) if each.severity is Severity.BLOCKER else each
                for each in self.diagnostics
            )
        return self.spec


def content_of(path: str, fix: str = "check the path") -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
        raise ConfigError([Diagnostic(Severity.ERROR, (), cause, fix, path)]) from None


def read_bytes(
    content: bytes,
    name: str,
    find_rules: FindRules,
    settings: Sequence[str] = (),
    folder: str = "",
    **overrides: Any,
) -> Reading:
    """`settings` are those of `--set`, and `overrides` what other options put in place of the file's values.

    Relative paths on this machine start at `folder`, if one is given.
    """
    try:
        document = parse(content)
    except ConfigError as error:
        raise ConfigError(replace(each, file=name) for each in error.diagnostics) from None
    set_paths = apply_overrides(document, settings)
    min_workers = overrides.pop("min_workers", None)  # That one is a node type's.
    document.values.update({key: value for key, value in overrides.items() if value is not None})
    spec = _resolve(document, find_rules, min_workers, folder)

    def placed(it: Diagnostic) -> Diagnostic:
        is_made = bool(it.path) and it.path not in document.lines
        if any(it.path[: len(p)] == p or (is_made and p[: len(it.path)] == it.path) for p in set_paths):
            return replace(it, file=SOURCE, line=None)
        return replace(it, file=name, line=it.line or document.line_of(it.path))

    diagnostics = tuple(sorted(dict.fromkeys(map(placed, document.findings)), key=lambda it: it.line or 0))
    if spec is None or any(each.severity is Severity.ERROR for each in diagnostics):
        raise ConfigError(diagnostics)
    given = Given(content, name, tuple(settings), folder, overrides.get("cluster_name"))
    return Reading(spec, diagnostics, document.values, given)


def _resolve(
    document: Document, find_rules: FindRules, min_workers: int | None, folder: str
) -> ClusterSpec | None:
    findings, provider = document.findings, document.values.get("provider")
    provider = provider if isinstance(provider, dict) else {}
    rules = find_rules(str(provider.get("type"))).for_section(provider)
    if not document.values.get("cluster_name") and document.values.get("cluster_name") != 0:
        findings.warn(("cluster_name",), "is not set, so the cluster is called `default`", "give it a name")
    legacy.upgrade(document.values, rules.defaults, findings)
    before = len(findings)
    file = check_schema(document, findings)
    if file is None:
        return None
    left_out = {finding.path for finding in findings[before:]}
    later = Findings()
    spec = merge(file, rules, later, min_workers)
    spec = _started_at(folder, spec) if folder else spec
    rules.check(spec, later)
    check_commands(file, spec, later)
    check_launch(spec, later)
    check_resources(spec, later)
    check_costs(spec, later)
    check_team_keys(spec, later)
    findings.extend(_apart_from(left_out, later))
    return spec


def _started_at(folder: str, spec: ClusterSpec) -> ClusterSpec:
    def placed(path: str | None) -> str | None:
        return os.path.join(folder, path) if path and not path.startswith("~") else path

    return spec.model_copy(
        update={
            "file_mounts": freeze({remote: placed(local) for remote, local in spec.file_mounts.items()}),
            "settings": spec.settings.model_copy(update={"workdir": placed(spec.settings.workdir)}),
            "auth": spec.auth.model_copy(update={"ssh_private_key": placed(spec.auth.ssh_private_key)}),
        }
    )


def _apart_from(left_out: set[KeyPath], findings: Findings) -> list[Diagnostic]:
    """What is found in or around a value that was left out may only be an effect of that."""
    around = {part for path in left_out for part in _sections(path)}
    return [
        each for each in findings if each.path not in around and left_out.isdisjoint(_sections(each.path))
    ]


def _sections(path: KeyPath) -> list[KeyPath]:
    return [path[: n + 1] for n in range(len(path))]

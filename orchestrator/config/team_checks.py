"""Checks the keys for variables, secrets and the archive."""

import posixpath
import re

from orchestrator.config.diagnostics import Findings, KeyPath
from orchestrator.config.spec import ClusterSpec

_OURS = re.compile(
    r"RAYFLEET_(?!USER$)\w*|RAY_(HEAD_IP|CLOUD_INSTANCE_ID|NODE_TYPE_NAME|OVERRIDE_(RESOURCES|LABELS)|AUTH_\w+)"
)
_OF_THE_SHELL = ("HOME", "UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO")


def check_team_keys(spec: ClusterSpec, findings: Findings) -> None:
    settings = spec.settings
    for name, value in settings.env.items():
        path = ("rayfleet", "env", name)
        _check_name(path, name, findings)
        if name in settings.secrets:
            findings.error(path, "it is in `secrets` too", "remove one of the two")
        if re.search(r"\$[{(A-Za-z_]|^~/", value):
            fix = "write it out, or `export` it in ~/.bashrc from a setup command"
            findings.warn(path, "the value is taken as it stands: no shell expands `$` or `~` in it", fix)
    for n, name in enumerate(settings.secrets):
        _check_name(("rayfleet", "secrets", n), name, findings)
    _check_outputs(spec, findings)


def output_name(path: str) -> str:
    """What it is called in the archive."""
    return posixpath.basename(posixpath.normpath(path))


def _check_name(path: KeyPath, name: str, findings: Findings) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        findings.error(path, "this is not the name of a variable", "use letters, digits and `_`")
    elif _OURS.fullmatch(name) or name in _OF_THE_SHELL:
        findings.error(path, f"{name} is set by rayfleet or the shell", "remove it")


def _check_outputs(spec: ClusterSpec, findings: Findings) -> None:
    settings, seen = spec.settings, dict[str, str]()
    if settings.outputs and not settings.archive:
        fix = "add `archive: s3://BUCKET/FOLDER` or `archive: gs://BUCKET/FOLDER`"
        findings.block(("rayfleet", "outputs"), "there is no archive to keep them in", fix)
    for n, output in enumerate(settings.outputs):
        path, name = ("rayfleet", "outputs", n), output_name(output)
        if name in ("", ".", "..", "~"):
            findings.error(path, "this names no folder of its own", "name one, such as `results`")
        elif name in seen:
            findings.error(path, f"{seen[name]} is kept as `{name}` too", "rename one of the two")
        seen[name] = output

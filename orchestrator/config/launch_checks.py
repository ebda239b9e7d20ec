"""Finds what a valid file still lacks for a launch: local files, and features that rayfleet has."""

import os
import posixpath
import re
from pathlib import Path

from orchestrator.config.diagnostics import Findings
from orchestrator.config.spec import ClusterSpec


def check_launch(spec: ClusterSpec, findings: Findings) -> None:
    if spec.provider.cloudwatch:
        findings.warn(("provider", "cloudwatch"), "is not supported and has no effect", "remove it")
    _check_container(spec, findings)
    _check_local_files(spec, findings)


def _check_container(spec: ClusterSpec, findings: Findings) -> None:
    container = spec.head_commands.container
    if container is None:
        return
    if spec.traits.shares_our_machine:
        findings.block(("docker",), "the sandbox runs no containers", "remove this section")
    if not re.fullmatch(r"[a-zA-Z0-9][\w.-]*", container.name, re.ASCII):
        cause = f"{container.name!r} is not a name that {container.engine} takes"
        findings.block(("docker", "container_name"), cause, "use letters, digits, `_`, `.` and `-`")
    elif len(container.name) == 1 and container.engine == "docker":
        findings.block(("docker", "container_name"), "docker takes no name of one letter", "use a longer one")
    for remote in spec.file_mounts:
        if ":" in remote or ".." in remote.split("/"):
            cause = "a path with `:` or `..` cannot be mounted in a container"
            findings.block(("file_mounts", remote), cause, "choose another")


def _check_local_files(spec: ClusterSpec, findings: Findings) -> None:
    for remote, local in spec.file_mounts.items():
        path = ("file_mounts", remote)
        if not os.path.exists(os.path.expanduser(local)):
            fix = "entries are `REMOTE: LOCAL`, and a relative LOCAL starts at the current directory"
            findings.block(path, f"{local} does not exist on this machine", fix)
        if spec.settings.workdir and posixpath.normpath(remote.removeprefix("~/")) == "workdir":
            findings.block(path, "`rayfleet.workdir` goes there", "remove one of the two")
        if spec.traits.shares_our_machine and _leaves_home(remote):
            cause = "sandbox nodes share this machine's disk, so this would overwrite your own files"
            findings.block(path, cause, "mount it below `~/`, which is each node's own directory")
    if spec.settings.workdir and (trouble := workdir_trouble(spec.settings.workdir)):
        findings.block(
            ("rayfleet", "workdir"), trouble, "name your project's folder, from the current directory"
        )
    key = spec.auth.ssh_private_key
    if key and not spec.traits.shares_our_machine and not os.path.isfile(os.path.expanduser(key)):
        cause = f"{key} does not exist on this machine"
        if spec.settings.authorized_keys:
            findings.note(("auth", "ssh_private_key"), f"{cause}, so your own keys are used")
        else:
            findings.block(("auth", "ssh_private_key"), cause, "correct the path")


def workdir_trouble(workdir: str) -> str | None:
    path, home = Path(os.path.expanduser(workdir)).resolve(), Path.home().resolve()
    if not os.path.isdir(path):
        return f"{workdir} is not a folder on this machine"
    return f"{workdir} holds your whole home directory, keys included" if home.is_relative_to(path) else None


def _leaves_home(remote: str) -> bool:
    return posixpath.normpath(remote.removeprefix("~/")).split("/")[0] in ("", "..")

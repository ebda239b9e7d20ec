"""Copies Ray's token, TLS files and cloud credentials out of the head's container, for the coordinator."""

import json
from collections.abc import Mapping
from functools import partial

from orchestrator.gcs.endpoint import GCS_PORT_VARIABLE, TLS_FILES
from orchestrator.model.head_files import HeadFiles
from orchestrator.providers.credentials import login_environment, variables_in
from orchestrator.providers.registry import plugin_of
from orchestrator.remote.calls import Caller
from orchestrator.remote.session import Session

_RAY_PREFIXES = ("RAY_AUTH_", "RAY_USE_TLS", "RAY_TLS_")
# Variables that name a file, and where it lies if they are not set.
_RAY_FILES = {"RAY_AUTH_TOKEN_PATH": "~/.ray/auth_token", **dict.fromkeys(TLS_FILES)}
_PRESENT = 'for each; do full_path "$each"; [[ ! -r $path ]] || reply present "$each"; done'
_GCS = r"""
for pid in $(matching comm -x gcs_server); do
    port=$(grep -az '^--gcs_server_port=' "/proc/$pid/cmdline" | tr -dc 0-9)
    reply gcs "$port" "$(encode <"/proc/$pid/environ")"
done
"""


def borrow(session: Session, files: HeadFiles) -> None:
    if session.spec.head_commands.container is None:
        files.borrowed.unlink(missing_ok=True)
        return
    plugin = plugin_of(session.spec)
    wanted = _RAY_PREFIXES + plugin.variable_prefixes, {**_RAY_FILES, **plugin.variable_files}
    variables, contents = session.inside.retrying(partial(_gather, *wanted))
    for name, content in contents.items():
        variables[name] = str(path := files.borrowed.with_name(name))
        session.retrying(lambda caller: caller.put(path, content))  # noqa: B023 - called at once
    session.retrying(lambda caller: caller.put(files.borrowed, json.dumps(variables).encode()))


def _gather(
    prefixes: tuple[str, ...], files: Mapping[str, str | None], caller: Caller
) -> tuple[dict[str, str], dict[str, bytes]]:
    found, port = login_environment(caller), "0"
    for _, port, encoded in caller.script(_GCS):  # noqa: B007 - the last one's port is used
        found |= variables_in(encoded)
    variables = {name: value for name, value in found.items() if name.startswith(prefixes)}
    paths = {name: variables.pop(name, usual) for name, usual in files.items()}
    present = {reply[1] for reply in caller.script(_PRESENT, *filter(None, paths.values()))}
    contents = {name: caller.get(path) or b"" for name, path in paths.items() if path and path in present}
    return variables | {GCS_PORT_VARIABLE: port or "0"}, contents

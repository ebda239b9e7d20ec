"""Copies Ray's token, TLS files and cloud credentials out of the head's container, for the coordinator."""

import json

from orchestrator.gcs.endpoint import GCS_PORT_VARIABLE, TLS_FILES
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.text import variables_in
from orchestrator.providers.registry import plugin_of
from orchestrator.remote.calls import decode
from orchestrator.remote.session import Session

_RAY_PREFIXES = ("RAY_AUTH_", "RAY_USE_TLS", "RAY_TLS_")
# Variables that name a file, and where it lies if they are not set.
_RAY_FILES = {"RAY_AUTH_TOKEN_PATH": "~/.ray/auth_token", **dict.fromkeys(TLS_FILES)}
_PRESENT = 'for each; do full_path "$each"; [[ ! -r $path ]] || reply present "$each"; done'
_GCS = r"""
for pid in $(matching comm -x gcs_server); do
    port=$(grep -a "$by_items" '^--gcs_server_port=' "/proc/$pid/cmdline" | tr -dc 0-9)
    reply gcs "$port" "$(encode <"/proc/$pid/environ")"
done
"""


def borrow(session: Session, files: HeadFiles) -> None:
    if session.spec.head_commands.container is None:
        files.borrowed.unlink(missing_ok=True)
        return
    plugin, inside = plugin_of(session.spec), session.inside
    given = {*session.spec.settings.env, *session.spec.settings.secrets}
    given = {name for name in given if not name.startswith(_RAY_PREFIXES)}
    found, port = variables_in(inside.login_output("env -0")), "0"
    for _, port, encoded in inside.script(_GCS):  # noqa: B007 - the last one's port is used
        # Credentials in `env` and `secrets` are for the user's work, and may be another account's.
        found |= {name: value for name, value in variables_in(decode(encoded)).items() if name not in given}
    prefixes, named = _RAY_PREFIXES + plugin.variable_prefixes, {**_RAY_FILES, **plugin.variable_files}
    variables = {name: value for name, value in found.items() if name.startswith(prefixes)}
    paths = {name: variables.pop(name, usual) for name, usual in named.items()}
    present = {reply[1] for reply in inside.script(_PRESENT, *filter(None, paths.values()))}
    for name in (each for each in paths if paths[each] in present):
        variables[name] = str(copy := files.borrowed.with_name(name))
        session.put(copy, inside.get(paths[name]) or b"")
    session.put(files.borrowed, json.dumps(variables | {GCS_PORT_VARIABLE: port or "0"}).encode())

"""Copies Ray's token, TLS files and cloud credentials out of the head's container, for the coordinator."""

import json

from orchestrator.gcs.endpoint import GCS_PORT_VARIABLE, TLS_FILES
from orchestrator.model.head_files import HeadFiles
from orchestrator.providers.credentials import CLOUD_PREFIXES, login_environment, variables_in
from orchestrator.remote.calls import Caller
from orchestrator.remote.session import Session

_RAY_PREFIXES = ("RAY_AUTH_", "RAY_USE_TLS", "RAY_TLS_")
# Variables that name a file, and where it lies if they are not set.
_FILES = {
    "RAY_AUTH_TOKEN_PATH": "~/.ray/auth_token",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json",
    **dict.fromkeys((*TLS_FILES, "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS")),
}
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
    variables, contents = session.inside.retrying(_gather)
    for name, content in contents.items():
        variables[name] = str(path := files.borrowed.with_name(name))
        session.retrying(lambda caller: caller.put(path, content))  # noqa: B023 - called at once
    session.retrying(lambda caller: caller.put(files.borrowed, json.dumps(variables).encode()))


def _gather(caller: Caller) -> tuple[dict[str, str], dict[str, bytes]]:
    found, port = login_environment(caller), "0"
    for _, port, encoded in caller.script(_GCS):  # noqa: B007 - the last one's port is used
        found |= variables_in(encoded)
    variables = {
        name: value for name, value in found.items() if name.startswith(CLOUD_PREFIXES + _RAY_PREFIXES)
    }
    paths = {name: variables.pop(name, usual) for name, usual in _FILES.items()}
    paths = {name: path for name, path in paths.items() if path}
    present = {reply[1] for reply in caller.script(_PRESENT, *filter(None, paths.values()))}
    contents = {name: caller.get(path) or b"" for name, path in paths.items() if path in present}
    return variables | {GCS_PORT_VARIABLE: port or "0"}, contents


_PRESENT = 'for each; do full_path "$each"; [[ ! -r $path ]] || reply present "$each"; done'

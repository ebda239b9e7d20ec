"""Gives a node the cluster's variables and secrets, and the team's keys."""

import shlex
from collections.abc import Mapping

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.machines import Host
from orchestrator.model.text import slug
from orchestrator.remote.session import Session

Secrets = Mapping[str, Mapping[str, str]]  # By epoch.


def send_variables(session: Session, deployment: Deployment, secrets: Secrets) -> None:
    try:
        variables = deployment.variables_with(secrets)
    except KeyError:
        summary = (
            "the head's copy of the secrets is damaged; `rayfleet up` with their values sends them again"
        )
        raise NodeError(Failure(Cause.SETUP, summary)) from None
    lines = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    session.call("keep_variables", "\n".join(lines))


def send_team_keys(session: Session) -> None:
    session.call("keep_team_keys", *session.spec.settings.authorized_keys)


def loading_variables(spec: ClusterSpec, host: Host) -> str:
    """Shell text with no value in it. A cluster is in one of the two usual places, or has a link there."""
    file = f"clusters/{slug(spec.name)}/nodes/{slug(host.id)}/variables"
    return (
        'for rayfleet_base in "/var/tmp/rayfleet-$UID" "$HOME/.rayfleet"; do\n'
        f'[[ ! -O $rayfleet_base || ! -f $rayfleet_base/{file} ]] || source "$rayfleet_base/{file}"\n'
        "done; unset rayfleet_base\n"
    )

"""`up`: make the head, hand it the deployment, and wait for the coordinator's verdict."""

import contextlib
import os
import secrets

from orchestrator.config.bindings import bindings
from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.inspect import inspect
from orchestrator.launcher.changes import disruptions
from orchestrator.launcher.deploy import Mounts, deploy, local_token, new_deployment
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head, Status, connect
from orchestrator.launcher.watching import Audience, follow
from orchestrator.model.deployment import Deployment
from orchestrator.model.jobs import Phase
from orchestrator.policy.ports import taken_gcs_port
from orchestrator.policy.starting import port_rules
from orchestrator.providers.registry import create_provider
from procs.worker import JobContext


def up(spec: ClusterSpec, audience: Audience, usage_stats: bool = True) -> Status:
    mounts = Mounts.read(spec)
    provider = create_provider(spec)
    spec = provider.resolve()
    machine = provider.find_head() or provider.create_head()
    audience.say(f"connecting to the head, {machine.id}")
    context = JobContext(
        lambda progress: audience.say(progress.reason) if isinstance(progress, Phase) else None
    )
    with contextlib.closing(Head(connect(spec, machine, context=context))) as head:
        earlier = head.deployment()
        _check_gcs_port(head)
        deployment = new_deployment(
            spec,
            machine,
            mounts,
            usage_stats=usage_stats and os.environ.get("RAY_USAGE_STATS_ENABLED") != "0",
            gcs_port=bindings(spec.head_commands.start).gcs_port,
        )
        if earlier:
            _announce_changes(earlier, deployment, audience)
        status = deploy(head, deployment, earlier, mounts, _token(head), audience.say)
        if spec.provider.type != "sandbox" and not head.outlive_reboots():
            audience.warn(
                "the head runs no cron for this user, so after a reboot of it, run `rayfleet up` again"
            )
        return follow(head, status, deployment.id, audience)


def _check_gcs_port(head: Head) -> None:
    """The coordinator checks every port before each start. This one is worth knowing before all else."""
    if taken := taken_gcs_port(head.spec.head_commands.start, inspect(head.session), port_rules(head.spec)):
        raise LaunchError(f"{head.machine.id}: {taken}")


def _announce_changes(earlier: Deployment, deployment: Deployment, audience: Audience) -> None:
    if not earlier.manages_head:
        raise UsageError(
            "this head was started with `rayfleet start`; run that again, or `rayfleet down` first"
        )
    if changes := disruptions(earlier, deployment):
        for change in changes:
            audience.warn(change)
        audience.confirm("Go on?")
    else:
        audience.say(
            "mounts, setup and start commands are unchanged: no finished step repeats, nothing restarts"
        )


def _token(head: Head) -> str | None:
    """A running cluster keeps its token, whichever machine launches."""
    if head.spec.auth_mode == "disabled":
        return None
    if kept := head.read(head.files.token):
        return kept.decode()
    return secrets.token_hex(32) if head.spec.provider.type == "sandbox" else local_token()

"""`up`: make the head, hand it the deployment, and wait for the coordinator's verdict."""

import contextlib
import os
import secrets
from collections.abc import Callable

from orchestrator.config.bindings import bindings
from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.inspect import inspect
from orchestrator.launcher.changes import disruptions
from orchestrator.launcher.cloud_head import CloudHead, LostRace
from orchestrator.launcher.deploy import Mounts, deploy, local_token, new_deployment
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head, Status, connect
from orchestrator.launcher.runtime import install_runtime
from orchestrator.launcher.takeover import stop_rays_autoscaler
from orchestrator.launcher.watching import Audience, follow
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import NodeError
from orchestrator.model.inspection import Inspection
from orchestrator.model.jobs import Output, Phase
from orchestrator.model.machines import Machine, ProviderError
from orchestrator.policy.ports import taken_gcs_port
from orchestrator.policy.starting import port_rules
from orchestrator.providers import tags
from orchestrator.providers.cloud import Cloud
from orchestrator.providers.registry import create_provider
from orchestrator.remote.calls import CallFailed
from procs.worker import JobContext


def up(spec: ClusterSpec, audience: Audience, usage_stats: bool = True) -> Status:
    mounts = Mounts.read(spec)
    usage_stats = usage_stats and os.environ.get("RAY_USAGE_STATS_ENABLED") != "0"
    provider = create_provider(spec)
    if isinstance(provider, Cloud):
        return _up_on_cloud(provider, mounts, audience, usage_stats)
    spec, machine = provider.resolve(), provider.find_head()
    assert machine is not None
    return _launch(spec, machine, mounts, audience, usage_stats, lambda urgent: None)


def _up_on_cloud(cloud: Cloud, mounts: Mounts, audience: Audience, usage_stats: bool) -> Status:
    written = cloud.spec
    audience.say(f"checking the {written.provider.type} account")
    cloud.resolve()
    head = CloudHead(cloud, audience)
    try:
        while True:
            with contextlib.suppress(LostRace):
                machine = head.acquire()
                spec = cloud.for_head(machine, written)
                status = _launch(spec, machine, mounts, audience, usage_stats, head.check_when)
                break
            audience.say("another `up` made its head first; released ours, and going on with that one")
    except (NodeError, CallFailed, LaunchError, ProviderError, KeyboardInterrupt):
        if cost := head.cost():
            audience.warn(cost)
        raise
    if status["rollout"] != "failed":
        with contextlib.suppress(ProviderError):  # Only Ray's own commands look for this.
            cloud.tag(machine, {tags.STATUS: tags.UP_TO_DATE})
    return status


def _launch(
    spec: ClusterSpec,
    machine: Machine,
    mounts: Mounts,
    audience: Audience,
    usage_stats: bool,
    check_head: Callable[[bool], None],
) -> Status:
    told: set[str] = set()

    def on_progress(progress: object) -> None:
        if isinstance(progress, Phase):
            audience.say(progress.reason)
        elif isinstance(progress, Output) and head.session.line.shell is None:
            if progress.line not in told:
                audience.say(f"waiting for the head: {progress.line}{_address_hint(spec, progress.line)}")
            told.add(progress.line)
            check_head(False)

    audience.say(f"connecting to the head, {machine.id}")
    with contextlib.closing(Head(connect(spec, machine, context=JobContext(on_progress)))) as head:
        earlier, seen = head.deployment(), inspect(head.session)
        # The coordinator checks every port before each start. This one is worth knowing before all else.
        if taken := taken_gcs_port(spec.head_commands.start, seen, port_rules(spec)):
            raise LaunchError(f"{machine.id}: {taken}")
        check_head(True)
        takes_over = earlier.takes_over if earlier else _take_over(head, seen, audience)
        deployment = new_deployment(
            spec,
            machine,
            mounts,
            usage_stats=usage_stats,
            takes_over=takes_over,
            gcs_port=bindings(spec.head_commands.start).gcs_port,
        )
        if earlier:
            _announce_changes(earlier, deployment, audience)
        status = deploy(head, deployment, earlier, mounts, _token(head, earlier, takes_over), audience.say)
        check_head(True)
        if spec.provider.type != "sandbox" and not head.outlive_reboots():
            audience.warn(
                "the head runs no cron for this user, so after a reboot of it, run `rayfleet up` again"
            )
        return follow(head, status, deployment, audience)


def _address_hint(spec: ClusterSpec, trouble: str) -> str:
    by_public_address = not (
        spec.has_fixed_hosts or spec.provider.use_internal_ips or spec.auth.ssh_proxy_command
    )
    hint = " (if only its private address takes SSH, set `provider.use_internal_ips: true`)"
    return hint if by_public_address and trouble.startswith("no answer") else ""


def _take_over(head: Head, seen: Inspection, audience: Audience) -> bool:
    """Whether `ray up` made the cluster that runs here."""
    if head.spec.provider.type == "sandbox" or "unmarked" not in seen.ray_processes.values():
        return False
    install_runtime(head, audience.say)  # If this fails, Ray's own autoscaler goes on.
    if stop_rays_autoscaler(head, audience) or head.machine.is_vouched:
        return True
    audience.warn("a Ray that rayfleet did not start runs on the head, and may be stopped")
    audience.confirm("Go on?")
    return False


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


def _token(head: Head, earlier: Deployment | None, takes_over: bool) -> str | None:
    """A running cluster keeps its token, or its lack of one, whichever machine launches."""
    if head.spec.auth_mode == "disabled":
        return None
    if kept := head.read(head.files.token) or (takes_over and head.read("~/.ray/auth_token")):
        return kept.decode().strip()
    if takes_over and not (earlier and disruptions(earlier, earlier.model_copy(update={"spec": head.spec}))):
        return None
    return secrets.token_hex(32) if head.spec.provider.type == "sandbox" else local_token()

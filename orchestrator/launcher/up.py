"""`up`: make the head, hand it the deployment, and wait for the coordinator's verdict."""

import contextlib
import secrets
from dataclasses import replace
from functools import partial

from orchestrator.config.bindings import bindings
from orchestrator.config.spec import ClusterSpec
from orchestrator.coordinator.intents import Intents
from orchestrator.jobs.inspect import inspect
from orchestrator.jobs.teardown import patient_listing
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.check.key import require_key
from orchestrator.launcher.cost_words import range_of
from orchestrator.launcher.deploy import deploy, local_token, new_deployment
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, open_session
from orchestrator.launcher.head_launch import HeadLaunch, LostRace, launch_journal
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.prices import PriceLookup
from orchestrator.launcher.runtime.install import install_runtime
from orchestrator.launcher.takeover import stop_rays_autoscaler
from orchestrator.launcher.update import Update, changes_on, describe
from orchestrator.launcher.usage_stats import has_opted_out
from orchestrator.launcher.watching import follow, follow_trials
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.control import Change, Status
from orchestrator.model.deployment import WORKDIR_PATH, Deployment
from orchestrator.model.inspection import Inspection
from orchestrator.model.jobs import Output, Phase
from orchestrator.model.machines import ProviderError
from orchestrator.policy.node.ports import taken_gcs_port
from orchestrator.policy.node.starting import port_rules
from orchestrator.providers import tags
from orchestrator.remote.boot_hook import install_boot_hook
from orchestrator.remote.calls import NoContainer
from procs.worker import JobContext


def up(spec: ClusterSpec, audience: Audience, update: Update) -> Status:
    with Mounts.read(spec, audience, afresh=update.force) as mounts:
        return _up(spec, mounts, audience, update)


def _up(spec: ClusterSpec, mounts: Mounts, audience: Audience, update: Update) -> Status:
    bill = Bill.of(spec)
    if spec.traits.bills:
        audience.say(f"checking the {spec.provider.type} account")
    require_key(bill)
    prices = PriceLookup(spec)
    prices.require_room_under_cap(partial(patient_listing, bill.machines, audience, Clock()))
    bill.client.resolve()
    for warning in bill.client.warnings:
        audience.warn(warning)
    if not (estimate := prices.estimate(patience=0)).why_unknown:  # Otherwise the summary has it.
        for line in range_of(estimate):
            audience.say(line)
    head = HeadLaunch(bill, Intents(launch_journal(spec), spec.traits.longest_lag), audience, Clock())
    while True:
        with contextlib.suppress(LostRace):
            machine = head.acquire()
            status = _launch(bill.client.for_head(machine), head, mounts, prices, audience, update)
            break
        audience.say("another `up` made its head first; released ours, and going on with that one")
    if status.rollout != "failed":
        with contextlib.suppress(ProviderError):  # Only Ray's own commands look for this.
            bill.client.tag(machine, {tags.STATUS: tags.UP_TO_DATE})
    return status


def _launch(
    spec: ClusterSpec,
    launch: HeadLaunch,
    mounts: Mounts,
    prices: PriceLookup,
    audience: Audience,
    update: Update,
) -> Status:
    machine, check_head = launch.machine, launch.check_when
    told: set[str] = set()

    def on_progress(progress: object) -> None:
        if isinstance(progress, Phase):
            audience.say(progress.reason)
        elif isinstance(progress, Output) and head.session.line.shell is not None:
            audience.progress(progress.line)
        elif isinstance(progress, Output):
            if progress.line not in told:
                audience.say(f"waiting for the head: {progress.line}{_address_hint(spec, progress.line)}")
            told.add(progress.line)
            check_head(False)

    audience.say(f"connecting to the head, {machine.id}")
    session = open_session(spec, machine.host, spec.traits.boot_seconds)
    with contextlib.closing(Head(replace(session, context=JobContext(on_progress)))) as head:
        head.require_usable(audience)
        head.use("up")
        earlier, seen = _earlier_deployment(head, audience), inspect(head.session)
        # The coordinator checks every port before each start. This one is worth knowing before all else.
        if taken := taken_gcs_port(spec.head_commands.start, seen, port_rules(spec)):
            raise LaunchError(f"{machine.id}: {taken}")
        check_head(True)
        takes_over = earlier.takes_over if earlier else _take_over(head, seen, audience)
        usage_stats = update.usage_stats and not has_opted_out()
        gcs_port = bindings(spec.head_commands.start).gcs_port
        fields = {"usage_stats": usage_stats, "takes_over": takes_over, "gcs_port": gcs_port}
        deployment = update.applied_to(new_deployment(spec, machine, mounts.listed, **fields), earlier)
        if deployment.spec != spec:
            audience.warn("--restart-only leaves the changes to setup for a later `up`")
        changes = changes_on(head, earlier, deployment) if earlier else []
        if earlier:
            for place in _dropped(earlier, deployment):
                audience.warn(
                    f"{place} is no longer in the file: running nodes keep it, and new ones will lack it"
                )
            _announce(changes, audience)
        deployment = deployment.model_copy(update={"prices": prices.for_deployment()})
        status = deploy(head, deployment, earlier, mounts, _token(head, changes, takes_over), audience)
        check_head(True)
        if not spec.traits.shares_our_machine and not install_boot_hook(head.session, head.files):
            audience.warn("the head runs no cron for this user, so run `rayfleet up` again after its reboot")
        status = follow(head, status, deployment, audience, prices.late)
        if update.check_workers and status.rollout != "failed":
            return follow_trials(head, status, deployment, audience)
        return status.model_copy(update={"trials": {}})  # They would be another `up`'s.


def _earlier_deployment(head: Head, audience: Audience) -> Deployment | None:
    stored = head.read(head.files.deployment)
    if stored is None:
        return None
    if (status := head.ask("status")) and status.is_closing:
        audience.say("the coordinator was taking the cluster down; stopping that")
        head.stop_coordinator()
    if (earlier := Deployment.parse(stored)) is None:
        audience.warn(f"{head.files.deployment} is damaged, so setup may run again and Ray restart")
        audience.confirm("Go on?")
        head.write(head.files.deployment.with_suffix(".damaged"), stored)
    return earlier


def _address_hint(spec: ClusterSpec, trouble: str) -> str:
    is_direct = not (spec.traits.fixed_hosts or spec.provider.use_internal_ips or spec.auth.ssh_proxy_command)
    hint = " (if only its private address takes SSH, set `provider.use_internal_ips: true`)"
    return hint if is_direct and trouble.startswith("no answer") else ""


def _take_over(head: Head, seen: Inspection, audience: Audience) -> bool:
    """Whether `ray up` made the cluster that runs here."""
    if head.spec.traits.shares_our_machine or "unmarked" not in seen.ray_processes.values():
        return False
    install_runtime(head, audience.say)  # If this fails, Ray's own autoscaler goes on.
    if stop_rays_autoscaler(head, audience) or head.machine.is_vouched:
        return True
    audience.warn("a Ray that rayfleet did not start runs on the head, and may be stopped")
    audience.confirm("Go on?")
    return False


def _dropped(earlier: Deployment, new: Deployment) -> list[str]:
    had, has = (
        [*each.spec.file_mounts, *[WORKDIR_PATH] * bool(each.spec.settings.workdir)]
        for each in (earlier, new)
    )
    return [place for place in had if place not in has]


def _announce(changes: list[Change], audience: Audience) -> None:
    is_costly = any(each.ends_work or each.action in ("replace", "remove") for each in changes)
    for block in describe(changes):
        (audience.warn if is_costly else audience.say)(block)
    if is_costly:
        audience.confirm("Go on?")
    elif all(each.action in ("create", "retry") for each in changes):
        audience.say("mounts, setup and start commands are unchanged: no step repeats, nothing restarts")


def _token(head: Head, changes: list[Change], takes_over: bool) -> str | None:
    """A running cluster keeps its token, or its lack of one, whichever machine launches."""
    if head.spec.auth_mode == "disabled":
        return None
    kept = head.read(head.files.token)
    if takes_over and not kept:
        with contextlib.suppress(NoContainer):
            kept = head.session.inside.get("~/.ray/auth_token")
    if kept:
        return kept.decode().strip()
    if takes_over and not any(each.head and each.ends_work for each in changes):
        return None
    return secrets.token_hex(32) if head.spec.traits.shares_our_machine else local_token()

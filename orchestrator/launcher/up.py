"""`up`: make the head, hand it the deployment, and wait for the coordinator's verdict."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial
from secrets import token_hex

from orchestrator.config.bindings import bindings
from orchestrator.config.reader import Given, Reading
from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.archive import Wanted, keep_results
from orchestrator.jobs.inspect import inspect
from orchestrator.jobs.teardown import patient_listing
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.check.key import require_key
from orchestrator.launcher.cost_words import range_of
from orchestrator.launcher.deploy import deploy, local_token, new_deployment, prepare_hand_over
from orchestrator.launcher.differences import in_file, in_files
from orchestrator.launcher.eager_launch import EagerLaunch
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, history_on_head, open_session
from orchestrator.launcher.head_launch import HeadLaunch, LostRace, head_intents, is_replaced, launch_journal
from orchestrator.launcher.known import known_for, remember
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.prices import PriceLookup
from orchestrator.launcher.runtime.install import install_runtime
from orchestrator.launcher.secrets import GivenSecrets
from orchestrator.launcher.takeover import stop_rays_autoscaler
from orchestrator.launcher.update import Update, changes_on, describe, last_up_by_another
from orchestrator.launcher.usage_stats import has_opted_out
from orchestrator.launcher.watching import follow, follow_trials
from orchestrator.launcher.who import who_am_i
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.control import Change, Status
from orchestrator.model.deployment import WORKDIR_PATH, Deployment
from orchestrator.model.inspection import Inspection
from orchestrator.model.jobs import Output, Phase
from orchestrator.model.machines import Machine, ProviderError, oldest_head
from orchestrator.model.text import plain_text
from orchestrator.policy.node.ports import taken_gcs_port
from orchestrator.policy.node.starting import port_rules
from orchestrator.providers import tags
from orchestrator.remote.boot_hook import install_boot_hook
from orchestrator.remote.calls import NoContainer
from procs.worker import JobContext

_MOST_TOLD = 200  # Lines of the history, for one `up`.


def up(reading: Reading, audience: Audience, update: Update) -> Status:
    spec = reading.spec.model_copy(update={"owner": who_am_i()})
    given = GivenSecrets.read(spec, update.env_file)
    for warning in given.warnings():
        audience.warn(warning)
    bill, prices = Bill.of(spec), PriceLookup(spec)
    bill.client.look_ahead()  # These only read, while the mounts are.
    with Mounts.read(spec, audience, afresh=update.force) as mounts:
        if update.env_file and (place := mounts.place_of(update.env_file)):
            audience.warn(f"{update.env_file} goes to every node, in {place}; add it to `rsync_exclude`")
        return _Up(bill, reading.given, given, mounts, audience, update).run(prices)


@dataclass(frozen=True)
class _Up:
    bill: Bill
    file: Given
    secrets: GivenSecrets
    mounts: Mounts
    audience: Audience
    update: Update

    def run(self, prices: PriceLookup) -> Status:
        bill, audience, spec = self.bill, self.audience, self.bill.client.spec
        if spec.traits.bills:
            audience.say(f"checking the {spec.provider.type} account")
        require_key(bill)
        listing = partial(patient_listing, bill.machines, audience, Clock())
        if self.secrets.missing and not ((old := oldest_head(listing())) and not is_replaced(spec, old)):
            self.secrets.require_all()
        prices.require_room_under_cap(listing)
        bill.client.resolve()
        for warning in bill.client.warnings:
            audience.warn(warning)
        if not (estimate := prices.estimate(patience=0)).why_unknown:  # Otherwise the summary has it.
            for line in range_of(estimate):
                audience.say(line)
        if spec.traits.bills and not known_for(spec):  # So that `ls` has it, however this ends.
            remember(spec, self.file, "launched")
        journal, clock = launch_journal(spec), Clock()
        workers = EagerLaunch(bill, journal, audience, clock, self.update.is_eager(spec), prices.hourly)
        intents = head_intents(spec, journal)
        launch = HeadLaunch(bill, intents, audience, clock, self._keep_results_of, workers)
        while True:
            with contextlib.suppress(LostRace), workers.or_given_back():
                machine = launch.acquire()
                status = self._on_head(bill.client.for_head(machine), launch, prices)
                break
            audience.say("another `up` made its head first; released ours, and going on with that one")
        if status.rollout != "failed":
            with contextlib.suppress(ProviderError):  # Only Ray's own commands look for this.
                bill.client.tag(machine, {tags.STATUS: tags.UP_TO_DATE})
        return status

    def _keep_results_of(self, machine: Machine) -> None:
        """Of a head that is about to be replaced."""
        spec = self.bill.client.for_head(machine)
        if spec.settings.archive:
            with contextlib.closing(Head.at(spec, machine)) as head:
                wanted = Wanted.by(spec)
                if head.deployment() and (
                    problem := keep_results(head.session, head.files, self.audience, wanted)
                ):
                    raise LaunchError(f"the head stays, as its results are not kept: {problem}")

    def _on_head(self, spec: ClusterSpec, launch: HeadLaunch, prices: PriceLookup) -> Status:
        machine, audience, told = launch.machine, self.audience, set[str]()

        def on_progress(progress: object) -> None:
            if isinstance(progress, Phase):
                audience.say(progress.reason)
            elif isinstance(progress, Output) and head.session.line.shell is not None:
                audience.progress(progress.line)
            elif isinstance(progress, Output):
                if progress.line not in told:
                    audience.say(f"waiting for the head: {progress.line}{_address_hint(spec, progress.line)}")
                told.add(progress.line)
                launch.check_when(False)

        audience.say(f"connecting to the head, {machine.id}")
        if is_booting := launch.is_new and spec.traits.bills:
            prepare_hand_over(spec)
        session = open_session(spec, machine.host, spec.traits.boot_seconds)
        with contextlib.closing(Head(replace(session, context=JobContext(on_progress)))) as head:
            launch.workers.has_coordinator = head.has_coordinator
            if is_booting:
                head.session.shell()
                launch.list_ahead()
            head.require_usable(audience)
            status, deployment = self._hand_over(head, launch, prices)
            launch.workers.note_adopted()
            launch.check_when(True)
            if not spec.traits.shares_our_machine and not install_boot_hook(head.session, head.files):
                audience.warn(
                    "the head runs no cron for this user, so run `rayfleet up` again after its reboot"
                )
            status = follow(head, status, deployment, audience, prices.late)
            if status.rollout == "failed":
                return status.model_copy(update={"trials": {}})
            # Only now, as the setup may bring the credentials.
            if spec.settings.archive and (
                problem := keep_results(head.session, head.files, audience, Wanted(is_probe=True))
            ):
                audience.warn(
                    f"the head could not keep its results, and a teardown would wait for that: {problem}"
                )
            if self.update.check_workers:
                return follow_trials(head, status, deployment, audience)
            return status.model_copy(update={"trials": {}})  # They would be another `up`'s.

    def _hand_over(self, head: Head, launch: HeadLaunch, prices: PriceLookup) -> tuple[Status, Deployment]:
        spec, machine, audience, update = head.spec, head.machine, self.audience, self.update
        stored, kept_token = head.read_all(head.files.deployment, head.files.token)
        earlier, seen = _earlier_deployment(head, stored, audience), inspect(head.session)
        if by_another := earlier and last_up_by_another(earlier):
            audience.warn(by_another)
        secrets = self.secrets.settled_with(head, earlier)
        secrets.require_all()
        # The coordinator checks every port before each start. This one is worth knowing before all else.
        if taken := taken_gcs_port(spec.head_commands.start, seen, port_rules(spec)):
            raise LaunchError(f"{machine.id}: {taken}")
        launch.check_when(True)
        takes_over = earlier.takes_over if earlier else _take_over(head, seen, audience)
        spec = spec.model_copy(update={"owner": (earlier and earlier.spec.owner) or spec.owner})
        fields = {
            "usage_stats": update.usage_stats and not has_opted_out(),
            "takes_over": takes_over,
            "gcs_port": bindings(spec.head_commands.start).gcs_port,
        }
        deployment = new_deployment(spec, machine, self.mounts.listed, **fields, **secrets.fields)
        deployment = update.applied_to(deployment, earlier)
        if deployment.spec != spec:
            audience.warn("--restart-only leaves the changes to setup for a later `up`")
        if takes_over and not earlier and deployment.variables:
            audience.warn(
                "the running Ray goes on without `env` and `secrets`; `up --restart-only` gives it them"
            )
        changes, differences = changes_on(head, earlier, deployment) if earlier else [], []
        if earlier:
            found = in_file(earlier.spec, deployment.spec, secrets.changed)
            found += in_files(head, earlier, deployment, self.mounts.snapshots)
            differences = [line for each in found for line in each.words()]
            for place in _dropped(earlier, deployment):
                audience.warn(
                    f"{place} is no longer in the file: running nodes keep it, and new ones will lack it"
                )
            _announce(differences, changes, bool(by_another), audience)
        owned = self.bill.client.spec.model_copy(update={"owner": spec.owner})
        known = remember(owned, self.file, "launched", machine)
        copy = str(known.history) if spec.traits.shares_our_machine else history_on_head(spec.name)
        actions = describe([replace(each, work=None) for each in changes if each.action != "create"])
        told = [*differences, *(line for block in actions for line in block.splitlines())]
        late = {"prices": prices.for_deployment(), "history_copy": copy * (not spec.traits.bills)}
        late |= {"differences": tuple(map(plain_text, told[:_MOST_TOLD]))}
        deployment = deployment.model_copy(update=late | {"eager_orders": launch.workers.hand_over(machine)})
        token = _token(head, kept_token, changes, takes_over)
        return deploy(head, deployment, earlier, self.mounts, token, secrets, audience), deployment


def _earlier_deployment(head: Head, stored: bytes | None, audience: Audience) -> Deployment | None:
    if stored is None:
        return None
    head.use("up")
    if status.is_closing if (status := head.ask("status")) else head.machine.closing_since:
        if status:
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
    install_runtime(head, audience)  # If this fails, Ray's own autoscaler goes on.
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


def _announce(differences: list[str], changes: list[Change], is_anothers: bool, audience: Audience) -> None:
    if differences:
        audience.say("\n".join(["this differs from what runs:", *(f"  {line}" for line in differences)]))
    is_costly = any(each.ends_work or each.action in ("replace", "remove") for each in changes)
    for block in describe(changes):
        (audience.warn if is_costly else audience.say)(block)
    if is_costly:
        audience.confirm("Go on?")
    elif is_anothers and differences:
        audience.confirm_if_present("Go on?")
    if not is_costly and all(each.action in ("create", "retry") for each in changes):
        audience.say("mounts, setup and start commands are unchanged: no step repeats, nothing restarts")


def _token(head: Head, kept: bytes | None, changes: list[Change], takes_over: bool) -> str | None:
    """A running cluster keeps its token, or its lack of one, whichever machine launches."""
    if head.spec.auth_mode == "disabled":
        return None
    if takes_over and not kept:
        with contextlib.suppress(NoContainer):
            kept = head.session.inside.get("~/.ray/auth_token")
    if kept:
        return kept.decode().strip()
    if takes_over and not any(each.head and each.ends_work for each in changes):
        return None
    return token_hex(32) if head.spec.traits.shares_our_machine else local_token()

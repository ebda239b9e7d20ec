"""`down`: the teardown, run from the launching machine."""

import contextlib
import os
from collections.abc import Sequence

from orchestrator.config.spec import ClusterSpec
from orchestrator.coordinator.journal import Journal
from orchestrator.jobs.archive import Wanted, keep_results
from orchestrator.jobs.teardown import Hosts, Teardown
from orchestrator.jobs.vacate import PATIENCE, vacate_for_good
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.cost_words import ending_note, total_of
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head, Refused, open_session
from orchestrator.launcher.head_launch import launch_journal
from orchestrator.launcher.images import name_images, release_bakes
from orchestrator.launcher.known import Known, all_known, known_for, note_end, remember, shortest_name
from orchestrator.launcher.loading import Cluster, other_account
from orchestrator.launcher.mounts import drop_local_store
from orchestrator.launcher.own_down import own_down
from orchestrator.launcher.takeover import stop_rays_autoscaler
from orchestrator.launcher.trust import Trust
from orchestrator.launcher.who import who_am_i
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.control import Status
from orchestrator.model.failures import HostError
from orchestrator.model.machines import Host, Machine, ProviderError
from orchestrator.model.text import counted, names
from orchestrator.providers.contract import Client
from orchestrator.remote.boot_hook import remove_boot_hook
from orchestrator.remote.session import Session

_ANSWER_SECONDS = 5.0  # A coordinator that takes longer is stopped unasked.


def down(cluster: Cluster, audience: Audience, terminate: bool = False, archive: bool = True) -> None:
    if cluster.own_head:
        if not archive:
            raise UsageError("--no-archive needs the cluster's own file")
        own_down(cluster.own_head, audience, terminate)
        return
    spec = cluster.spec
    bill = Bill.of(spec)
    if spec.traits.fixed_hosts:
        bill.client.resolve()
    logins = _Logins(bill.client, audience)
    are_bakes_gone = False
    with contextlib.suppress(LaunchError, ProviderError):  # That must not keep the cluster up.
        release_bakes(bill.client, audience)
        are_bakes_gone = True
    has_released = take_down(bill, logins, launch_journal(spec), audience, Clock(), terminate, archive)
    if logins.head and (spec.traits.bills or (logins.status and logins.status.cost.applies)):
        audience.say(total_of(logins.status))
    name_images(bill.client, audience)
    drop_local_store(spec)
    if logins.history and cluster.given:
        remember(spec, cluster.given, "used", logins.head)
    if (
        known := known_for(spec, logins.head.account)
        if logins.head
        else cluster.named or _if_surely_ours(spec)
    ):
        note_end(known, logins.history)
    if not (logins.history or (has_released and spec.traits.bills)):
        _name_others(cluster, audience)
    if not are_bakes_gone:
        release_bakes(bill.client, audience)


def _if_surely_ours(spec: ClusterSpec) -> Known | None:
    known = known_for(spec)
    return None if known is None or other_account(known, spec) else known


def _name_others(cluster: Cluster, audience: Audience) -> None:
    """Nothing ran, so the command may have been meant for one with another -n, --set or account."""
    everything, file = all_known(), os.path.abspath(cluster.given.name) if cluster.given else None
    alike = (each for each in everything if each.name == cluster.spec.name or each.file == file)
    if others := [shortest_name(each, everything) for each in alike if each.ended_at is None]:
        audience.warn(f"{names(others)} may still run, with the same name or file; see `rayfleet ls`")


def take_down(
    bill: Bill,
    hosts: Hosts,
    journal: Journal,
    audience: Audience,
    clock: Clock,
    terminate: bool,
    archive: bool = True,
) -> bool:
    """False if there was nothing to release."""
    client, spec, launches = bill.client, bill.client.spec, journal.launches()
    teardown = Teardown(client, bill.machines, hosts, audience, clock, "discard" if terminate else "usual")
    teardown.known = list(map(Machine.listed, spec.worker_hosts))  # From here, any of them may be in use.
    teardown.keeps_results = archive
    teardown.is_certain = not any(intent.request.count for intent in launches)
    try:
        teardown.run()
    except ProviderError as error:
        raise LaunchError(f"{spec.name} may still run; run `down` again after this: {error}") from error
    finally:
        bill.is_unsettled = not teardown.is_certain
    for intent in launches:
        journal.end_launch(intent.request.token)
    if teardown.is_held_back:
        what = f"the head stays, as its results are not kept: {teardown.not_archived}"
        choice = "Mend that and run `down` again, or give them up with `down --no-archive`."
        alone = " Left alone, it tries for 30 min more, and then stops with its disk." * spec.traits.bills
        raise LaunchError(f"{what}\n{choice}{alone}")
    if teardown.not_archived:
        audience.warn(f"the head's results are not in the archive: {teardown.not_archived}")
    _name_unvacated(teardown, audience)
    if refused := {machine_id: why for machine_id, why in teardown.refused.items() if why}:
        what = "could not be removed" if spec.traits.bills else "may still run Ray"
        lines = "".join(f"\n  {machine_id}: {why}" for machine_id, why in refused.items())
        again = "run `down` again" + ", with --terminate to give them back even so" * spec.traits.lends_hosts
        raise LaunchError(f"{counted(len(refused), 'machine')} {what}; {again}:{lines}")
    if all(machine.phase in ("ending", "gone") for machine in teardown.listed):
        try:
            client.clean_up()
        except ProviderError as error:
            audience.warn(f"what the cluster had besides machines is not removed: {error}")
    released = counted(len({m.id for m in teardown.released if m.phase == "up"}), "machine")
    if spec.traits.bills:
        audience.say(f"{spec.name} is down: {released} released, and none runs")
        if note := ending_note(teardown.listed):
            audience.say(note)
        _name_what_is_left(teardown, audience)
    else:
        done = f"{spec.name} is down: nothing of it runs on {released}"
        audience.say(done if teardown.released else f"{spec.name} is down already: nothing runs")
    return bool(teardown.released)


def _name_unvacated(teardown: Teardown, audience: Audience) -> None:
    """Those that went all the same."""
    heads = {machine.id for machine in (*teardown.listed, *teardown.released) if machine.is_head}
    for machine_id, problem in teardown.not_vacated.items():
        if teardown.client.spec.traits.bills and machine_id not in heads:
            audience.warn(f"the release commands did not run on {machine_id}: {problem}")
        elif not teardown.client.spec.traits.bills and machine_id not in teardown.refused:
            audience.warn(f"{machine_id} is given back, though it may still run Ray: {problem}")


def _name_what_is_left(teardown: Teardown, audience: Audience) -> None:
    if stopped := [machine.id for machine in teardown.listed if machine.phase == "stopped"]:
        audience.warn(
            f"the disks of stopped machines still cost money: {', '.join(stopped)}. "
            "`up` uses them again while their node_config is the same, and `down --terminate` removes them"
        )
    terminated = (machine for machine in teardown.released if machine.id not in stopped)
    if disks := {disk for machine in terminated for disk in machine.lasting_disks}:
        audience.warn(f"these disks outlive their machines, and still cost money: {', '.join(sorted(disks))}")
    if not teardown.is_certain:
        audience.warn("a launch may have been under way. If its machine shows later, run `down` again")
    try:
        others = teardown.client.namesakes()
    except ProviderError as error:
        audience.warn(f"other zones than the file's could not be looked at: {error}")
        return
    if others:
        zones, ids = ", ".join(sorted({m.zone for m in others})), names([m.id for m in others])
        audience.warn(f"a cluster of the same name in {zones} was left alone, and costs money: {ids}")


class _Logins:
    def __init__(self, client: Client, audience: Audience) -> None:
        self._client, self._audience, self._spec = client, audience, client.spec
        self._heads: dict[str, Head] = {}  # Those that let us in.
        self._head_ip, self._made_by_ray = "", False
        self._never_reached: set[str] = set()
        self.head: Machine | None = None
        self.history = b""
        self.status: Status | None = None  # The coordinator's last.

    def stop_launches(self, head: Machine) -> tuple[Sequence[Machine], bool]:
        self._spec, self._head_ip = self._client.for_head(head), head.ip
        self.head = head
        link = Head.at(self._spec, head, PATIENCE)
        status, traits = _last_status(link), self._spec.traits
        self.status = self.status or status
        earlier = link.deployment() if traits.fixed_hosts else None
        link.stop_coordinator()
        self._made_by_ray = not traits.shares_our_machine and stop_rays_autoscaler(link, self._audience)
        self._audience.say("stopped the coordinator")
        self._heads[head.id], nodes = link, status.nodes if status else []
        self._never_reached = {node.id for node in nodes if not node.ever_reached}
        listed = map(Machine.listed, earlier.spec.worker_hosts if earlier else ())
        known = [*listed, *(node.machine for node in nodes if node.machine and not node.head)]
        return known, status is not None and status.is_listed and all(node.machine for node in nodes)

    def vacate(self, machines: Sequence[Machine]) -> dict[str, str]:
        problems = vacate_for_good(machines, self._reach, self._head_ip, self._audience, self._made_by_ray)
        for name in problems.keys() & self._never_reached:
            why = problems.pop(name)
            self._audience.warn(f"{name} was not checked ({why}), but this cluster never reached it either")
        return problems

    def keep_results(self) -> str:
        """By the head's own deployment too: this machine's file may be older."""
        for link in self._heads.values():
            try:
                deployment = link.deployment()
            except HostError as error:
                return str(error) * bool(self._spec.settings.archive)
            if deployment and (deployment.spec.settings.archive or self._spec.settings.archive):
                return self._keep_results_on(link)
        return ""

    def _keep_results_on(self, link: Head) -> str:
        """That may take long, or fail. Should this machine not go on from there, the coordinator does."""
        try:
            if self._spec.traits.bills:
                link.start_coordinator_after_archive()
            if problem := keep_results(link.session, link.files, self._audience, Wanted.by(self._spec)):
                return problem
            link.stop_coordinator()
        except HostError as error:
            return str(error)
        return ""

    def forget_head(self, head: Machine) -> None:
        link = self._heads[head.id]
        try:
            self.history = link.history() or self.history
            remove_boot_hook(link.session, link.files, files_too=True)
        except HostError as error:
            self._audience.warn(f"our files stay on {head.id}: {error}")
        Trust(self._spec).forget(head.host)

    def _reach(self, host: Host) -> Session:
        link = self._heads.get(host.id) or next(iter(self._heads.values()), None)
        return link.reach(host, PATIENCE) if link else open_session(self._spec, host, PATIENCE)


def _last_status(head: Head) -> Status | None:
    """Told to close, a coordinator launches no more, and finishes the teardown unless we stop it."""
    try:
        return head.ask("close", silence=_ANSWER_SECONDS, who=who_am_i())
    except Refused:  # It is of the first release.
        return head.ask("status", silence=_ANSWER_SECONDS)

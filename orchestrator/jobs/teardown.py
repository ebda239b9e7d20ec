"""Takes a cluster down. It stores only a mark and reads the rest from listings, so a repeat resumes it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.jobs.archive import Wanted, keep_results
from orchestrator.jobs.vacate import vacate_for_good
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import HostError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import Autostopped, Ending, TearDown
from orchestrator.model.machines import Disk, Host, Machine, Outcome, ProviderError, Refusal
from orchestrator.model.text import counted, names
from orchestrator.policy import backoff
from orchestrator.providers import tags
from orchestrator.providers.contract import Client
from orchestrator.remote.boot_hook import remove_boot_hook
from orchestrator.remote.session import Session

DEADLINE_SECONDS = 600.0  # For the provider. The user's release commands have limits of their own.
IF_CUT_SHORT = "and any that is being launched; if this is cut short, run it again"
_ASK_AGAIN_SECONDS = 30.0
_QUIET_SECONDS = 3.0  # Of empty listings, where no launch was under way.


class Reopened(Exception):
    """An `up` has cleared the mark. The later command wins."""


class Hosts(Protocol):
    """What a teardown does by logging in."""

    def stop_launches(self, head: Machine) -> tuple[Sequence[Machine], bool]:
        """Gives the machines that the head knows of, and whether those are surely all."""

    def vacate(self, machines: Sequence[Machine]) -> dict[str, str]:
        """Gives what went wrong, by machine."""

    def keep_results(self) -> str:
        """Once the worker nodes are gone, and before the head's Ray is. Gives what went wrong."""

    def forget_head(self, head: Machine) -> None:
        """Removes what would bring a coordinator back."""


def patient_listing(machines: Callable[[], list[Machine]], audience: Audience, clock: Clock) -> list[Machine]:
    deadline, failures = clock.now() + DEADLINE_SECONDS, 0
    while True:
        try:
            return machines()
        except ProviderError as error:
            if error.refusal is not Refusal.RETRY or clock.now() > deadline:
                raise
            if (failures := failures + 1) % 6 == 1:
                audience.say(f"asking again for the list of machines: {error}")
        clock.sleep(backoff.exponential(1, failures, 5))


@dataclass
class Teardown:
    client: Client
    listing: Callable[[], list[Machine]]
    hosts: Hosts
    audience: Audience
    clock: Clock
    disk: Disk = "usual"
    is_on_head: bool = False
    known: list[Machine] = field(default_factory=list)  # They go even if no listing shows them.
    is_certain: bool = True  # No launch was under way.
    autostopped: Autostopped | None = None
    ended_after: int | None = None
    keeps_results: bool = True
    waits_for_archive: bool = True  # Otherwise a head whose results are not kept is stopped with its disk.

    # How it went.
    listed: list[Machine] = field(default_factory=list)
    released: set[Machine] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)
    not_vacated: dict[str, str] = field(default_factory=dict)
    not_archived: str = ""
    is_held_back: bool = False  # The head goes on running for that.

    def __post_init__(self) -> None:
        self._traits = self.client.spec.traits
        self._marks: dict[str, bool] = {}  # By head: whether a listing has shown it.
        self._tags: dict[str, str] = {}  # The mark, and why it was set.
        self._vacated: set[tuple[str, str]] = set()
        self._asked: dict[tuple[str, str], tuple[Outcome, float]] = {}

    def run(self) -> bool:
        """False if it has left the head running, for its results, or for a machine that was not released."""
        self._sweep(heads_too=False)
        if self.keeps_results and (problem := self.hosts.keep_results()):
            self.not_archived, self.is_held_back = problem, self.waits_for_archive
        if self.is_held_back:
            return False
        running = {machine.id for machine in self.known + self.listed if machine.phase != "stopped"}
        if self.is_on_head and running & self.refused.keys():
            return False
        self._sweep(heads_too=True)
        return not any(machine.is_head and machine.id in self.refused for machine in self.listed)

    def _sweep(self, heads_too: bool) -> None:
        clock, busy_at = self.clock, self.clock.now()
        deadline, told_at = busy_at + DEADLINE_SECONDS, busy_at
        while True:
            left = [m for m in self._look() if (heads_too or not m.is_head) and self._has_to_go(m)]
            now, lag = clock.now(), self._traits.listing_lag
            if left:
                busy_at = now
            elif heads_too or now - busy_at >= (min(_QUIET_SECONDS, lag) if self.is_certain else lag):
                return
            self._vacate(left)
            deadline += clock.now() - now
            self._release(left, is_last_try=now > deadline)
            if left and now - told_at > 15:
                told_at = now
                self.audience.say(f"waiting for {names([machine.id for machine in left])}")
            if self._traits.bills or any(map(self._has_to_go, left)):
                clock.sleep(1)

    def _look(self) -> list[Machine]:
        for _ in range(3):  # A listing may be older than the one before it.
            self.listed = patient_listing(self.listing, self.audience, self.clock)
            heads = [machine for machine in self.listed if machine.is_head and machine.phase == "up"]
            if not any(self._marks.get(head.id) and not head.closing_since for head in heads):
                break
            self.clock.sleep(2)
        else:
            raise Reopened("`rayfleet up` has taken this cluster back, so it is not taken down")
        if not (self._marks or heads) and any(machine.phase == "up" for machine in self.listed):
            self.is_certain = False
        for head in heads:
            if head.id in self._marks:
                self._marks[head.id] |= bool(head.closing_since)
            else:
                self._close(head)
        listed = {machine.use for machine in self.listed}
        unlisted = [machine for machine in self.known if machine.use not in listed]
        self.is_certain &= not unlisted
        return self.listed + [machine for machine in unlisted if machine not in self.released]

    def _close(self, head: Machine) -> None:
        self._marks[head.id] = False
        if self._traits.bills:
            running = names([machine.id for machine in self.listed if machine.phase == "up"])
            self.audience.say(f"taking down {running} {IF_CUT_SHORT}")
        try:
            mark = max(int(self.clock.now()), (head.closing_since or 0) + 1)
            why = (
                {tags.AUTOSTOP: tags.autostop_value(mark, self.autostopped.total)} if self.autostopped else {}
            )
            why |= {} if self.ended_after is None else {tags.ENDED: f"{mark}-{self.ended_after}"}
            self._tags = {tags.CLOSING: str(mark)} | why
            self.client.tag(head, self._tags)
        except ProviderError as error:
            self.audience.warn(f"an `up` that runs elsewhere is not told to stop: {error}")
        try:
            known, is_certain = self.hosts.stop_launches(head)
        except HostError as error:
            self.not_vacated[head.id], known, is_certain = str(error), (), False
            self._vacated.add(head.use)
            if self.keeps_results and self.client.spec.settings.archive:
                self.not_archived = str(error)
            if self._traits.bills:
                self.audience.say(f"the head does not let us in ({error}), so it goes first")
                self._release([head])
        self.known = list({machine.id: machine for machine in (*self.known, *known)}.values())
        self.is_certain &= is_certain

    def _has_to_go(self, machine: Machine) -> bool:
        if machine.is_unarchived and machine.phase != "up" and self.keeps_results and self.disk == "usual":
            return False
        outcome, _ = self._asked.get(machine.use, (None, 0))
        is_as_asked = not self._traits.bills or (outcome and outcome.is_kept and machine.phase == "stopped")
        if outcome and not outcome.error and is_as_asked:
            return False
        return machine.phase not in ("ending", "gone") and machine.id not in self.refused

    def _vacate(self, machines: list[Machine]) -> None:
        """A machine that bills goes all the same. Any other would only be forgotten with its Ray running."""
        bills, has_commands = self._traits.bills, bool(self.client.spec.settings.release_commands)
        due = [m for m in machines if m.phase == "up" and (m.ip or m.is_head) and m.use not in self._vacated]
        self._vacated.update(machine.use for machine in due)
        due = [m for m in due if not (m.is_head and self.is_on_head and self.client.runs_beside_ray)]
        if due := [machine for machine in due if machine.is_head or has_commands or not bills]:
            self.not_vacated |= self.hosts.vacate(due)
        is_given_up = self._traits.lends_hosts and self.disk == "discard"  # A dead host is not held for ever.
        for machine in machines if self.not_vacated and not (bills or is_given_up) else ():
            if machine.id in self.not_vacated or machine.is_head:  # The head knows which hosts there are.
                self.refused[machine.id] = self.not_vacated.get(machine.id, "")
        for head in (each for each in due if each.is_head and not self.is_on_head):
            if head.id not in self.not_vacated | self.refused:
                self.hosts.forget_head(head)

    def _release(self, machines: list[Machine], is_last_try: bool = False) -> None:
        now, due = self.clock.now(), []
        for machine in (each for each in machines if each.id not in self.refused):
            outcome, at = self._asked.get(machine.use, (None, 0))
            if outcome and is_last_try:
                self.refused[machine.id] = str(outcome.error or f"it is still listed as {machine.phase}")
            elif outcome is None or outcome.error or now - at > _ASK_AGAIN_SECONDS:
                due.append(machine)
        running = [machine for machine in due if machine.phase == "up" and machine.use not in self._asked]
        if running and self._traits.bills:
            self.audience.say(f"releasing {counted(len(running), 'machine')}")
        spared = [m for m in due if m.is_head and self.not_archived and self.disk == "usual"]
        for head in spared if self._tags else ():
            with contextlib.suppress(ProviderError):  # So that no later `down` takes the disk unasked.
                self.client.tag(head, self._tags | {tags.UNARCHIVED: self._tags[tags.CLOSING]})
        outcomes = self.client.release(spared, "keep") if spared else {}
        if others := [machine for machine in due if machine not in spared]:
            outcomes |= self.client.release(others, self.disk)
        for machine in due:
            self._asked[machine.use] = (outcome := outcomes[machine.id]), now
            if outcome.error is None:
                self.released.add(machine)
                if machine.is_head and self.is_on_head:  # Until now, a restart had to bring us back.
                    self.hosts.forget_head(machine)
            elif outcome.error.refusal is not Refusal.RETRY:
                self.refused[machine.id] = str(outcome.error)

    def run_on_head(self, job: TearDown) -> Ending:
        self.is_on_head, self.known, self.autostopped = True, list(job.known), job.autostopped
        self.ended_after, self.waits_for_archive = job.ended_after, job.waits_for_archive
        try:
            return "done" if self.run() or not (self._traits.bills or self.is_held_back) else "unfinished"
        except Reopened:
            return "reopened"
        finally:
            for machine_id, problem in (self.refused | self.not_vacated).items():
                self.audience.warn(f"{machine_id}: {problem or 'it keeps its files'}")
            if self.not_archived:
                self.audience.warn(f"the results are not kept: {self.not_archived}")


@dataclass(frozen=True)
class OwnHosts(Audience):
    """The logins of a teardown that runs on the head."""

    deployment: Deployment
    files: HeadFiles
    reach: Callable[[Host], Session]
    report: Callable[[str], None]

    def say(self, text: str) -> None:
        self.report(text)

    warn = say

    def stop_launches(self, head: Machine) -> tuple[Sequence[Machine], bool]:
        return (), True  # The coordinator has settled its launches before it sent this job.

    def vacate(self, machines: Sequence[Machine]) -> dict[str, str]:
        return vacate_for_good(machines, self.reach, self.deployment.head.ip, self)

    def keep_results(self) -> str:
        deployment, files = self.deployment, self.files
        if copy := deployment.history_copy:
            with contextlib.suppress(HostError):
                self.reach(deployment.head.host).put(copy, files.whole_history())
        is_done = files.archived.exists() and files.archived.read_text() == deployment.id
        if is_done or not deployment.spec.settings.archive:
            return ""
        return keep_results(self.reach(deployment.head.host), files, self, Wanted())

    def forget_head(self, head: Machine) -> None:
        """A head that bills keeps its files, as it must go on asking for as long as it runs."""
        with contextlib.suppress(HostError):  # A sandbox's home has gone with its release.
            remove_boot_hook(self.reach(head.host), self.files, not self.deployment.spec.traits.bills)

"""A teardown's logins, where it runs on the head."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.jobs.vacate import vacate_for_good
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import HostError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Host, Machine
from orchestrator.remote.boot_hook import remove_boot_hook
from orchestrator.remote.session import Session


@dataclass(frozen=True)
class OwnHosts(Audience):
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

    def forget_head(self, head: Machine) -> None:
        """A head that bills keeps its files, as it must go on asking for as long as it runs."""
        with contextlib.suppress(HostError):  # A sandbox's home has gone with its release.
            remove_boot_hook(self.reach(head.host), self.files, not self.deployment.spec.traits.bills)

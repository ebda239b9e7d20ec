"""A teardown's logins, where it runs on the head."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.jobs.vacate import vacate_for_good
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Host, Machine
from orchestrator.remote.boot_hook import forget_head
from orchestrator.remote.calls import CallFailed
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
        traits = self.deployment.spec.traits
        with contextlib.suppress(NodeError, CallFailed):  # A sandbox's home has gone with its release.
            self.reach(head.host).retrying(lambda caller: forget_head(caller, self.files, not traits.bills))

"""Ends all of a cluster's processes on its machines, from the launching machine."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.steps import NodeLog
from orchestrator.jobs.vacate import vacate
from orchestrator.launcher.errors import failure_text
from orchestrator.launcher.head import Head, connect
from orchestrator.launcher.trust import Trust
from orchestrator.launcher.watching import Audience
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import Machine
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session

PATIENCE = 5.0
AT_ONCE = 64


@dataclass(frozen=True)
class Sweeper:
    """Each sweep gives what went wrong, if anything did."""

    spec: ClusterSpec
    head_ip: str
    audience: Audience
    made_by_ray: bool = False  # Then its Ray has none of our markers.
    via: Head | None = None

    def workers(self, machines: list[Machine]) -> dict[str, str | None]:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            return dict(
                zip((machine.id for machine in machines), threads.map(self._worker, machines), strict=True)
            )

    def head(self, head: Head) -> str | None:
        problem = self._sweep(head.session, 'rm -rf "$cluster_dir/head"; ')
        if problem is None:
            Trust(self.spec.name).forget(head.machine)
        return problem

    def _worker(self, machine: Machine) -> str | None:
        patience = PATIENCE if self.spec.has_fixed_hosts else 0
        try:
            session = self.via.reach(machine, patience) if self.via else connect(self.spec, machine, patience)
        except NodeError as error:
            return problem_text(error)
        try:
            return self._sweep(session)
        finally:
            session.line.hang_up()

    def _sweep(self, session: Session, also: str = "") -> str | None:
        """The record goes too: after `down`, an `up` is expected to run all setup again."""
        try:
            if failure := vacate(session, self.head_ip, NodeLog(None), self.made_by_ray):
                self.audience.warn(f"{session.machine.id}: {failure_text(failure)}")
            session.call("eval", f"{also}forget_node")
        except (NodeError, CallFailed) as error:
            return problem_text(error)
        return None


def problem_text(error: NodeError | CallFailed) -> str:
    return error.failure.summary if isinstance(error, NodeError) else str(error)

"""Follows a deployment until it is decided."""

import time
from collections.abc import Callable

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head
from orchestrator.launcher.login import pause_or_log_in
from orchestrator.model.audience import Audience
from orchestrator.model.control import Ask, AskTrials, GivePrices, Request, Status
from orchestrator.model.deployment import Deployment
from orchestrator.model.trials import Trial

COORDINATOR_PATIENCE = 60.0
_POLL_SECONDS = (0.15, 1.0)
_NODES_A_SECOND = 100  # A status has every node in it, so a large cluster is asked less often.


def follow(
    head: Head,
    status: Status,
    deployment: Deployment,
    audience: Audience,
    late_prices: Callable[[Status], GivePrices | None] = lambda _: None,
) -> Status:
    while True:
        _check_whose(head, status, deployment)
        audience.show(status)
        if prices := late_prices(status):
            status = _next_status(head, status, prices)
            continue
        if status.rollout != "working":
            return status
        pause_or_log_in(head, status, _pause_after(status), audience)
        status = _next_status(head, status, Ask(op="status", after=status.last_event))


def follow_trials(head: Head, status: Status, deployment: Deployment, audience: Audience) -> Status:
    """Until each worker type has its result, and the machines that were launched for that are gone."""
    results = TrialResults(deployment.spec)
    audience.say("checking that a node of each worker type gets ready")
    while True:
        time.sleep(_pause_after(status))
        status = _next_status(head, status, results.request(status.last_event))
        _check_whose(head, status, deployment)
        if status.is_closing:
            raise LaunchError("the cluster is being taken down")
        audience.show(status)
        if final := results.note(status):
            return final


class TrialResults:
    """Kept here, as a coordinator that restarts forgets them."""

    def __init__(self, spec: ClusterSpec) -> None:
        self._trials = {name: Trial() for name, each in spec.node_types.items() if each.max_workers}

    @property
    def _open(self) -> tuple[str, ...]:
        return tuple(name for name, each in self._trials.items() if each.result == "working")

    def request(self, after: int | None) -> AskTrials:
        return AskTrials(op="trials", node_types=self._open, after=after)

    def note(self, status: Status) -> Status | None:
        """Once there is nothing more to wait for, it gives the status with every result."""
        self._trials |= {name: status.trials[name] for name in self._open if name in status.trials}
        is_busy = self._open or status.are_trials_under_way or status.rollout == "working"
        if is_busy and status.rollout != "failed":
            return None
        return status.model_copy(update={"trials": self._trials})


def _pause_after(status: Status) -> float:
    return min(max(len(status.nodes) / _NODES_A_SECOND, _POLL_SECONDS[0]), _POLL_SECONDS[1])


def _next_status(head: Head, last: Status, request: Request) -> Status:
    reply = head.request(request, COORDINATOR_PATIENCE)
    status = Status.model_validate(reply) if reply else None
    if status and status.coordinator.pid != last.coordinator.pid:  # A new one does not know that we wait.
        status = head.ask("apply", last.last_event, COORDINATOR_PATIENCE)
    if status is None:
        raise head.silence()
    return status


def _check_whose(head: Head, status: Status, deployment: Deployment) -> None:
    if status.deployment != deployment.id:
        other = head.deployment()
        if other is None or _what_it_asks_for(other) != _what_it_asks_for(deployment):
            raise LaunchError("another `rayfleet up` has changed this cluster in the meantime")


def _what_it_asks_for(deployment: Deployment) -> object:
    """All but what differs between two machines that launch the same file."""
    spec = deployment.spec.model_dump(
        exclude=dict.fromkeys(("auth", "file_mounts", "resolved", "owner"), True) | {"settings": {"workdir"}}
    )
    return spec, deployment.mounts, deployment.setup_epoch, deployment.start_epoch

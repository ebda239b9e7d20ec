"""`down` on a cloud: stop all launches, release everything, and list until nothing is left."""

import contextlib
import time

from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, connect
from orchestrator.launcher.sweep import Sweeper, problem_text
from orchestrator.launcher.takeover import stop_rays_autoscaler
from orchestrator.launcher.watching import Audience
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import Machine, ProviderError, Refusal
from orchestrator.model.text import counted
from orchestrator.providers import tags
from orchestrator.providers.cloud import Cloud, with_key
from orchestrator.remote.calls import CallFailed

_POLL_SECONDS = 1.0
_ASK_AGAIN_SECONDS = 30.0
_DEADLINE_SECONDS = 600.0
# How long listings must stay empty. A launch that was under way can still arrive, and listings lag.
_QUIET_SECONDS, _QUIET_SECONDS_AFTER_LAUNCHES = 3.0, 20.0


def cloud_down(cloud: Cloud, audience: Audience, terminate: bool) -> None:
    machines = cloud.machines()
    heads = [machine for machine in machines if machine.is_head and machine.phase == "up"]
    is_certain = all([_stop_launches(cloud, head, machines, audience) for head in heads])  # noqa: C419 - all run
    workers_without_head = not heads and any(machine.phase == "up" for machine in machines)
    quiet = _QUIET_SECONDS if is_certain and not workers_without_head else _QUIET_SECONDS_AFTER_LAUNCHES
    released, left = _release_all(cloud, terminate, quiet, audience)
    audience.say(f"{cloud.spec.name} is down: {counted(len(released), 'machine')} released, and none runs")
    if stopped := [machine for machine in left if machine.phase == "stopped"]:
        audience.warn(
            f"the disks of {counted(len(stopped), 'stopped machine')} still cost money: {_ids(stopped)}. "
            "`up` uses them again while their node_config is the same, and `down --terminate` removes them"
        )
    if disks := [
        disk for machine in released if machine.id not in _ids(stopped) for disk in machine.lasting_disks
    ]:
        audience.warn(
            f"these disks are set to outlive their machines, and still cost money: {', '.join(disks)}"
        )
    if others := cloud.namesakes():
        zones = ", ".join(sorted({machine.zone for machine in others}))
        audience.warn(
            f"a cluster of the same name in {zones} was left alone, and costs money: {_ids(others)}"
        )


def _stop_launches(cloud: Cloud, head: Machine, machines: list[Machine], audience: Audience) -> bool:
    """True if it is known that no launch was under way."""
    try:
        cloud.tag(head, {tags.CLOSING: str(int(time.time()))})
    except ProviderError as error:
        audience.warn(f"an `up` that runs elsewhere is not told to stop: {error}")
    spec = with_key(cloud.spec, cloud.key_file(head))
    try:
        with contextlib.closing(Head(connect(spec, head, patience=0))) as link:
            status = link.ask("status")
            link.retire_coordinator()
            stop_rays_autoscaler(link, audience)
            audience.say("stopped the coordinator")
            sweeper = Sweeper(spec, head.ip, audience, via=link)
            if spec.settings.release_commands:
                sweeper.workers(
                    [machine for machine in machines if not machine.is_head and machine.phase == "up"]
                )
            if cloud.would_keep(head):
                sweeper.head(link)
    except (NodeError, CallFailed) as error:
        audience.say(f"the head does not let us in ({problem_text(error)}), so it goes first")
        cloud.release([head])
        return False
    unsettled = ("requested", "booting")
    return status is not None and not any(node["state"] in unsettled for node in status["nodes"])


def _release_all(
    cloud: Cloud, terminate: bool, quiet: float, audience: Audience
) -> tuple[list[Machine], list[Machine]]:
    """Gives what was released, and the last listing."""
    began = busy_at = told_at = time.monotonic()
    asked: dict[str, tuple[Machine, float]] = {}
    error: ProviderError | None = None
    while True:
        now, machines = time.monotonic(), cloud.machines()
        left = [machine for machine in machines if _still_has_to_go(cloud, machine, terminate)]
        if left:
            busy_at = now
        elif now - busy_at >= quiet:
            return [machine for machine, _ in asked.values()], machines
        if now - began > _DEADLINE_SECONDS or (error and error.refusal is not Refusal.RETRY):
            why = f": {error}" if error else ""
            raise LaunchError(f"{_ids(left)} could not be removed, and still cost money{why}") from error
        due = [m for m in left if m.id not in asked or now - asked[m.id][1] > _ASK_AGAIN_SECONDS]
        try:
            if due:
                cloud.release(due, discard=terminate)
                audience.say(f"releasing {counted(len(due), 'machine')}")
            asked.update({machine.id: (machine, now) for machine in due})
            error = None
        except ProviderError as refusal:
            error = refusal
        if left and now - told_at > 15:
            told_at = now
            audience.say(f"waiting for {_ids(left)}")
        time.sleep(_POLL_SECONDS)


def _still_has_to_go(cloud: Cloud, machine: Machine, terminate: bool) -> bool:
    if machine.phase == "stopped":
        return terminate or not cloud.caches or machine.is_spot
    return machine.phase in ("up", "stopping")


def _ids(machines: list[Machine]) -> str:
    return ", ".join(machine.id for machine in machines)

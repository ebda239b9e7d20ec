"""Samples the CPU and GPU use of the cluster user's processes, apart from Ray's own daemons."""

from orchestrator.jobs.inspect import shown_command
from orchestrator.model.inspection import ProcessUse, Sample
from orchestrator.remote.calls import NoContainer
from orchestrator.remote.session import Session


def measure(session: Session) -> Sample:
    host = _sample(session)
    if session.inside is session:
        return host
    try:
        inner = _sample(session.inside)
    except NoContainer:
        return host
    # The host shows the container's processes too, under other PIDs, if they are the same user's.
    seen = {(key.partition("@")[2], use.command) for key, use in inner.processes.items()}
    own = {k: use for k, use in host.processes.items() if (k.partition("@")[2], use.command) not in seen}
    outer = {f"host {key}": use for key, use in own.items()}
    gpu_percent = max(host.gpu_percent, inner.gpu_percent)
    return Sample(host.uptime, {**outer, **inner.processes}, gpu_percent, inner.has_raylet)


def _sample(session: Session) -> Sample:
    replies = session.call("list_usage", "marked" if session.spec.traits.shares_our_machine else "")
    uptime, rate = next((float(reply[1]), int(reply[2])) for reply in replies if reply[0] == "clock")
    on_gpu = {reply[1] for reply in replies if reply[0] == "gpu-process"}
    commands = {reply[1]: shown_command(reply[2]) for reply in replies if reply[0] == "command"}
    processes = {
        f"{pid}@{began}": ProcessUse(int(pid), commands.get(pid, ""), int(ticks) / rate, pid in on_gpu)
        for _, pid, began, ticks in (reply for reply in replies if reply[0] == "usage")
    }
    gpu_percent = max((int(reply[1]) for reply in replies if reply[0] == "gpu"), default=0)
    return Sample(uptime, processes, gpu_percent, ["raylet"] in replies)

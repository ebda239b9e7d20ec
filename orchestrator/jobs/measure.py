"""Samples the CPU and GPU use of the cluster user's processes, apart from Ray's own daemons."""

from orchestrator.jobs.inspect import shown_command
from orchestrator.jobs.session import Session
from orchestrator.model.inspection import ProcessUse, Sample


def measure(session: Session) -> Sample:
    replies = session.call("list_usage", "marked" if session.spec.provider.type == "sandbox" else "")
    uptime, ticks_a_second = next(
        (float(reply[1]), int(reply[2])) for reply in replies if reply[0] == "clock"
    )
    on_gpu = {reply[1] for reply in replies if reply[0] == "gpu-process"}
    commands = {reply[1]: shown_command(reply[2]) for reply in replies if reply[0] == "command"}
    processes = {
        f"{pid}@{began}": ProcessUse(
            int(pid), commands.get(pid, ""), int(ticks) / ticks_a_second, pid in on_gpu
        )
        for _, pid, began, ticks in (reply for reply in replies if reply[0] == "usage")
    }
    return Sample(
        uptime, processes, max((int(reply[1]) for reply in replies if reply[0] == "gpu"), default=0)
    )

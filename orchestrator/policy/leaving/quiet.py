"""Whether the processes on a node are quiet. Ray knows nothing of a job that was started beside it."""

import math
from dataclasses import replace

from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Activity, Sample
from orchestrator.model.jobs import Measure
from orchestrator.model.nodes import Node, State
from orchestrator.model.text import duration, one_line
from orchestrator.model.view import View

_WINDOWS = (2.0, 30.0)
_BUSY_GPU_PERCENT = 10
# A raylet keeps about a worker a CPU, each using 1% as it waits. One counts only if it is busy by itself.
_RAY_WORKER_PERCENT = 5


def window(view: View, node: Node) -> float:
    """Long enough to catch a process that works in bursts, where the idle timeout leaves the time."""
    if node.state is State.DRAINING and node.lease.only_if_idle:
        return _WINDOWS[0]  # It has been through the long one.
    if node.lease.is_trial:
        return _WINDOWS[0]  # It has no idle timeout.
    node_type = view.spec.node_types.get(node.machine.node_type)
    return min(max(node_type.idle_timeout_s / 2 if node_type else 0, _WINDOWS[0]), _WINDOWS[1])


def keep_measuring(view: View, node: Node, now: float) -> Node:
    due = node.activity is None or now - node.activity.at >= window(view, node)
    return node.but(job=Measure()) if due and node.job is None else node


def moments(view: View, node: Node) -> list[float]:
    """When `keep_measuring` or `hold` may come to say otherwise."""
    if node.activity is None:
        return []
    at, held_since, seconds = node.activity.at, node.activity.held_since, window(view, node)
    hold_ends = [] if held_since is None else [held_since + view.spec.settings.busy_hold_minutes * 60]
    return [at + seconds, at + 2 * seconds, *hold_ends]


def anew(node: Node) -> Activity | None:
    """Forgets the samples, but not how long the node has been held."""
    return node.activity and Activity(-math.inf, None, node.activity.holder, node.activity.held_since)


def after_sample(view: View, earlier: Activity | None, result: Sample | Failure, now: float) -> Activity:
    held_since = earlier.held_since if earlier and earlier.held_since is not None else now
    if isinstance(result, Failure):
        if earlier and earlier.was_busy:
            return replace(earlier, at=now, sample=None)
        unknown = f"its processes cannot be checked: {result.summary}"
        return Activity(now, None, unknown, held_since, is_blind=result.cause is Cause.UNREACHABLE)
    if earlier is None or earlier.sample is None or result.uptime <= earlier.sample.uptime:
        return replace(earlier or Activity(now, None), at=now, sample=result, is_quiet=False, is_blind=False)
    holder = busy_process(earlier.sample, result, view.spec.settings.busy_cpu_percent)
    if result.has_raylet and view.outage and not view.outage.is_down:
        holder = holder or "its raylet runs, so Ray may be at work though the GCS does not answer us"
    if holder is None:
        return Activity(now, result, is_quiet=True)
    return Activity(now, result, holder, held_since, was_busy=True)


def busy_process(before: Sample, after: Sample, threshold: float) -> str | None:
    seconds = after.uptime - before.uptime
    earlier = {key: process.cpu_seconds for key, process in before.processes.items()}
    used = {key: max(each.cpu_seconds - earlier.get(key, 0), 0) for key, each in after.processes.items()}
    floor = max(threshold, _RAY_WORKER_PERCENT) / 100 * seconds
    used = {k: n for k, n in used.items() if n > floor or not after.processes[k].command.startswith("ray::")}
    if (total := sum(used.values()) / seconds * 100) > threshold:
        busiest = after.processes[max(used, key=used.__getitem__)]
        return f"PID {busiest.pid} ({one_line(busiest.command)}) is busy; {total:.0f}% of a CPU is in use"
    on_gpu = next((process for process in after.processes.values() if process.uses_gpu), None)
    if on_gpu and max(before.gpu_percent, after.gpu_percent) > _BUSY_GPU_PERCENT:
        return f"PID {on_gpu.pid} ({one_line(on_gpu.command)}) is using a GPU"
    return None


def hold(view: View, node: Node, now: float) -> str | None:
    """What keeps the node, or None if it is quiet or has been held for as long as is allowed."""
    activity = node.activity
    is_fresh = activity is not None and now - activity.at <= 2 * window(view, node)
    if activity and is_fresh and activity.is_quiet:
        return None
    if activity is None or activity.holder is None or activity.held_since is None:
        return "its processes are being watched, to see that they are quiet"
    left = view.spec.settings.busy_hold_minutes * 60 - (now - activity.held_since)
    return f"{activity.holder}; held for at most {duration(left)} more" if left > 0 else None

"""A status in words: for `status`, for `why`, and at the end of `up`."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from orchestrator.cli.console import complain, out, say, tell
from orchestrator.cli.errors import FAILED, SHORT_OF_WORKERS
from orchestrator.cli.tables import print_nodes, tally
from orchestrator.config.diagnostics import Severity
from orchestrator.launcher.cost_words import range_of, rate_of
from orchestrator.launcher.errors import EXPECTED
from orchestrator.launcher.loading import Cluster
from orchestrator.launcher.verdict import folded_failures, label, left_from_trials, troubles, unproven
from orchestrator.launcher.who import who_am_i
from orchestrator.model.control import NodeRow, ProcessRow, Status
from orchestrator.model.demand import ACCELERATORS
from orchestrator.model.failures import HostError
from orchestrator.model.text import counted, duration, names

_MOST_HOLDERS = 5


def print_status(status: Status, clear: bool = False, is_verbose: bool = False) -> None:
    if clear and out.is_terminal:
        out.clear()
    say(f"{status.cluster}: {tally(status.nodes)}", "bold")
    for line in (
        *_on_work(status),
        *rate_of(status.cost, status.time),
        *_on_autostop(status),
        *_on_people(status),
    ):
        say(line)
    for line in _on_our_processes(status) if is_verbose else ():
        say(line)
    say("")
    nodes = status.nodes
    scrolls = out.is_terminal and len(nodes) > out.height - 10
    if scrolls:  # What matters must be on the last screen.
        nodes = sorted(nodes, key=lambda node: node.state != "ready")
    print_nodes(nodes, status.time)
    if scrolls:
        say(tally(nodes), "bold")
    if status.demand:
        say("\nPending:")
        print_demand(status)
    notes = [f"{label(node)}: {note}" for node in status.nodes for note in node.notes]
    if status.stopped:
        notes.append(f"the disks of {names(status.stopped)}, stopped, bill until `rayfleet down --terminate`")
    notes += (image.words() for image in status.images)
    for block in (*notes, *troubles(status), *_on_orphans(status)):
        say(f"\n{block}")


def _on_work(status: Status) -> Iterator[str]:
    if status.ray is None:
        return
    names_first = [name for name in status.resources if name == "CPU" or name in ACCELERATORS]
    shares = (
        f"{status.resources_in_use.get(n, 0):g} of {status.resources[n]:g} {n}" for n in sorted(names_first)
    )
    yield f"in use: {', '.join(shares) or 'no node has a CPU for tasks'}"
    yield f"jobs: {len(status.jobs) or 'none'} running"
    yield from _at_most([job.words(status.time) for job in status.jobs])


def _at_most(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"  {each}" for each in lines[:_MOST_HOLDERS])
    if (more := len(lines) - _MOST_HOLDERS) > 0:
        yield f"  and {more} more"


def _on_people(status: Status) -> Iterator[str]:
    if up := status.last_up:
        owner = f"launched by {status.owner}; " * (status.owner not in ("", up.who))
        yield f"{owner}last `up` by {up.who}, {duration(status.time - up.at)} ago"


def _on_our_processes(status: Status) -> Iterator[str]:
    ray, coordinator = status.ray, status.coordinator
    if ray:
        yield f"Ray {ray.version} at {ray.address}"
    yield f"coordinator PID {coordinator.pid}: {_usage(coordinator)}"
    for process in coordinator.processes:
        yield f"  worker process {process.pid}: {counted(process.jobs, 'job')}, {_usage(process)}"
    if phases := _launch_time(status):
        yield f"a node's way to ready, median: {phases}"


def print_stakes(cluster: Cluster, keeps_head: bool) -> None:
    """Before `down` asks. Whatever keeps us from knowing must not keep a cluster up."""
    with contextlib.suppress(*EXPECTED):
        if not (head := cluster.head()):
            return
        try:
            status = head.ask("why", silence=10)
        except HostError:
            status = None
        finally:
            if not cluster.own_head:
                head.close()
        if status is None and head.spec.traits.bills:
            owner = f" was launched by {head.machine.owner}, and" * bool(head.machine.owner)
            tell(f"{head.spec.name}{owner} runs. Its head cannot be asked what work is there.")
        if status:
            nodes = [node for node in status.nodes if node.machine and not (keeps_head and node.head)]
            owner = f", and was launched by {status.owner}" * (status.owner not in ("", who_am_i()))
            work = [job.words(status.time) for job in status.jobs]
            work += dict.fromkeys(h.description for node in nodes for h in node.holders if h.kind != "job")
            count = counted(
                sum(not node.host_number for node in nodes), "worker node" if keeps_head else "machine"
            )
            what = "This runs there:" if work else "Ray has no job or actor there."
            tell("\n".join([f"{status.cluster} has {count}{owner}. {what}", *_at_most(work)]))


def _on_autostop(status: Status) -> Iterator[str]:
    if (autostop := status.autostop) is None or status.is_closing:
        return
    if autostop.stops_at is not None:
        left = autostop.stops_at - status.time
        when = f"goes down in {duration(left)}" if left > 0 else "goes down after a last look"
        yield f"autostop: nothing uses the cluster, so it {when}"
    else:
        yield f"autostop: {autostop.minutes:g} min after the last use. The cluster is kept up because"
        yield from _at_most(autostop.held_by)


def _on_orphans(status: Status) -> Iterator[str]:
    if status.orphaned_at and not all(node.head for node in status.nodes):
        left = status.orphaned_at - status.time
        when = f"are released in {duration(left)}" if left > 0 else "are being released"
        yield f"Ray is not running, so quiet worker nodes {when} (`rayfleet.orphan_minutes`)"
    by_obstacle = defaultdict(list)
    for node in (each for each in status.nodes if each.cannot_power_off):
        by_obstacle[node.cannot_power_off].append(node.id)
    for obstacle, ids in by_obstacle.items():
        whom = "itself" if len(ids) == 1 else "themselves"
        yield f"{names(ids)} cannot power {whom} off if the head vanishes, and would bill: {obstacle}"


def _usage(process: ProcessRow) -> str:
    if process.memory_bytes is None:
        return "starting"
    return f"{process.cpu_percent:g}% CPU, {process.memory_bytes / 2**20:.0f} MiB"


def _launch_time(status: Status) -> str:
    ready = [node for node in status.nodes if node.state == "ready" and "starting" in node.launch_seconds]
    spent = [node.launch_seconds for node in [each for each in ready if not each.head] or ready]
    phases = dict.fromkeys(phase for each in spent for phase in each)
    return ", ".join(f"{phase} {median(each.get(phase, 0) for each in spent):.1f} s" for phase in phases)


def summarize(status: Status, target: str) -> int:
    """Returns the exit status of `up`."""
    verdict, nodes = status.rollout, status.nodes
    is_well = verdict == "ready" and not unproven(status)
    for block in troubles(status):
        complain(block, Severity.WARNING if is_well else Severity.ERROR)
    for block in left_from_trials(status):
        complain(block, Severity.WARNING)
    if verdict == "failed":
        runs = any(node.head and node.state == "ready" for node in nodes)
        what = "The head's Ray runs, but its update has failed" if runs else "The head is not up"
        say(f"\n{what}. See `rayfleet logs {target} head`, then run `up` again.")
        return FAILED
    count = sum(node.state == "ready" and not (node.head or node.failure) for node in nodes)
    ready = counted(count, "worker node")
    if passed := [name for name, each in status.trials.items() if each.result == "ready"]:
        say(f"\nWorker types that got a node ready: {', '.join(passed)}.")
    if is_well:
        say(f"\n{status.cluster} is ready: the head and {ready}.", "bold green")
    else:
        missing = ", ".join(f"{count} of type {name}" for name, count in status.missing.items())
        what = f"lacks {missing}" if missing else "not every node is as the file says"
        if verdict == "ready":
            others = [name for name in status.trials if name not in passed]
            what = f"no node of type {' or '.join(others)} got ready"
        say(f"\n{status.cluster} is up with the head and {ready}, but {what}.", "bold yellow")
    for line in range_of(status.cost):
        say(line)
    if status.autostop:
        say(f"It takes itself down after {status.autostop.minutes:g} min without use (`autostop_minutes`).")
    for aim, how in {
        "run a script": f"rayfleet exec {target} 'python my_script.py'",
        "connect": f"ray.init() on the head; the GCS is at {status.ray and status.ray.address}",
        "open a shell": f"rayfleet attach {target}",
        "look": f"rayfleet status {target}",
        "remove": f"rayfleet down {target}",
    }.items():
        say(f"  {aim:15}{how}", wrap=False)
    return 0 if is_well else SHORT_OF_WORKERS


def print_demand(status: Status) -> None:
    for each in status.demand:
        say(f"  {each.description}", "bold")
        say(f"    {each.reason}")
        if each.fix:
            say(f"    to change it: {each.fix}")


def print_why(status: Status, only: NodeRow | None) -> None:
    if only is None:
        say("Pending:" if status.demand else "Nothing is pending.")
        print_demand(status)
        for name, reason in status.capped.items():
            say(f"\n{name} is below its min_workers: {reason}")
        if status.choices:
            say("\nLast purchases:")
        for choice in status.choices:
            say(f"  {duration(status.time - choice.at)} ago, {choice}")
        for line in _on_autostop(status):
            say(line if line.startswith(" ") else f"\n{line}")
        say("\nNodes:")
    nodes = [only] if only else status.nodes
    for node in nodes:
        say(f"  {label(node)}: {node.state}", "bold")
        say(f"    {node.held_by or node.reason}")
        if untold := [
            each.description for each in node.holders if each.description not in (node.held_by or "")
        ]:
            say(f"    it holds {names(untold, _MOST_HOLDERS, '; ')}")
        for fix in list(dict.fromkeys(filter(None, (each.fix for each in node.holders))))[:_MOST_HOLDERS]:
            say(f"    to free it: {fix}", wrap=False)
        if not node.holders and (actors := node.actors):
            say(f"    actors: {names(actors, most=5)}")
    for block in folded_failures(nodes):
        say(f"\n{block}")

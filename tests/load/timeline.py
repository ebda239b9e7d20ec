"""When each node reached each stage, by the marks that its own commands left on it."""

import itertools
import statistics

STAGES = ("created", "booted", "setup", "prepared", "start", "joined")
PHASES = ("boot", "SSH and mounts", "setup", "head and checks", "ray start")


def marks(host):
    lines = host.read("timeline").splitlines()
    return [(name, float(at)) for name, at in map(str.split, lines)]


def count(host, name):
    return sum(each == name for each, _ in marks(host))


def started_unprepared(host):
    names = [name for name, _ in marks(host)]
    return "start" in names and "prepared" not in names[: names.index("start")]


def of_host(host, began):
    first = {"created": host.created_at, "booted": host.booted_at} | dict(reversed(marks(host)))
    return {stage: max(first[stage] - began, 0) for stage in STAGES if first.get(stage)}


def spread(values):
    return (
        {"first": min(values), "median": statistics.median(values), "last": max(values)} if values else None
    )


def phases(nodes):
    """The median seconds of each."""
    spans = {
        phase: [node[end] - node[begin] for node in nodes if {begin, end} <= node.keys()]
        for phase, (begin, end) in zip(PHASES, itertools.pairwise(STAGES), strict=True)
    }
    return {phase: statistics.median(values) for phase, values in spans.items() if values}

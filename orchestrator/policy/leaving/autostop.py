"""What keeps a whole cluster up under `autostop_minutes`."""

from collections.abc import Iterator

from orchestrator.model.demand import Gang, describe
from orchestrator.model.inspection import Use
from orchestrator.model.nodes import PIPELINE, Node, State
from orchestrator.model.plan import Plan
from orchestrator.model.ray_state import RayWork
from orchestrator.model.text import names
from orchestrator.model.view import View
from orchestrator.policy.leaving import quiet

COMING_UP = "up"
_PAUSES = (2.0, 30.0)
_SHORTEST_DOUBT_SECONDS = 3600.0


def pause(minutes: float) -> float:
    """Between two looks at Ray, or at a node."""
    return min(max(minutes * 60 / 4, _PAUSES[0]), _PAUSES[1])


def watched(view: View) -> list[Node]:
    """Those on which something of the user's may run."""
    return [
        n for n in view.nodes.values() if n.is_head or not (n.lease.is_unused or n.state is State.RELEASING)
    ]


def pending_work(plan: Plan) -> Iterator[str]:
    """Not request_resources(), which outlives its driver."""
    for each in plan.pending:
        if isinstance(each.what, Gang):
            yield f"placement group {each.what.id[:8]} is pending"
        elif each.source == "task":
            yield f"{each.count} x {each.what} is pending"


def reserved_resources(view: View) -> Iterator[str]:
    """What stands in for Ray's lists of drivers and actors, while those cannot be had."""
    for raylet in view.ray.nodes if view.ray else ():
        if used := {name: amount for name, amount in raylet.used.items() if not name.startswith("node:")}:
            yield f"{raylet.ip}: work in Ray uses {describe(used)}"


def in_ray(work: RayWork) -> str | None:
    if work.drivers:
        return f"a driver runs: {names(work.drivers, 3)}"
    return f"an actor lives: {names(work.actors, 3)}" if work.actors else None


def on_node(view: View, before: Use | None, after: Use) -> str | None:
    if after.people:
        return names(after.people, 3)
    if before is None or after.sample.uptime <= before.sample.uptime:
        return None
    return quiet.busy_process(before.sample, after.sample, view.spec.settings.busy_cpu_percent)


def last_use(seen: Use | RayWork) -> object:
    """It changes with a use that came and went between two looks."""
    return seen.last_visit if isinstance(seen, Use) else seen.last_driver


def longest_doubt(view: View) -> float:
    return max(view.spec.settings.busy_hold_minutes * 60, _SHORTEST_DOUBT_SECONDS)


def doubts(view: View, awaits_verdict: bool) -> Iterator[tuple[str, str]]:
    """Each with a name. These hold it for `longest_doubt` at most, as they may never end."""
    is_restarted = view.listed_head and view.listed_head.token != view.deployment.head.token
    if view.head.state in PIPELINE or awaits_verdict or view.trials or is_restarted:
        yield COMING_UP, "it is being brought up"
    if view.listed_at is None:
        yield "listing", "the provider has not listed its machines yet"
    if view.outage and not view.outage.is_down:
        yield "gcs", f"Ray may be at work, though its GCS does not answer us: {view.outage.reason}"

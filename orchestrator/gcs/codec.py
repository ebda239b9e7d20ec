"""Between Ray's messages and our values."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from orchestrator.config.frozen import FrozenDict
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.demand import Counted, Demand, Gang, Request, Term
from orchestrator.model.ray_state import RayNode, RayWork
from orchestrator.model.report import Group, Report
from orchestrator.model.text import one_line, shown_command

_DEATHS = {1: "it was stopped", 2: "it stopped answering the GCS", 3: "preempted", 4: "drained"}
DEAD, _IDLE, _DRAINING = 2, 3, 4
_IN, _NOT_IN = 1, 2
_DEAD_ACTOR = 4
_NOTHING = FrozenDict()
# Ray's libraries leave these behind for the next job: by class, with how the name begins. Not Serve's.
_HOUSEKEEPING = {
    **dict.fromkeys(("_StatsActor", "_StatsSummaryActor", "_UsageCollectionActor", "_MemActor"), ""),
    **dict.fromkeys(("AutoscalingRequester", "AutoscalingCoordinator"), "Autoscaling"),
    **dict.fromkeys(("TelemetryAgent", "_TelemetryAgent"), "llm_"),
    "_AutoscalingCoordinatorActor": "",
    "ActorLocationTracker": "ActorLocationTracker",
    "TrainStateActor": "train_",
    "Info": "info_",
}


def read_identity(info: Any) -> RayNode:
    """All that there is to know of a dead raylet."""
    alive = info.state == 0
    # Ray's launcher gives all hosts of a TPU slice the slice's path, so only their addresses tell them apart.
    instance_id = "" if "/nodes/" in info.instance_id else info.instance_id
    identity = (info.id.hex(), instance_id, info.ip, info.port, alive, info.is_head, info.started_ms)
    if alive:
        return RayNode(*identity, labels=_pairs(info.labels))
    return RayNode(*identity, _DEATHS.get(info.death.reason, ""), _NOTHING, _NOTHING, _NOTHING)


def idle_since(state: Any, at: float) -> float | None:
    return at - state.idle_ms / 1000 if state.status == _IDLE else None


def read_load(identity: RayNode, state: Any, idle_since: float | None) -> RayNode:
    return replace(
        identity,
        total=dict(sorted(state.total.items())),
        available=dict(sorted(state.available.items())),
        labels={**identity.labels, **state.labels},
        marks=frozenset(state.dynamic_labels),
        idle_since=idle_since,
        draining=state.status == _DRAINING,
    )


def read_demand(state: Any, stored_request: bytes | None) -> Demand:
    """request_resources is in one place or the other, or in both. They are never added up."""
    if state.constraints:
        floor = _counted(each for constraint in state.constraints for each in constraint.requests)
    else:
        floor = _stored_floor(stored_request)
    return Demand(_counted(state.tasks), tuple(_gang(gang) for gang in state.gangs if gang.requests), floor)


def read_drivers(jobs: Iterable[Any]) -> RayWork:
    """The dashboard is a driver too, from its first use on."""
    own = [job for job in jobs if not job.config.namespace.startswith("_ray_internal")]
    running = (job for job in own if not job.is_dead)
    drivers = (f"job {j.id.hex()}, PID {j.pid} ({one_line(shown_command(j.entrypoint))})" for j in running)
    return RayWork(tuple(drivers), (), max((max(job.started_ms, job.ended_ms) for job in own), default=0))


def read_actors(actors: Iterable[Any]) -> tuple[str, ...]:
    """Those that wait to be placed or restarted too. A Serve application is named before its controller."""
    live = (each for each in actors if each.state != _DEAD_ACTOR and not is_housekeeping(each))
    return tuple(
        map(actor_name, sorted(live, key=lambda each: not each.class_name.startswith("ServeReplica")))
    )


def is_housekeeping(actor: Any) -> bool:
    return actor.class_name in _HOUSEKEEPING and bool(actor.name.startswith(_HOUSEKEEPING[actor.class_name]))


def actor_name(actor: Any) -> str:
    return f"{actor.class_name}{f' {actor.name!r}' * bool(actor.name)}{' (detached)' * actor.detached}"


def _stored_floor(stored: bytes | None) -> Counted:
    try:
        bundles = [each.get("resources", each) for each in json.loads(stored or "[]")]
        return tuple(Counter(Request.of(bundle) for bundle in bundles).items())
    except (ValueError, TypeError, AttributeError):
        return ()  # Any program can write this key, and nonsense there must not blind us to the rest.


def _pairs(entries: Iterable[Any]) -> dict[str, Any]:
    return {entry.key: entry.value for entry in entries}


def _counted(entries: Iterable[Any]) -> Counted:
    counts: Counter[Request] = Counter()
    for entry in entries:
        counts[_request(entry.request)] += entry.count
    return tuple((request, count) for request, count in counts.items() if count > 0)


def _request(request: Any) -> Request:
    selectors = (
        tuple(Term(term.key, tuple(sorted(term.values)), term.operator == _NOT_IN) for term in selector.terms)
        for selector in request.selectors
    )
    return Request.of(_pairs(request.resources), *selectors)


def _gang(gang: Any) -> Gang:
    group, _, rest = gang.details.partition(":")
    # Only the alternatives have selectors.
    bundles = gang.alternatives[0].requests if gang.alternatives else gang.requests
    return Gang(group, rest.partition("|")[0], tuple(map(_request, bundles)))


def write_report(report: Report, version: int) -> Any:
    message, never = MESSAGES["Report"](version=version), report.infeasible
    for name, at in report.requested:
        message.launches.add(node_type=name, count=1, at=int(at))
    for node in report.pending:
        message.pending.add(node_type=node.node_type, instance_id=node.id, ip=node.ip, details=node.details)
    for each in report.failed:
        began, ended = int(each.started_at), int(each.failed_at)
        message.failed.add(node_type=each.node_type, count=1, reason=each.reason, at=began, failed_at=ended)
    message.tasks.extend(_write_request(request) for request, _ in never.tasks)
    for gang in never.gangs:
        bundles = list(map(_write_request, gang.bundles))
        message.gangs.add(requests=bundles, details=f"{gang.id}:{gang.strategy}|PENDING")
    if floor := [{"request": _write_request(request), "count": count} for request, count in never.floor]:
        message.constraints.add(requests=floor)
    return MESSAGES["ReportRequest"](report=message)


def write_config(groups: tuple[Group, ...]) -> Any:
    message = MESSAGES["Config"]()
    for group in groups:
        resources = [{"key": name, "value": math.ceil(amount)} for name, amount in group.resources.items()]
        message.groups.add(name=group.name, resources=resources, least=group.least, most=group.most)
    return MESSAGES["ConfigRequest"](config=message)


def _write_request(request: Request) -> Any:
    message = MESSAGES["Request"](resources=[{"key": name, "value": n} for name, n in request.resources])
    for terms in request.selectors:
        selector = message.selectors.add()
        for term in terms:
            selector.terms.add(key=term.key, operator=_NOT_IN if term.negated else _IN, values=term.values)
    return message

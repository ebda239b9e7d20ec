"""Between Ray's messages and our values."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.demand import Counted, Demand, Gang, Request, Resources, Term
from orchestrator.model.ray_state import RayNode
from orchestrator.model.report import Group, Report

_DEATHS = {1: "it was stopped", 2: "it stopped answering the GCS", 3: "preempted", 4: "drained"}
DEAD, _IDLE, _DRAINING = 2, 3, 4
_IN, _NOT_IN = 1, 2


def read_node(info: Any, state: Any, at: float) -> RayNode:
    """The two tables are read a moment apart, so either may know of a death first."""
    alive = info.state == 0 and state.status != DEAD
    identity = (info.id.hex(), info.instance_id, info.ip, info.port, alive, info.is_head, info.started_ms)
    if not alive:
        return RayNode(*identity, death=_DEATHS.get(info.death.reason, ""))
    return RayNode(
        *identity,
        total=_pairs(state.total),
        available=_pairs(state.available),
        labels=_pairs(info.labels) | _pairs(state.labels),
        marks=frozenset(each.key for each in state.dynamic_labels),
        idle_since=at - state.idle_ms / 1000 if state.status == _IDLE else None,
        draining=state.status == _DRAINING,
    )


def read_demand(state: Any, stored_request: bytes | None) -> Demand:
    """request_resources is in one place or the other, or in both. They are never added up."""
    if state.constraints:
        floor = _counted(each for constraint in state.constraints for each in constraint.requests)
    else:
        floor = _stored_floor(stored_request)
    return Demand(_counted(state.tasks), tuple(_gang(gang) for gang in state.gangs if gang.requests), floor)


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
    bundles = (
        gang.alternatives[0].requests if gang.alternatives else gang.requests
    )  # Only these have selectors.
    return Gang(group, rest.partition("|")[0], tuple(map(_request, bundles)))


def write_report(report: Report, version: int) -> Any:
    never = report.infeasible
    floor = [{"request": _request_fields(request), "count": count} for request, count in never.floor]
    fields = {
        "version": version,
        "launches": [{"node_type": name, "count": 1, "at": int(at)} for name, at in report.requested],
        "pending": [
            {"node_type": n.node_type, "instance_id": n.id, "ip": n.ip, "details": n.details}
            for n in report.pending
        ],
        "failed": [
            {
                "node_type": n.node_type,
                "count": 1,
                "reason": n.reason,
                "at": int(n.started_at),
                "failed_at": int(n.failed_at),
            }
            for n in report.failed
        ],
        "tasks": [_request_fields(request) for request, _ in never.tasks],
        "gangs": [
            {
                "requests": list(map(_request_fields, gang.bundles)),
                "details": f"{gang.id}:{gang.strategy}|PENDING",
            }
            for gang in never.gangs
        ],
        "constraints": [{"requests": floor}] if floor else [],
    }
    return MESSAGES["ReportRequest"](report=fields)


def write_config(groups: tuple[Group, ...]) -> Any:
    fields = [
        {"name": g.name, "resources": _rounded_up(g.resources), "least": g.least, "most": g.most}
        for g in groups
    ]
    return MESSAGES["ConfigRequest"](config={"groups": fields})


def _rounded_up(resources: Resources) -> list[dict[str, Any]]:
    return [{"key": name, "value": math.ceil(amount)} for name, amount in resources.items()]


def _request_fields(request: Request) -> dict[str, Any]:
    return {
        "resources": [{"key": name, "value": amount} for name, amount in request.resources],
        "selectors": [
            {
                "terms": [
                    {"key": t.key, "operator": _NOT_IN if t.negated else _IN, "values": t.values}
                    for t in terms
                ]
            }
            for terms in request.selectors
        ],
    }

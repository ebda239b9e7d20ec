"""The view as the JSON that `status` prints and `up` follows."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from orchestrator.model.nodes import Node, State
from orchestrator.model.view import View
from orchestrator.policy.health import doubt, live_raylet
from orchestrator.policy.moves import what_next
from orchestrator.policy.rollout import rollout, shortfall

Json = dict[str, Any]


def describe(view: View, now: float) -> Json:
    ray = view.ray
    return {
        "cluster": view.spec.name,
        "deployment": view.deployment.id,
        "time": now,
        "rollout": rollout(view).value,
        "missing": shortfall(view),
        "paused": doubt(view),
        "ray": ray and {"address": ray.address, "version": ray.versions.ray, "python": ray.versions.python},
        "nodes": [*(_node(view, node, now) for node in view.nodes.values()), *_requested(view)],
        "barred": {name: bar.reason for name, bar in view.bars.items() if now < bar.until},
        "demand": [],
    }


def _node(view: View, node: Node, now: float) -> Json:
    raylet, failure = live_raylet(view, node), node.failure
    return {
        **_row(node.id, node.machine.node_type, node.state, node.reason, node.since),
        "ip": node.machine.ip,
        "head": node.is_head,
        "ray_node_id": raylet.id if raylet else None,
        "output": node.output,
        "notes": list(node.notes),
        "failure": failure and asdict(failure) | {"cause": failure.cause.value},
        "attempts": node.attempts,
        "restarts": node.restarts,
        "next": what_next(node, now),
        "ever_reached": node.reached or node.host_key is not None,
    }


def _requested(view: View) -> Iterator[Json]:
    for intent in view.intents.values():
        request = intent.request
        for n in range(intent.outstanding):
            reason = intent.error or request.reason
            row = _row(
                f"{request.token[:6]}-{n + 1}", request.node_type, State.REQUESTED, reason, intent.since
            )
            yield row | {"attempts": intent.errors}


def _row(node_id: str, node_type: str, state: State, reason: str, since: float) -> Json:
    return {
        "id": node_id,
        "ip": None,
        "type": node_type,
        "head": False,
        "state": state.value,
        "reason": reason,
        "since": since,
        "ray_node_id": None,
        "output": "",
        "notes": [],
        "failure": None,
        "attempts": 0,
        "restarts": 0,
        "next": "",
        "ever_reached": False,
    }

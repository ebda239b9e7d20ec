"""Slices and queued requests for slices, as machines. The API lists one zone a call, and filters nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from orchestrator.model.machines import Machine, Phase
from orchestrator.providers import tags
from orchestrator.providers.at_once import all_at_once
from orchestrator.providers.cloud import tagged
from orchestrator.providers.errors import ApiError
from orchestrator.providers.gcp.api import Api, is_closed_zone, last_part, seconds_of
from orchestrator.providers.gcp.bodies import label
from orchestrator.providers.gcp.tpu.slice_types import is_spot

TPU = "tpu.projects.locations"
ENDING = "-tpu"  # Of a slice's name, as with Ray.
ZONE_MARK = "rayfleet-tpus-"  # With a zone, a label of the head: slices may be there, whatever the file says.
CREATE_SECONDS = 1800
QUEUE_SECONDS = 3600  # Unless the request says.
_PHASES: dict[str, Phase] = {
    **dict.fromkeys(("STOPPING", "DELETING", "HIDING", "SUSPENDING"), "stopping"),
    **dict.fromkeys(("STOPPED", "PREEMPTED", "TERMINATED", "HIDDEN", "SUSPENDED", "FAILED"), "stopped"),
    "UNKNOWN": "stopped",  # A repair has failed.
}


class Slice(NamedTuple):
    """At least one of the two is not empty."""

    node: Any
    request: Any

    @property
    def wanted(self) -> Any:
        return self.node or self.request["tpu"]["nodeSpec"][0]["node"]

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.wanted.get("labels", {}))

    @property
    def zone(self) -> str:
        return str((self.node or self.request)["name"].split("/")[3])


def parent(api: Api, zone: str) -> str:
    return f"projects/{api.project}/locations/{zone}"


def marked_zones(instances: Iterable[Any]) -> set[str]:
    keys = (key for each in instances for key in each["labels"] if key.startswith(ZONE_MARK))
    return {key.removeprefix(ZONE_MARK) for key in keys}


def slices_in(api: Api, zones: Iterable[str], cluster: str | None) -> list[Slice]:
    """Those of worker nodes: the cluster's, or with none every cluster's."""
    found = (each for listed in all_at_once(lambda z: _in_zone(api, z), sorted(zones)) for each in listed)
    workers = [e for e in found if e.labels.get(tags.KIND) == tags.WORKER and tags.CLUSTER in e.labels]
    return [each for each in workers if cluster is None or each.labels[tags.CLUSTER] == label(cluster)]


def _in_zone(api: Api, zone: str) -> list[Slice]:
    def listed(kind: str) -> Iterator[Any]:
        pages = api.pages(f"{TPU}.{kind}.list", parent=parent(api, zone))
        return (each for page in pages for each in page.get(kind, ()))

    try:
        requests = {_node_id(each): each for each in listed("queuedResources") if _node_id(each)}
        nodes = {last_part(each["name"]): each for each in listed("nodes")}
    except ApiError as error:
        if is_closed_zone(error):
            return []
        raise
    return [Slice(nodes.get(name, {}), requests.get(name, {})) for name in nodes | requests]


def _node_id(request: Any) -> str:
    """Empty for a request for several slices, which is never ours."""
    wanted = request.get("tpu", {}).get("nodeSpec", ())
    return str(wanted[0].get("nodeId", "")) if len(wanted) == 1 else ""


def machine_of(found: Slice, node_types: Iterable[str] = (), ssh_port: int = 22) -> Machine:
    node, request = found
    written, spot = found.labels.get(tags.NODE_TYPE, ""), is_spot(found.wanted) or "spot" in request
    machine = tagged(
        found.labels,
        id=last_part(node["name"]) if node else _node_id(request),
        node_type=next((name for name in node_types if label(name) == written), written),
        ip="",
        ssh_port=ssh_port,
        zone=found.zone,
        machine_type=found.wanted.get("acceleratorType", ""),
        created_at=seconds_of((request or node)["createTime"]),
        is_spot=spot,
        spot_request=last_part(request.get("name") or node.get("queuedResource", "")),
        bills_when_off=True,
    )
    state = request.get("state", {}).get("state")
    return _as_node(machine, node) if node and state not in _PHASES else _as_request(machine, request)


def _as_node(machine: Machine, node: Any) -> Machine:
    state = node.get("state", "CREATING")
    if state == "CREATING":  # Its addresses may be only some, until it is ready.
        due_at = seconds_of(node["createTime"]) + CREATE_SECONDS
        return replace(machine, making=f"Google is creating it in {machine.zone}", due_at=due_at)
    hosts = node.get("networkEndpoints", [])[:: len(node.get("networkConfigs") or [0])]
    first, *more = hosts or [{}]
    detail = f" ({node['healthDescription']})" if node.get("healthDescription") else ""
    return replace(
        machine,
        ip=first.get("ipAddress", ""),
        public_ip=first.get("accessConfig", {}).get("externalIp"),
        more_hosts=tuple(each.get("ipAddress", "") for each in more),
        phase=_PHASES.get(state, "up"),
        is_preempted=state == "PREEMPTED",
        fault=f"Google lists it as {state}{detail}" * (state in ("TERMINATED", "UNKNOWN")),
    )


def _as_request(machine: Machine, request: Any) -> Machine:
    status = request.get("state", {})
    state = status.get("state", "CREATING")
    if state in _PHASES:
        why = status.get("failedData", {}).get("error", {}).get("message", "Google gives no reason")
        fault = f"its queued request in {machine.zone} has failed: {why}" * (state == "FAILED")
        is_taken = state.startswith("SUSPEND") and status.get("stateInitiator") != "USER"
        return replace(machine, phase=_PHASES[state], fault=fault, is_preempted=is_taken)
    doing = "Google is creating it" if state in ("PROVISIONING", "ACTIVE") else "it is in Google's queue"
    return replace(
        machine, making=f"{doing} in {machine.zone}", due_at=_queued_until(request) + CREATE_SECONDS
    )


def _queued_until(request: Any) -> float:
    policy, created_at = request.get("queueingPolicy", {}), seconds_of(request["createTime"])

    def moment(side: str, of_interval: str) -> float | None:
        if given := policy.get(f"valid{side}Time") or policy.get("validInterval", {}).get(of_interval):
            return seconds_of(given)
        seconds = policy.get(f"valid{side}Duration")
        return created_at + float(seconds.removesuffix("s")) if seconds else None

    return moment("Until", "endTime") or (moment("After", "startTime") or created_at) + QUEUE_SECONDS

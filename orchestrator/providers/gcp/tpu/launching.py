"""Creates and deletes slices. A create has no request id, so its name and its operation are the only keys."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

from orchestrator.model.machines import Machine, ProviderError, Refusal
from orchestrator.providers.at_once import each_at_once, made_of
from orchestrator.providers.cloud import Config
from orchestrator.providers.errors import ApiError, ignoring
from orchestrator.providers.gcp.api import (
    TPU_ALPHA,
    Api,
    is_closed_zone,
    is_in_schema,
    last_part,
    seconds_of,
    tpu_refusal,
)
from orchestrator.providers.gcp.tpu.listing import (
    CREATE_SECONDS,
    QUEUE_SECONDS,
    TPU,
    Slice,
    parent,
)
from orchestrator.providers.gcp.tpu.slice_types import QUEUE, is_spot, queue_terms

WAIT_SECONDS = 60.0  # In one call. The launch is then asked again.
_ALREADY_EXISTS = 6
_PASSING = (10, 13, 14)  # These end an operation for good, so they are worth a new request.
_SCHEMAS = {"nodes": "Node", "queuedResources": "QueuedResource"}


def create_slices(api: Api, config: Config, zone: str, names: Sequence[str], is_repeat: bool) -> list[Slice]:
    """Gives those that exist, once Google has made or refused each."""
    terms, config = queue_terms(config), {key: value for key, value in config.items() if key != QUEUE}
    if terms is not None:
        return made_of(each_at_once(lambda name: _queue(api, config, terms, zone, name), names))
    earlier = _creations(api, zone) if is_repeat else {}
    deadline = time.monotonic() + WAIT_SECONDS

    def begin(name: str) -> Any:
        return earlier.get(name) or _send(api, "nodes", config, zone, nodeId=name)

    def finish(name: str, operation: Any) -> list[Slice]:
        if isinstance(operation, ProviderError):
            raise operation
        if not (operation and _await(api, operation, zone, deadline)):  # Another call has sent it.
            _await(api, _creations(api, zone).get(name, {"done": True}), zone, deadline)
        with ignoring(404):  # It has come and gone.
            return [Slice(api.call(f"{TPU}.nodes.get", name=f"{parent(api, zone)}/nodes/{name}"), {})]
        return []

    begun = zip(names, each_at_once(begin, names), strict=True)
    return [each for made in made_of(each_at_once(lambda pair: finish(*pair), begun)) for each in made]


def _send(api: Api, kind: str, body: Config, zone: str, **keys: str) -> Any:
    """None if it exists already."""
    # Ray uses the alpha version throughout, so its files may hold what only that one has.
    service = "tpu" if is_in_schema("tpu", _SCHEMAS[kind], body) else TPU_ALPHA
    method = f"{service}.projects.locations.{kind}.create"
    try:
        return api.once(method, parent=parent(api, zone), body=body, **keys)
    except ApiError as error:
        if error.code == 409 and error.refusal is not Refusal.RETRY:
            return None
        if error.code == 400 or is_closed_zone(error):  # Types and runtimes differ by zone.
            raise ProviderError(Refusal.NOT_HERE, error.cause) from error
        raise


def _creations(api: Api, zone: str) -> dict[str, Any]:
    """By the name of the slice."""
    pages = api.pages(f"{TPU}.operations.list", name=parent(api, zone))
    listed = (each for page in pages for each in page.get("operations", ()))
    return {
        last_part(each["metadata"].get("target", "")): each
        for each in listed
        if each.get("metadata", {}).get("verb") == "create"
        if each.get("error", {}).get("code") != _ALREADY_EXISTS
    }


def _await(api: Api, operation: Any, zone: str, deadline: float) -> bool:
    """False if it only found the name taken. A very slow one is left to the machine's deadline."""
    pause = 0.0
    while not operation.get("done"):
        if pause and time.monotonic() > deadline:
            began = operation.get("metadata", {}).get("createTime")
            if not began or time.time() > seconds_of(began) + CREATE_SECONDS:
                return True
            raise ProviderError(Refusal.RETRY, f"Google is still creating it in {zone}", is_awaited=True)
        time.sleep(pause)
        pause = min(pause * 1.6 + 0.25, 5)
        operation = api.call(f"{TPU}.operations.get", name=operation["name"])
    if not (error := operation.get("error")):
        return True
    code, message = error.get("code"), error.get("message", "")
    if code == _ALREADY_EXISTS:
        return False
    refusal = tpu_refusal(message)
    if refusal is Refusal.RETRY or (refusal is None and code in _PASSING):
        refusal = Refusal.ELSEWHERE
    raise ProviderError(refusal or Refusal.NOT_HERE, f"Google could not create the slice: {message}")


def _queue(api: Api, config: Config, terms: Config, zone: str, name: str) -> Slice:
    node, body = dict(config), dict(terms)
    if is_spot(node) or "spot" in body:
        node.pop("schedulingConfig", None)
        body.setdefault("spot", {})
    body["queueingPolicy"] = body.get("queueingPolicy") or {"validUntilDuration": f"{QUEUE_SECONDS}s"}
    body["tpu"] = {"nodeSpec": [{"parent": parent(api, zone), "nodeId": name, "node": node}]}
    request_id = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
    if operation := _send(api, "queuedResources", body, zone, queuedResourceId=name, requestId=request_id):
        _await(api, operation, zone, time.monotonic() + WAIT_SECONDS)
    try:
        return Slice({}, api.call(f"{TPU}.queuedResources.get", name=_request(api, zone, name)))
    except ApiError as error:
        raise ProviderError(Refusal.ELSEWHERE, error.cause) if error.code == 404 else error from None


def _request(api: Api, zone: str, name: str) -> str:
    return f"{parent(api, zone)}/queuedResources/{name}"


def delete_slice(api: Api, machine: Machine) -> None:
    """With its queued request, which would hold quota. One that stays shows in a later listing."""
    kind, name, more = "nodes", f"{parent(api, machine.zone)}/nodes/{machine.id}", {}
    if machine.spot_request:
        kind, name, more = (
            "queuedResources",
            _request(api, machine.zone, machine.spot_request),
            {"force": True},
        )
    with ignoring(404):
        try:
            api.once(f"{TPU}.{kind}.delete", name=name, **more)
        except ApiError as error:
            if error.code not in (400, 409):
                raise
            state = api.call(f"{TPU}.{kind}.get", name=name).get("state")
            if (state.get("state") if isinstance(state, dict) else state) != "DELETING":
                raise ProviderError(Refusal.RETRY, error.cause) from error  # It is being made, or suspended.

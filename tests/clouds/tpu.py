"""The Cloud TPU API, beside Compute Engine. Where its documents are silent, a switch gives each reading."""

import math
import re
from datetime import datetime, timezone

from tests.clouds.emulator import Vm, public_twin
from tests.clouds.gce import Gce, error_reply, json_reply
from tests.clouds.google_prices import sku
from tests.clouds.google_project import PROJECT, Refused, check_labels, last

# Hosts, and the topology.
TYPES = {
    "v2-8": (1, "2x2"),
    "v4-8": (1, "2x2x1"),
    "v4-16": (2, "2x2x2"),
    "v5p-32": (4, "2x2x4"),
    "v6e-8": (1, "2x4"),
    "v6e-16": (4, "4x4"),
}
CHIP_HOUR = 2.7  # Of a v6e.
_PAGE = 20
_BY_REQUEST = {"ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED"}  # Deleted without `force`.


def _now():
    return datetime.now(timezone.utc).isoformat(timespec="microseconds").replace("+00:00", "123Z")


def _parent(zone):
    return f"projects/{PROJECT}/locations/{zone}"


def _zone_of(thing):
    return thing["name"].split("/")[3]


def _page(key, items, query):
    start = int(query.get("pageToken", 0))
    more = {"nextPageToken": str(start + _PAGE)} if items[start + _PAGE :] else {}
    return ({key: items[start : start + _PAGE]} if items else {}) | more


class Tpu(Gce):
    """Its worker nodes are slices."""

    kind = "tpu"
    create_call = bulk_call = "tpu.nodes.create"
    list_call, per_call = "tpu.nodes.list", 1
    slice_types = ("v6e-16", "v4-16")

    def __init__(self, lab, **options):
        self.slices, self.requests, self.slice_operations = {}, {}, {}  # The first two by their short names.
        self.is_slow = False  # A slice is CREATING until `finish_creating`.
        self.shows_first_host_early = False
        self.repeat_fails_late = False  # A second create of a name fails in its operation, not with 409.
        self.closed_zones = set()  # That have no TPUs for this project.
        self.zones_without_quota = set()
        self.versions = []  # Of the API, for each create.
        self._creating = {}
        super().__init__(lab, **options)
        self.tpu_skus = [
            sku("Tpu-v2 Accelerator running in Americas", 4.5),
            sku("Tpu-v2 Pod Accelerator running in Americas", 6),
            sku("Preemptible Tpu-v4 Pod Accelerator running in Americas", 3.864),
            sku("Tpu-v4 Pod Accelerator running in Americas", 12.88),
        ]
        self.skus += [
            sku("TpuV6e running in Americas", CHIP_HOUR),
            sku("Reserved TpuV6e in Calendar Mode running in Americas", 1.89),
            sku("DWS Defined Duration TpuV6e running in Americas", 1.35),
            sku("TpuV6e attached to Spot Preemptible VMs running in Americas", 0.54, "Preemptible"),
        ]

    def worker_config(self, size=0, spot=False):
        config = {"acceleratorType": self.slice_types[size], "runtimeVersion": "v2-alpha-tpuv6e"}
        return config | ({"schedulingConfig": {"spot": True}} if spot else {})

    def instances(self):
        states = {"READY": "running", "DELETING": "stopping", "CREATING": "pending"}
        with self.lock:
            return super().instances() + [
                Vm(name, _zone_of(n), n["acceleratorType"], n["labels"], states.get(n["state"], "stopped"))
                for name, n in self.slices.items()
            ]

    def hosts_of(self, name):
        return [
            self.hosts[f"{name[-12:]}-{n}"] for n in range(TYPES[self.slices[name]["acceleratorType"]][0])
        ]

    def give_notice(self, name, status="PREEMPTED"):
        """There is none for a slice: it is listed once it is gone, and stays so."""
        if name not in self.slices:
            return super().give_notice(name)
        with self.lock:
            self._power_off_slice(name)
            self.slices[name]["state"] = status
            self.slices[name].pop("networkEndpoints", None)
            if name in self.requests:
                self.requests[name]["state"] = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}
                del self.slices[name]
        return None

    def destroy(self, name):
        if name not in self.slices:
            return super().destroy(name)
        with self.lock:
            self._power_off_slice(name)
            del self.slices[name]
        return None

    def finish_creating(self):
        with self.lock:
            while self._creating:
                self._creating.popitem()[1]()

    def serve_queue(self):
        with self.lock:
            for name, request in self.requests.items():
                if request["state"]["state"] == "WAITING_FOR_RESOURCES":
                    node = request["tpu"]["nodeSpec"][0]["node"] | {"queuedResource": request["name"]}
                    self._add_slice(name, _zone_of(request), node)
                    self._make_ready(name)
                    request["state"] = {"state": "ACTIVE"}

    def expire_queue(self):
        error = {"code": 4, "message": "The request was not fulfilled before its valid_until_time."}
        for request in self.requests.values():
            if request["state"]["state"] == "WAITING_FOR_RESOURCES":
                request["state"] = {"state": "FAILED", "failedData": {"error": error}}

    def throttle(self):
        message = (
            "Quota exceeded for quota metric 'Create node requests' and limit "
            "'Maximum number of CreateNode requests per minute' of service 'tpu.googleapis.com'."
        )
        return json_reply(429, {"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED"}})

    def deny(self, name):
        return error_reply(403, "forbidden", f"Permission '{name}' denied")

    def _power_off_slice(self, name):
        for number in range(TYPES[self.slices[name]["acceleratorType"]][0]):
            self.power_off(f"{name[-12:]}-{number}")

    def _open(self, zone):
        if zone in self.closed_zones:
            raise Refused(403, "forbidden", f"Location {zone} is not found or access is unauthorized.")

    def _slice_operation(self, zone, verb, target, **outcome):
        name = f"{_parent(zone)}/operations/operation-{next(self._numbers)}"
        accepted = {"name": name, "metadata": {"verb": verb, "target": target, "createTime": _now()}}
        self.slice_operations[last(name)] = accepted | ({"done": True} | outcome if outcome else {})
        return accepted

    def _tpu_operations_get(self, body, query, operationsId, **_):
        return self.slice_operations[operationsId]

    def _tpu_operations_list(self, body, query, locationsId, **_):
        found = [each for each in self.slice_operations.values() if _zone_of(each) == locationsId]
        return _page("operations", found, query)

    def _tpu_locations_list(self, body, query, **_):
        return {"locations": [{"locationId": zone} for zone in (*self.zones, *self.closed_zones)]}

    def _tpu_acceleratorTypes_get(self, body, query, locationsId, acceleratorTypesId, **_):
        self._open(locationsId)
        if acceleratorTypesId not in TYPES or (locationsId, acceleratorTypesId) in self.not_sold:
            raise Refused(404, "notFound", f"Accelerator type {acceleratorTypesId} was not found")
        config = {"type": acceleratorTypesId.split("-")[0].upper(), "topology": TYPES[acceleratorTypesId][1]}
        return {"type": acceleratorTypesId, "acceleratorConfigs": [config]}

    def _tpu_runtimeVersions_get(self, body, query, runtimeVersionsId, **_):
        if not runtimeVersionsId.startswith(("v2-alpha", "tpu-")):
            raise Refused(404, "notFound", f"Runtime version {runtimeVersionsId} was not found")
        return {"version": runtimeVersionsId}

    def _checked(self, zone, name, node):
        self._open(zone)
        check_labels(node.get("labels", {}))
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise Refused(400, "invalid", f"Invalid node id: {name}")
        if {"acceleratorType", "acceleratorConfig"} <= node.keys() or "runtimeVersion" not in node:
            raise Refused(400, "invalid", "The node needs a runtime version, and one accelerator field.")
        if {"networkConfig", "networkConfigs"} <= node.keys():
            raise Refused(400, "invalid", "Only one of network_config and network_configs can be set.")
        if config := node.get("acceleratorConfig"):
            chips = math.prod(map(int, config["topology"].split("x")))
            node = node | {
                "acceleratorType": f"{config['type'].lower()}-{chips * (1 + (config['type'] != 'V6E'))}"
            }
        if node["acceleratorType"] not in TYPES or (zone, node["acceleratorType"]) in self.not_sold:
            raise Refused(400, "invalid", f"Accelerator type {node['acceleratorType']} not found in {zone}.")
        return node

    def _tpu_nodes_create(self, body, query, locationsId, version, **_):
        zone, name = locationsId, query["nodeId"]
        node, target = self._checked(zone, name, body), f"{_parent(zone)}/nodes/{name}"
        self.versions.append(version)
        if name in self.slices:
            message = f"Resource '{target}' already exists"
            if not self.repeat_fails_late:
                raise Refused(409, "alreadyExists", message)
            return self._slice_operation(zone, "create", target, error={"code": 6, "message": message})
        has_quota = zone not in self.zones_without_quota
        count, short = self.allowance(zone, node["acceleratorType"], 1) if has_quota else (0, "quota")
        if not count and short == "quota":
            limit = "TPUV6EPerProjectPerZoneForTPUAPI"
            raise Refused(429, "", f"Quota limit '{limit}' has been exceeded. Limit: 16 in zone {zone}.")
        self._add_slice(name, zone, node)
        accepted = self._slice_operation(zone, "create", target)

        def finish():
            if count:
                self._make_ready(name)
            else:
                del self.slices[name]
            message = f'There is no more capacity in the zone "{zone}"; you can try in another zone.'
            outcome = {"response": {}} if count else {"error": {"code": 8, "message": message}}
            self.slice_operations[last(accepted["name"])] |= {"done": True} | outcome

        self._creating[name] = finish
        if not self.is_slow:
            self.finish_creating()
        return accepted

    def _add_slice(self, name, zone, node):
        own = {"name": f"{_parent(zone)}/nodes/{name}", "state": "CREATING", "createTime": _now()}
        self.slices[name] = node | own
        if self.shows_first_host_early:
            self.slices[name]["networkEndpoints"] = [{"ipAddress": "172.31.255.1"}]
        self.hide(name)

    def _make_ready(self, name):
        node, endpoints = self.slices[name], []
        hosts, topology = TYPES[node["acceleratorType"]]
        networks = node.get("networkConfigs") or [node.get("networkConfig", {})]
        own = node.get("metadata", {})
        shared = [item["value"] for item in self.metadata["items"] if item["key"] == "ssh-keys"]
        lines = "\n".join([own.get("ssh-keys", ""), *shared * ("block-project-ssh-keys" not in own)])
        keys = "\n".join(line.partition(":")[2] for line in lines.splitlines())
        for number in range(hosts):
            ip = f"172.31.{(n := next(self._numbers)) // 250}.{n % 250 + 1}"
            access = (
                {"accessConfig": {"externalIp": public_twin(ip)}}
                if networks[0].get("enableExternalIps")
                else {}
            )
            endpoints += [
                {"ipAddress": ip} | access,
                *({"ipAddress": f"192.168.{k}.{n % 250}"} for k in range(1, len(networks))),
            ]
            # Ray reads these before it would ask the metadata server, which no test host may.
            imitation = {"TPU_NAME": name, "TPU_WORKER_ID": number, "TPU_TOPOLOGY": topology}
            imitation["TPU_ACCELERATOR_TYPE"] = node["acceleratorType"]
            self.power_on(f"{name[-12:]}-{number}", ip, public_twin(ip), keys, False, imitation)
        node |= {"state": "READY", "health": "HEALTHY", "networkEndpoints": endpoints}

    def _tpu_nodes_list(self, body, query, locationsId, **_):
        self._open(locationsId)
        here = (n for n in self.slices.values() if _zone_of(n) == locationsId)
        return _page("nodes", [n for n in here if not self.is_hidden(last(n["name"]))], query)

    def _tpu_nodes_get(self, body, query, locationsId, nodesId, **_):
        if nodesId not in self.slices or _zone_of(self.slices[nodesId]) != locationsId:
            raise Refused(404, "notFound", f"Resource '{nodesId}' was not found")
        return self.slices[nodesId]

    def _tpu_nodes_delete(self, body, query, **where):
        node, name = self._tpu_nodes_get(body, query, **where), where["nodesId"]
        if node["state"] in ("CREATING", "DELETING"):
            raise Refused(409, "aborted", "unable to queue the operation")
        if name in self.requests:
            raise Refused(400, "failedPrecondition", "The node belongs to a queued resource; delete that.")
        if self.deletes_hang:
            node["state"] = "DELETING"
        else:
            self.destroy(name)
        return self._slice_operation(where["locationsId"], "delete", node["name"], response={})

    def _tpu_queuedResources_create(self, body, query, locationsId, version, **_):
        zone, name = locationsId, query["queuedResourceId"]
        (wanted,) = body["tpu"]["nodeSpec"]
        assert (wanted["parent"], wanted["nodeId"]) == (_parent(zone), name)
        wanted["node"] = self._checked(zone, name, wanted["node"])
        self.versions.append(version)
        if name in self.requests:
            raise Refused(409, "alreadyExists", f"Resource '{name}' already exists")
        if "spot" in body and "schedulingConfig" in wanted["node"]:
            raise Refused(400, "invalid", "A spot request cannot set the node's scheduling_config.")
        own = {"name": f"{_parent(zone)}/queuedResources/{name}", "createTime": _now()}
        self.requests[name] = body | own | {"state": {"state": "WAITING_FOR_RESOURCES"}}
        return self._slice_operation(zone, "create", own["name"], response={})

    def _tpu_queuedResources_list(self, body, query, locationsId, **_):
        self._open(locationsId)
        return _page(
            "queuedResources", [r for r in self.requests.values() if _zone_of(r) == locationsId], query
        )

    def _tpu_queuedResources_get(self, body, query, queuedResourcesId, **_):
        if queuedResourcesId not in self.requests:
            raise Refused(404, "notFound", f"Resource '{queuedResourcesId}' was not found")
        return self.requests[queuedResourcesId]

    def _tpu_queuedResources_delete(self, body, query, **where):
        request, name = self._tpu_queuedResources_get(body, query, **where), where["queuedResourcesId"]
        state = request["state"]["state"]
        if state not in _BY_REQUEST and not (state == "ACTIVE" and query.get("force") == "true"):
            raise Refused(
                400, "failedPrecondition", f"DeleteQueuedResource is not supported in state {state}"
            )
        del self.requests[name]
        if name in self.slices:
            self.destroy(name)
        return self._slice_operation(where["locationsId"], "delete", request["name"], response={})

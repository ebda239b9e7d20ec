"""Compute Engine, IAM and the token service, over TLS under their real names."""

import base64
import functools
import itertools
import json
import re
import subprocess
import time
from datetime import datetime, timezone
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.clouds import discovery
from tests.clouds.emulator import ADDRESS, Emulator, Vm, public_twin, serve_as
from tests.clouds.google_images import OwnImages
from tests.clouds.google_prices import Catalogue
from tests.clouds.google_project import LINK, PROJECT, UBUNTU, Project, Refused, check_labels, last
from tests.clouds.google_storage import Storage

_NAMES = [
    f"{name}.googleapis.com"
    for name in ("compute", "iam", "cloudresourcemanager", "cloudbilling", "oauth2", "storage", "tpu")
]
_PAGE = 500


def json_reply(status, value):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


def error_reply(status, reason, message, detail=None):
    details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": detail}] if detail else []
    error = {"code": status, "message": message, "errors": [{"reason": reason}], "details": details}
    return json_reply(status, {"error": error})


@functools.cache
def _account_key():
    """It must be RSA, and is short since every client checks it as it starts."""
    return subprocess.run(["openssl", "genrsa", "1024"], check=True, capture_output=True, text=True).stdout


class Gce(Project, OwnImages, Catalogue, Storage, Emulator):
    kind = "gcp"
    zones = ("us-west1-a", "us-west1-b")
    create_call, bulk_call = "instances.insert", "instances.bulkInsert"
    list_call = "instances.aggregatedList"
    image_call, image_list_call = "images.insert", "images.list"
    machine_types = ("n1-standard-2", "n1-standard-4")

    def __init__(self, lab, **options):
        self.open_project()
        self.open_catalogue()
        self.open_storage()
        self.vms, self.identities, self.violations = {}, {}, []
        self.checks_up_front = True  # Or every launch is accepted, and its VMs are listed until it fails.
        self.zones_down, self.disabled_apis = set(), set() if self.kind == "tpu" else {"tpu"}
        self.has_too_many_operations = False  # How throttling is worded.
        self._failing, self._kept_disks = {}, {}  # By operation; by name.
        self.profile_lag = 0  # So many launches do not know the service account yet.
        self.expired = self.deletes_hang = False
        self._operations, self._by_request, self._numbers = {}, {}, itertools.count(2)
        super().__init__(lab, 443, serve_as(lab, "google", *_NAMES), **options)
        self._write_key("launcher", "google.json")

    def _write_key(self, name, file_name):
        """It stands in for the metadata server too, as no test host may ask that address."""
        account = {
            "type": "service_account",
            "client_email": f"{name}@{PROJECT}.iam.gserviceaccount.com",
            "token_uri": f"https://{ADDRESS}/token",
            "private_key": _account_key(),
        }
        (self.lab.disk / file_name).write_text(json.dumps(account))

    def provider(self, **keys):
        return {
            "type": "gcp",
            "region": "us-west1",
            "availability_zone": list(self.zones),
            "project_id": PROJECT,
            **keys,
        }

    def node_config(self, size=0, spot=False):
        disk = {
            "boot": True,
            "autoDelete": True,
            "initializeParams": {"sourceImage": UBUNTU, "diskType": "pd-ssd"},
        }
        scheduling = (
            {"scheduling": [{"preemptible": True}, {"onHostMaintenance": "TERMINATE"}]} if spot else {}
        )
        return {"machineType": self.machine_types[size], "disks": [disk], **scheduling}

    def environment(self, identity=True, folder="/run/lab"):
        file_name = "google.json" if identity is True else f"google-{identity}.json"
        account = {"GOOGLE_APPLICATION_CREDENTIALS": f"{folder}/{file_name}"} if identity else {}
        return {"HTTPLIB2_CA_CERTS": f"{folder}/google.crt", "NO_GCE_CHECK": "true", **account}

    def in_process_environment(self, identity=True):
        """The test's own process does not see the lab's /etc/hosts."""
        bases = {
            "COMPUTE": "compute/v1/",
            "IAM": "",
            "CLOUDRESOURCEMANAGER": "",
            "CLOUDBILLING": "",
            "STORAGE": "storage/v1/",
            "TPU": "",
        }
        endpoints = {
            f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{k}": f"https://{ADDRESS}/{base}" for k, base in bases.items()
        }
        return self.environment(identity, self.lab.disk) | endpoints

    def instances(self):
        states = {"RUNNING": "running", "TERMINATED": "stopped", "STOPPING": "stopping"}
        with self.lock:
            return [
                Vm(name, last(vm["zone"]), last(vm["machineType"]), vm["labels"], states[vm["status"]])
                for name, vm in self.vms.items()
            ]

    def running(self):
        return [each for each in self.instances() if each.state == "running"]

    def give_notice(self, name, status="STOPPING"):
        self.vms[name]["status"] = status

    def retag(self, name, tags):
        self.vms[name]["labels"] = tags

    def destroy(self, name):
        with self.lock:
            vm = self.vms.pop(name)
            if not all(disk.get("autoDelete") for disk in vm["disks"][:1]):
                self._kept_disks[name] = last(vm["zone"])
            self.power_off(name)

    def throttle(self):
        if self.has_too_many_operations:
            message = "Quota on concurrent operations exceeded."
            return error_reply(403, "rateLimitExceeded", message, "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED")
        return error_reply(403, "rateLimitExceeded", "Rate Limit Exceeded")

    def deny(self, name):
        return error_reply(403, "forbidden", f"Required 'compute.{name}' permission")

    def route(self, request):
        url = urlsplit(request.path)
        if url.path == "/token":
            claims = dict(parse_qsl(request.body.decode()))["assertion"].split(".")[1]
            who = json.loads(base64.urlsafe_b64decode(claims + "=="))["iss"].partition("@")[0]
            granted = json_reply(
                200, {"access_token": "lab-token" if who == "launcher" else who, "expires_in": 3600}
            )
            return "token", lambda: json_reply(400, {"error": "invalid_grant"}) if self.expired else granted
        if "/storage/v1/" in url.path:
            return self._route_to_storage(request)
        service, method, where = discovery.find_method(request.command, unquote(url.path))
        query, body = dict(parse_qsl(url.query)), json.loads(request.body) if request.body else None
        name = ".".join(method["id"].split(".")[-2:])
        if service.startswith("tpu/"):
            name, where["version"] = f"tpu.{name}", last(service)

        def serve():
            self.violations += discovery.violations(service, method, query, body)
            token = request.headers["Authorization"].removeprefix("Bearer ")
            if token != "lab-token" and token not in self.identities:
                return error_reply(401, "authError", "Invalid Credentials")
            if service.partition("/")[0] in self.disabled_apis:
                message = f"{service} has not been used in project {PROJECT} before or it is disabled."
                return error_reply(403, "accessNotConfigured", message, "SERVICE_DISABLED")
            if where.get("project", PROJECT) != PROJECT and not name.startswith("images."):
                return error_reply(
                    404, "notFound", f"The resource 'projects/{where['project']}' was not found"
                )
            try:
                self.authorize(token if token in self.identities else None, method["id"], where, query, body)
                request_id = query.get("requestId") or object()
                if request_id not in self._by_request:
                    self._by_request[request_id] = getattr(self, f"_{name.replace('.', '_')}")(
                        body, query, **where
                    )
                return json_reply(200, self._by_request[request_id])
            except Refused as refusal:
                return error_reply(*refusal.args)

        return name, serve

    def _route_to_storage(self, request):
        verb = "get" if request.command == "GET" else "create"

        def serve():
            token = request.headers["Authorization"].removeprefix("Bearer ")
            try:
                self.authorize(
                    token if token in self.identities else None, f"storage.objects.{verb}", {}, {}, None
                )
                return self.serve_storage(request)
            except Refused as refusal:
                return error_reply(*refusal.args)

        return f"objects.{verb}", serve

    def _operation(self, kind, zone=None, error=None, code=400, **more):
        """It is never done in the first reply."""
        accepted = {"name": f"op-{next(self._numbers)}", "operationType": kind, "status": "RUNNING"}
        accepted |= {"zone": f"{LINK}/zones/{zone}"} if zone else {}
        errors = (
            {"error": {"errors": [{"code": error[0], "message": error[1]}]}, "httpErrorStatusCode": code}
            if error
            else {}
        )
        done = accepted | {"status": "DONE"} | errors | more
        self._operations[accepted["name"]] = time.monotonic() + self.operation_seconds, accepted, done
        return accepted

    def _zoneOperations_get(self, body, query, operation, **_):
        done_at, accepted, done = self._operations[operation]
        if time.monotonic() < done_at:
            return accepted
        self._failing.pop(operation, None)
        return done

    _globalOperations_get = _zoneOperations_get

    def _instances_insert(self, body, query, zone, **_):
        if body["name"] in self.vms:
            raise Refused(409, "alreadyExists", f"The resource '{body['name']}' already exists")
        if any("/" not in name for name in _type_names(body)):
            raise Refused(400, "invalid", "The URL is malformed")
        return self._make("insert", zone, [body["name"]], body, query.get("sourceInstanceTemplate"), 1)

    def _instances_bulkInsert(self, body, query, zone, **_):
        properties, names = body["instanceProperties"], list(body["perInstanceProperties"])
        if any("/" in name for name in _type_names(properties)):
            return self._operation("bulkInsert", zone, ("INTERNAL_ERROR", "Internal error"))
        least = int(body.get("minCount", body["count"]))
        return self._make("bulkInsert", zone, names, properties, body.get("sourceInstanceTemplate"), least)

    def _make(self, kind, zone, names, properties, template, least):
        properties = (self.templates[last(template)] if template else {}) | properties
        check_labels(properties["labels"])
        if not all(re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in names):
            raise Refused(400, "invalid", f"Invalid value for field 'name': {names[0]}")
        try:
            self.check_disks(properties["disks"])
        except Refused as refusal:
            if self.checks_up_front:
                raise
            return self._operation(kind, zone, ("RESOURCE_NOT_FOUND", refusal.args[2]), refusal.args[0])
        machine_type = last(properties["machineType"])
        if not self.cpus_of(machine_type) or (zone, machine_type) in self.not_sold:
            raise Refused(
                400, "invalid", f"Machine type with name '{machine_type}' does not exist in zone '{zone}'."
            )
        if self.profile_lag and (accounts := properties.get("serviceAccounts")):
            self.profile_lag -= 1
            unknown = ("EXTERNAL_RESOURCE_NOT_FOUND", f"The resource '{accounts[0]['email']}' was not found")
            return self._operation(kind, zone, unknown)
        count, short = self.allowance(zone, machine_type, len(names))
        if count >= least:
            for name in names[:count]:
                self._add(name, zone, properties)
            counts = {"perLocationStatus": {f"zones/{zone}": {"createdVmCount": count}}}
            more = {"instancesBulkInsertOperationMetadata": counts} if kind != "insert" else {}
            operation = self._operation(kind, zone, **more)
        else:
            operation = self._refuse(kind, zone, short)
        if not self.checks_up_front:
            blank = {"status": "PROVISIONING", "networkInterfaces": [{}]}
            self._failing[operation["name"]] = [_vm(name, zone, properties) | blank for name in names[count:]]
        return operation

    def _refuse(self, kind, zone, short):
        """Only a bulkInsert looks at capacity and quota before it answers."""
        if short == "quota":
            status, reason, code, message = 403, "quotaExceeded", "QUOTA_EXCEEDED", "Quota 'CPUS' exceeded"
        else:
            status, reason, code = 503, "insufficientCapacity", "ZONE_RESOURCE_POOL_EXHAUSTED"
            message = f"The zone '{zone}' does not have enough resources"
        if self.checks_up_front and kind == "bulkInsert":
            raise Refused(status, reason, message)
        return self._operation(kind, zone, (code, message), status)

    def _add(self, name, zone, properties):
        number, wanted = next(self._numbers), properties["networkInterfaces"][0]
        ip, network = (
            f"172.31.{number // 250}.{number % 250 + 1}",
            last(wanted.get("subnetwork") or wanted["network"]),
        )
        subnet = self._subnetworks_get(None, None, zone.rpartition("-")[0], network)
        interface = {
            "networkIP": ip,
            "network": subnet["network"],
            "subnetwork": subnet["selfLink"],
            "accessConfigs": [{"natIP": public_twin(ip)} for _ in wanted.get("accessConfigs", ())],
        }
        self.vms[name] = _vm(name, zone, properties) | {"networkInterfaces": [interface]}
        boot, *others = properties["disks"]
        self.vms[name]["disks"] = [{"source": f"{LINK}/zones/{zone}/disks/{name}"} | boot, *others]
        self.booted_from[name] = last(boot.get("initializeParams", {}).get("sourceImage", "-"))
        if properties.get("serviceAccounts"):
            self.identities[name] = properties["serviceAccounts"]
            self._write_key(name, f"google-{name}.json")
        self.hide(name)
        self._start(name)

    def _start(self, name):
        vm = self.vms[name]
        vm["status"] = "RUNNING"
        vm["lastStartTimestamp"] = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        items = [*self.metadata["items"], *vm.get("metadata", {}).get("items", ())]
        lines = (line for item in items if item["key"] == "ssh-keys" for line in item["value"].splitlines())
        ip = vm["networkInterfaces"][0]["networkIP"]
        self.power_on(
            name,
            ip,
            public_twin(ip),
            "\n".join(line.partition(":")[2] for line in lines),
            name in self.identities and name,
        )

    def _page(self, query, zone=None):
        if zone in self.zones_down or (zone is None and self.zones_down):
            raise Refused(503, "backendError", "The service is currently unavailable.")
        found = (
            vm
            for vm in itertools.chain(self.vms.values(), *self._failing.values())
            if zone in (None, last(vm["zone"])) and not self.is_hidden(vm["name"])
        )
        found = [vm for vm in found if discovery.matches(query.get("filter", ""), vm)]
        start = int(query.get("pageToken", 0))
        return found[start : start + _PAGE], {"nextPageToken": str(start + _PAGE)} if found[
            start + _PAGE :
        ] else {}

    def _instances_list(self, body, query, zone, **_):
        items, more = self._page(query, zone)
        return ({"items": items} if items else {}) | more

    def _disks_list(self, body, query, zone, **_):
        """Only boot disks, which are named after their instances."""
        zones = self._kept_disks | {name: last(vm["zone"]) for name, vm in self.vms.items()}
        disks = ({"name": name} for name, where in zones.items() if where == zone)
        found = [disk for disk in disks if discovery.matches(query.get("filter", ""), disk)]
        return {"items": found} if found else {}

    def _instances_aggregatedList(self, body, query, **_):
        items, more = self._page(query)
        scopes = {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for vm in items:
            scopes.setdefault(f"zones/{last(vm['zone'])}", {"instances": []})["instances"].append(vm)
        return {"items": scopes} | more

    def _instances_get(self, body, query, zone, instance, **_):
        if instance not in self.vms or last(self.vms[instance]["zone"]) != zone:
            raise Refused(404, "notFound", f"The resource '{instance}' was not found")
        return self.vms[instance]

    def _instances_setLabels(self, body, query, **where):
        vm = self._instances_get(None, query, **where)
        check_labels(body["labels"])
        if body["labelFingerprint"] != vm["labelFingerprint"]:
            raise Refused(412, "conditionNotMet", "Labels fingerprint invalid")
        vm |= {"labels": body["labels"], "labelFingerprint": str(next(self._numbers))}
        return self._operation("setLabels", where["zone"])

    def _instances_start(self, body, query, **where):
        if self.capacity.get(where["zone"]) == 0:
            return self._refuse("start", where["zone"], "capacity")
        self._start(self._instances_get(None, query, **where)["name"])
        return self._operation("start", where["zone"])

    def _instances_stop(self, body, query, **where):
        self._instances_get(None, query, **where)["status"] = "TERMINATED"
        self.power_off(where["instance"])
        return self._operation("stop", where["zone"])

    def _instances_delete(self, body, query, **where):
        vm = self._instances_get(None, query, **where)
        if vm["name"] in self.protected:
            raise Refused(400, "invalid", "Resource cannot be deleted if it's protected against deletion.")
        if self.deletes_hang:
            vm["status"] = "STOPPING"
            return self._operation("delete", where["zone"], status="RUNNING")
        self.destroy(vm["name"])
        return self._operation("delete", where["zone"])


def _vm(name, zone, properties):
    scheduling = properties.get("scheduling", {})
    return properties | {
        "name": name,
        "zone": f"{LINK}/zones/{zone}",
        "scheduling": scheduling[0] if isinstance(scheduling, list) else scheduling,
        "creationTimestamp": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        "labelFingerprint": "0",
    }


def _type_names(body):
    """What an insert takes as links, and a bulkInsert as bare names."""
    disks = [disk.get("initializeParams", {}) for disk in body.get("disks", ())]
    accelerators = (each["acceleratorType"] for each in body.get("guestAccelerators", ()))
    policies = (name for each in (body, *disks) for name in each.get("resourcePolicies", ()))
    return filter(
        None, [body.get("machineType"), *(d.get("diskType") for d in disks), *accelerators, *policies]
    )

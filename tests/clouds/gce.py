"""Compute Engine, IAM and the token service, over TLS under their real names."""

import functools
import itertools
import json
import re
import ssl
import subprocess
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.clouds import discovery
from tests.clouds.emulator import ADDRESS, Emulator, Vm, public_twin

PROJECT = "lab-project"
_NAMES = [f"{name}.googleapis.com" for name in ("compute", "iam", "cloudresourcemanager", "oauth2")]
_LINK = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
_LABEL = re.compile(r"[a-z0-9_-]{0,63}")
_CPUS = {"n1-standard-2": 2, "n1-standard-4": 4}
_PAGE = 500


class Refused(Exception):
    pass


def _json(status, value):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


def _error(status, reason, message):
    return _json(status, {"error": {"code": status, "message": message, "errors": [{"reason": reason}]}})


@functools.cache
def _key_files():
    """The account's key must be RSA, and is short since every client checks it as it starts."""
    names = ",".join([f"IP:{ADDRESS}", *(f"DNS:{name}" for name in _NAMES)])
    commands = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab "
        f"-keyout google.key -out google.crt -addext subjectAltName={names}",
        "genrsa -out account.key 1024",
    )
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
        return {path.name: path.read_text() for path in Path(folder).iterdir()}


class Gce(Emulator):
    kind = "gcp"
    zones = ("us-west1-a", "us-west1-b")
    create_call, bulk_call = "instances.insert", "instances.bulkInsert"
    list_call = "instances.aggregatedList"
    machine_types = tuple(_CPUS)

    def __init__(self, lab, **options):
        self.vms, self.templates, self.accounts, self.violations = {}, {}, set(), []
        self.metadata, self.policy = {"fingerprint": "0", "items": []}, {"bindings": [], "etag": "0"}
        self.profile_lag = 0  # So many launches do not know the service account yet.
        self.expired = self.deletes_hang = False
        self._operations, self._by_request, self._numbers = {}, {}, itertools.count(2)
        lab.name_address(ADDRESS, *_NAMES)
        for name, text in _key_files().items():
            (lab.disk / name).write_text(text)
        account = {
            "type": "service_account",
            "client_email": f"launcher@{PROJECT}.iam.gserviceaccount.com",
            "token_uri": f"https://{ADDRESS}/token",
            "private_key": _key_files()["account.key"],
        }
        (lab.disk / "google.json").write_text(json.dumps(account))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(lab.disk / "google.crt", lab.disk / "google.key")
        super().__init__(lab, 443, tls, **options)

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
            "initializeParams": {"sourceImage": "lab", "diskType": "pd-ssd"},
        }
        scheduling = (
            {"scheduling": [{"preemptible": True}, {"onHostMaintenance": "TERMINATE"}]} if spot else {}
        )
        return {"machineType": self.machine_types[size], "disks": [disk], **scheduling}

    def environment(self, with_credentials=True, folder="/run/lab"):
        account = {"GOOGLE_APPLICATION_CREDENTIALS": f"{folder}/google.json"} if with_credentials else {}
        return {"HTTPLIB2_CA_CERTS": f"{folder}/google.crt", "NO_GCE_CHECK": "true", **account}

    def in_process_environment(self):
        """The test's own process does not see the lab's /etc/hosts."""
        bases = {"COMPUTE": "compute/v1/", "IAM": "", "CLOUDRESOURCEMANAGER": ""}
        endpoints = {
            f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{k}": f"https://{ADDRESS}/{base}" for k, base in bases.items()
        }
        return self.environment(folder=self.lab.disk) | endpoints

    def instances(self):
        states = {"RUNNING": "running", "TERMINATED": "stopped", "STOPPING": "stopping"}
        with self.lock:
            return [
                Vm(name, _last(vm["zone"]), _last(vm["machineType"]), vm["labels"], states[vm["status"]])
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
            del self.vms[name]
            self.power_off(name)

    def throttle(self):
        return _error(403, "rateLimitExceeded", "Rate Limit Exceeded")

    def deny(self, name):
        return _error(403, "forbidden", f"Required 'compute.{name}' permission")

    def route(self, request):
        url = urlsplit(request.path)
        if url.path == "/token":
            granted = _json(200, {"access_token": "lab-token", "expires_in": 3600})
            return "token", lambda: _json(400, {"error": "invalid_grant"}) if self.expired else granted
        service, method, where = discovery.find_method(request.command, unquote(url.path))
        query, body = dict(parse_qsl(url.query)), json.loads(request.body) if request.body else None
        name = ".".join(method["id"].split(".")[-2:])

        def serve():
            self.violations += discovery.violations(service, method, query, body)
            if request.headers["Authorization"] != "Bearer lab-token":
                return _error(401, "authError", "Invalid Credentials")
            if where.get("project", PROJECT) != PROJECT:
                return _error(404, "notFound", f"The resource 'projects/{where['project']}' was not found")
            try:
                request_id = query.get("requestId") or object()
                if request_id not in self._by_request:
                    self._by_request[request_id] = getattr(self, f"_{name.replace('.', '_')}")(
                        body, query, **where
                    )
                return _json(200, self._by_request[request_id])
            except Refused as refusal:
                return _error(*refusal.args)

        return name, serve

    def _operation(self, kind, zone=None, error=None, code=400, **more):
        """It is never done in the first reply."""
        accepted = {"name": f"op-{next(self._numbers)}", "operationType": kind, "status": "RUNNING"}
        accepted |= {"zone": f"{_LINK}/zones/{zone}"} if zone else {}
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
        return done if time.monotonic() >= done_at else accepted

    _globalOperations_get = _zoneOperations_get

    def _projects_get(self, body, query, **_):
        return {
            "name": PROJECT,
            "projectId": PROJECT,
            "lifecycleState": "ACTIVE",
            "commonInstanceMetadata": self.metadata,
        }

    def _projects_setCommonInstanceMetadata(self, body, query, **_):
        if body.get("fingerprint") != self.metadata["fingerprint"]:
            raise Refused(412, "conditionNotMet", "Supplied fingerprint does not match")
        self.metadata = body | {"fingerprint": str(next(self._numbers))}
        return self._operation("setMetadata")

    def _projects_getIamPolicy(self, body, query, **_):
        return self.policy

    def _projects_setIamPolicy(self, body, query, **_):
        if body["policy"].get("etag") != self.policy["etag"]:
            raise Refused(409, "aborted", "There were concurrent policy changes")
        self.policy = body["policy"] | {"etag": str(next(self._numbers))}
        return self.policy

    def _serviceAccounts_get(self, body, query, serviceAccountsId, **_):
        if serviceAccountsId not in self.accounts:
            raise Refused(404, "notFound", "Unknown service account")
        return {"email": serviceAccountsId, "projectId": PROJECT}

    def _serviceAccounts_create(self, body, query, **_):
        email = f"{body['accountId']}@{PROJECT}.iam.gserviceaccount.com"
        if email in self.accounts:
            raise Refused(409, "alreadyExists", "Service account already exists")
        self.accounts.add(email)
        return {"email": email, "projectId": PROJECT}

    def _subnetworks_list(self, body, query, region, **_):
        return {
            "items": [{"selfLink": f"{_LINK}/regions/{region}/subnetworks/default", "network": "default"}]
        }

    def _machineTypes_get(self, body, query, machineType, **_):
        if machineType not in _CPUS:
            raise Refused(404, "notFound", f"The resource '{machineType}' was not found")
        return {"guestCpus": _CPUS[machineType], "memoryMb": 3840 * _CPUS[machineType]}

    def _instanceTemplates_get(self, body, query, instanceTemplate, **_):
        return {"properties": self.templates[instanceTemplate]}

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
        properties = (self.templates[_last(template)] if template else {}) | properties
        _check_labels(properties["labels"])
        if not all(re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in names):
            raise Refused(400, "invalid", f"Invalid value for field 'name': {names[0]}")
        if "no-such" in json.dumps(properties["disks"]):
            return self._operation(
                kind, zone, ("RESOURCE_NOT_FOUND", "The image 'no-such' was not found"), 404
            )
        if self.profile_lag and (accounts := properties.get("serviceAccounts")):
            self.profile_lag -= 1
            unknown = ("EXTERNAL_RESOURCE_NOT_FOUND", f"The resource '{accounts[0]['email']}' was not found")
            return self._operation(kind, zone, unknown)
        count, short = self.allowance(zone, _last(properties["machineType"]), len(names))
        if count < least:
            sold_out = ("ZONE_RESOURCE_POOL_EXHAUSTED", f"The zone '{zone}' does not have enough resources")
            return self._operation(
                kind, zone, ("QUOTA_EXCEEDED", "Quota 'CPUS' exceeded") if short == "quota" else sold_out
            )
        for name in names[:count]:
            number = next(self._numbers)
            ip = f"172.31.{number // 250}.{number % 250 + 1}"
            access = properties["networkInterfaces"][0].get("accessConfigs", ())
            scheduling = properties.get("scheduling", {})
            self.vms[name] = properties | {
                "name": name,
                "zone": f"{_LINK}/zones/{zone}",
                "scheduling": scheduling[0] if isinstance(scheduling, list) else scheduling,
                "creationTimestamp": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
                "labelFingerprint": "0",
                "networkInterfaces": [
                    {"networkIP": ip, "accessConfigs": [{"natIP": public_twin(ip)} for _ in access]}
                ],
            }
            self.hide(name)
            self._start(name)
        counts = {"perLocationStatus": {f"zones/{zone}": {"createdVmCount": count}}}
        return self._operation(
            kind, zone, **{"instancesBulkInsertOperationMetadata": counts} if kind != "insert" else {}
        )

    def _start(self, name):
        vm = self.vms[name]
        vm["status"] = "RUNNING"
        items = [*self.metadata["items"], *vm.get("metadata", {}).get("items", ())]
        lines = (line for item in items if item["key"] == "ssh-keys" for line in item["value"].splitlines())
        ip = vm["networkInterfaces"][0]["networkIP"]
        self.power_on(
            name,
            ip,
            public_twin(ip),
            "\n".join(line.partition(":")[2] for line in lines),
            "serviceAccounts" in vm,
        )

    def _page(self, query, zone=None):
        found = (
            vm
            for vm in self.vms.values()
            if zone in (None, _last(vm["zone"])) and not self.is_hidden(vm["name"])
        )
        found = [vm for vm in found if discovery.matches(query.get("filter", ""), vm)]
        start = int(query.get("pageToken", 0))
        return found[start : start + _PAGE], {"nextPageToken": str(start + _PAGE)} if found[
            start + _PAGE :
        ] else {}

    def _instances_list(self, body, query, zone, **_):
        items, more = self._page(query, zone)
        return ({"items": items} if items else {}) | more

    def _instances_aggregatedList(self, body, query, **_):
        items, more = self._page(query)
        scopes = {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for vm in items:
            scopes.setdefault(f"zones/{_last(vm['zone'])}", {"instances": []})["instances"].append(vm)
        return {"items": scopes} | more

    def _instances_get(self, body, query, zone, instance, **_):
        if instance not in self.vms or _last(self.vms[instance]["zone"]) != zone:
            raise Refused(404, "notFound", f"The resource '{instance}' was not found")
        return self.vms[instance]

    def _instances_setLabels(self, body, query, **where):
        vm = self._instances_get(None, query, **where)
        _check_labels(body["labels"])
        if body["labelFingerprint"] != vm["labelFingerprint"]:
            raise Refused(412, "conditionNotMet", "Labels fingerprint invalid")
        vm |= {"labels": body["labels"], "labelFingerprint": str(next(self._numbers))}
        return self._operation("setLabels", where["zone"])

    def _instances_start(self, body, query, **where):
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


def _last(link):
    return link.rpartition("/")[2]


def _type_names(body):
    disks = (disk.get("initializeParams", {}).get("diskType") for disk in body.get("disks", ()))
    accelerators = (each["acceleratorType"] for each in body.get("guestAccelerators", ()))
    return filter(None, [body.get("machineType"), *disks, *accelerators])


def _check_labels(labels):
    for text in (*labels, *labels.values()):
        if not _LABEL.fullmatch(text):
            raise Refused(400, "invalid", f"Invalid value for field 'labels': '{text}'")

"""Azure Resource Manager, over TLS. Where its documents are silent, a switch gives each reading."""

import itertools
import json
import re
import time
from datetime import datetime, timezone
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.clouds.azure_subscription import IMAGES, LOCATION, SIZES, SUBSCRIPTION, Refused, Subscription
from tests.clouds.emulator import ADDRESS, Emulator, Vm, public_twin, serve_as

GROUP = "Lab-Group"
_PAGE = 25
_TAGS_ON_PARTS_SINCE = "2025-04-01"  # By the models of Microsoft's SDK.
_VERBS = {"GET": "read", "PUT": "write", "PATCH": "write", "DELETE": "delete", "POST": "action"}
_PARTS = ("networkInterfaces", "publicIPAddresses", "disks")
_VM_KEYS = {"hardwareProfile", "storageProfile", "osProfile", "networkProfile", "priority", "evictionPolicy"}


def _reply(status, value=None, **headers):
    body = b"" if value is None else json.dumps(value).encode()
    return status, {"Content-Type": "application/json"} | headers, body


def _error(status, code, message, **headers):
    return _reply(status, {"error": {"code": code, "message": message}}, **headers)


class Azure(Subscription, Emulator):
    kind, zones, per_call = "azure", ("1", "2"), 1
    create_call = bulk_call = "virtualMachines.put"
    list_call = "virtualMachines.list"
    machine_types = ("Standard_D2s_v3", "Standard_D4s_v3")

    def __init__(self, lab, **options):
        self.open_subscription()
        self.power, self._operations, self._numbers = {}, {}, itertools.count(2)
        self.is_slow = False  # An operation on a VM is under way until `finish`.
        self.failed_vms_stay = (
            True  # Or one whose allocation has failed goes by itself, and leaves its parts.
        )
        self.cascades = True  # Or nothing goes with a VM that is evicted, or was never allocated.
        self.heeds_if_none_match = True
        self.reserves_nics = 0  # So many deletes of an interface are refused.
        self._pending = []
        super().__init__(
            lab, 443, serve_as(lab, "azure", "management.azure.com", "prices.azure.com"), **options
        )

    def provider(self, **keys):
        return {
            "type": "azure",
            "location": LOCATION,
            "resource_group": GROUP,
            "subscription_id": SUBSCRIPTION,
        } | keys

    def node_config(self, size=0, spot=False):
        image = {"imagePublisher": "Canonical", "imageOffer": "ubuntu-24_04-lts", "imageSku": "server"}
        own = {"vmSize": self.machine_types[size], "imageVersion": "latest"} | (
            {"priority": "Spot"} if spot else {}
        )
        return {"azure_arm_parameters": image | own}

    def environment(self, identity=True, folder="/run/lab"):
        """The endpoint stands in for the metadata address, which no test host may ask."""
        who = "launcher" if identity is True else identity or "nobody"
        variables = {"IDENTITY_ENDPOINT": f"https://{ADDRESS}/token", "IDENTITY_HEADER": who}
        return variables | {"REQUESTS_CA_BUNDLE": f"{folder}/azure.crt"}

    def in_process_environment(self, identity=True):
        """The test's own process does not see the lab's /etc/hosts, and must not find this machine's `az`."""
        urls = {f"AZURE_{name}_URL": f"https://{ADDRESS}" for name in ("RESOURCE_MANAGER", "RETAIL_PRICES")}
        return self.environment(identity, self.lab.disk) | urls | {"PATH": str(self.lab.disk / "programs")}

    def vm(self, name):
        return next(each for each in self.all_of("virtualMachines") if each["name"] == name)

    def instances(self):
        with self.lock:
            return [
                Vm(
                    vm["name"],
                    vm.get("zones", [""])[0],
                    vm["properties"]["hardwareProfile"]["vmSize"],
                    vm["tags"],
                    self.power[vm["name"]],
                )
                for vm in self.all_of("virtualMachines")
            ]

    def running(self):
        return [each for each in self.instances() if each.state == "running"]

    def parts(self):
        """All that bills, or piles up, beside machines."""
        with self.lock:
            return sorted(each["name"] for kind in _PARTS for each in self.all_of(kind))

    def keys_of(self, name):
        keys = self.vm(name)["properties"]["osProfile"]["linuxConfiguration"]["ssh"]["publicKeys"]
        return [each["keyData"] for each in keys]

    def shut_down(self, name):
        """From within. It stays allocated."""
        self.power[name] = "stopped"
        self.vm(name)["properties"]["instanceView"] = {"statuses": [{"code": "PowerState/stopped"}]}
        self.power_off(name)

    def destroy(self, name):
        with self.lock:
            self._remove(self.vm(name), cascades=self.cascades)

    def give_notice(self, name):
        """The notice is only on the machine itself, so this is the eviction."""
        with self.lock:
            if self.vm(name)["properties"].get("evictionPolicy") == "Delete":
                self.destroy(name)
            else:
                self._deallocate(self.vm(name))

    def finish(self):
        with self.lock:
            while self._pending:
                self._pending.pop(0)()

    def throttle(self):
        return _error(429, "TooManyRequests", "The request is being throttled.", **{"Retry-After": "1"})

    def deny(self, name):
        return _error(403, "AuthorizationFailed", f"The client does not have authorization for {name}.")

    def route(self, request):
        url = urlsplit(request.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        if path == "/token":
            return "token", lambda: self._token(request.headers["X-IDENTITY-HEADER"], query)
        if path == "/api/retail/prices":
            return self.price_call, lambda: _reply(200, self.prices(query))
        parts = re.sub(r"/providers/[^/]+", "", path).split("/")[1:]
        kind, is_one = parts[-2 + len(parts) % 2], len(parts) % 2 == 0
        if request.command == "POST":
            name = f"{parts[-3]}.{kind}"
        else:
            name = f"{kind}.{request.command.lower() if is_one else 'list'}"

        def serve():
            try:
                self._admit(request, path, query, name)
                return self._serve(request, path, query, name)
            except Refused as refusal:
                return _error(*refusal.args)

        return name, serve

    def _token(self, who, query):
        assert query["resource"].rstrip("/") == "https://management.azure.com"
        if who != "launcher":
            given = (
                self.vm(who).get("identity", {}).get("userAssignedIdentities", {})
                if who in self.power
                else {}
            )
            own = (self.find(each) for each in given)
            who = next((e["id"] for e in own if e["properties"]["clientId"] == query.get("client_id")), None)
        if who is None:
            return _reply(400, {"error": "invalid_request", "error_description": "Identity not found"})
        token = {"access_token": who, "expires_on": str(int(time.time()) + 86400), "token_type": "Bearer"}
        return _reply(200, token | {"resource": query["resource"]})

    def _admit(self, request, path, query, name):
        if "api-version" not in query:
            raise Refused(400, "MissingApiVersionParameter", "The api-version query parameter is required.")
        who = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if who != "launcher" and who.lower() not in self.things:
            raise Refused(401, "InvalidAuthenticationToken", "The access token is invalid.")
        if not path.startswith(f"/subscriptions/{SUBSCRIPTION}"):
            raise Refused(404, "SubscriptionNotFound", "The subscription could not be found.")
        if not name.startswith(("operations.", "permissions.")):
            space = [*["Microsoft.Resources/subscriptions"], *re.findall(r"/providers/([^/]+)", path)][-1]
            action = f"{space}/{name.partition('.')[0]}/{_VERBS[request.command]}"
            self.authorize(None if who == "launcher" else self.find(who), path, action)
        group = re.match(r"/subscriptions/[^/]+/resourceGroups/[^/]+", path)
        if group and group[0].lower() not in self.things and name != "resourceGroups.put":
            raise Refused(404, "ResourceGroupNotFound", "The resource group could not be found.")

    def _serve(self, request, path, query, name):
        kind, verb = name.split(".")
        body, base = json.loads(request.body) if request.body else None, f"https://{request.headers['Host']}"
        if kind == "operations":
            return _reply(200, self._operations[path.rpartition("/")[2]])
        if kind == "versions":
            return _reply(200, self.versions(path))
        is_too_old = name == self.create_call and query["api-version"] < _TAGS_ON_PARTS_SINCE
        if is_too_old and '"tags"' in json.dumps(body["properties"]["networkProfile"]):
            raise Refused(400, "BadRequest", "Could not find member 'tags' on a network configuration.")
        if verb == "list":
            return _reply(200, self._page(kind, path, query, base))
        if verb == "get":
            return _reply(200, self._shown(self.find(path), query))
        if verb == "delete" and path.lower() not in self.things:
            return _reply(204)
        if name == self.create_call and path.lower() in self.things:
            if self.heeds_if_none_match and request.headers["If-None-Match"] == "*":
                raise Refused(412, "PreconditionFailed", "The resource already exists.")
            return _reply(200, self.find(path))
        act = getattr(self, f"_{kind}_{verb}", None) or (lambda *_: self.things.pop(path.lower()) and None)
        result = act(path, body)
        if not callable(result):
            return _reply(200, result)
        link = (
            f"{base}/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/{LOCATION}/operations"
        )
        header = {"Azure-AsyncOperation": f"{link}/{self._begin(result)}?api-version=2024-07-01"}
        return (
            _reply(201, self.things.get(path.lower(), {}), **header)
            if verb == "put"
            else _reply(202, **header)
        )

    def _begin(self, work):
        """A failure comes with a status of 200."""
        number = str(next(self._numbers))
        self._operations[number] = {"status": "InProgress"}

        def run():
            error = work()
            self._operations[number] = (
                {"status": "Failed", "error": error} if error else {"status": "Succeeded"}
            )

        self._pending.append(run)
        if not self.is_slow:
            self.finish()
        return number

    def _page(self, kind, path, query, base):
        if own := getattr(self, f"_{kind}_list", None):
            items = own(path, query)
        else:
            scope = path.lower().partition("/providers/")[0] + "/"
            here = (each for each in self.all_of(kind) if each["id"].lower().startswith(scope))
            items = [
                self._shown(e, {})
                for e in here
                if not (kind == "virtualMachines" and self.is_hidden(e["name"]))
            ]
        start = int(query.get("$skiptoken", 0))
        link = f"{base}{path}?{urlencode(query | {'$skiptoken': start + _PAGE})}"
        return {"value": items[start : start + _PAGE]} | (
            {"nextLink": link} if items[start + _PAGE :] else {}
        )

    def _shown(self, thing, query):
        """A VM's power is only in its instance view."""
        properties = {key: value for key, value in thing["properties"].items() if key != "instanceView"}
        return thing if query.get("$expand") == "instanceView" else thing | {"properties": properties}

    def _tags_patch(self, path, body):
        assert body["operation"] == "Merge"
        thing = self.find(path.removesuffix("/providers/Microsoft.Resources/tags/default"))
        thing["tags"] = thing.get("tags", {}) | body["properties"]["tags"]
        return {"properties": {"tags": thing["tags"]}}

    def _virtualMachines_put(self, path, body):
        wanted, name, zone = body["properties"], path.rpartition("/")[2], body.get("zones", [LOCATION])[0]
        size, image = wanted["hardwareProfile"]["vmSize"], wanted["storageProfile"]["imageReference"]
        assert wanted.keys() <= _VM_KEYS | {"billingProfile"}
        assert all(isinstance(value, str) and len(value) <= 256 for value in body["tags"].values())
        if not re.fullmatch(
            r"[A-Za-z0-9][A-Za-z0-9.-]{0,62}[A-Za-z0-9]", wanted["osProfile"]["computerName"]
        ):
            raise Refused(400, "InvalidParameter", "The Linux host name is not valid.")
        if "id" not in image and (image["publisher"].lower(), image["offer"], image["sku"]) not in IMAGES:
            raise Refused(404, "PlatformImageNotFound", "The platform image is not available.")
        if "evictionPolicy" in wanted and wanted.get("priority") != "Spot":
            raise Refused(400, "InvalidParameter", "An eviction policy can be set only on a Spot VM.")
        if size not in SIZES or (zone, size) in self.not_sold:
            raise Refused(409, "SkuNotAvailable", f"The requested VM size {size} is not available there.")
        for each in body.get("identity", {}).get("userAssignedIdentities", ()):
            self.find(each)
        count, short = self.allowance(zone, size, 1)
        if not count and short == "quota":
            cause = "Operation could not be completed as it results in exceeding approved {} Cores quota."
            raise Refused(409, "OperationNotAllowed", cause.format(SIZES[size][3]))
        created = datetime.now(timezone.utc).isoformat(timespec="microseconds").replace("+", "1+")
        vm = self.store(path, body, provisioningState="Creating", timeCreated=created)
        self.power[name] = "running" if count else "starting"
        self._make_parts(vm)
        self.hide(name)
        return lambda: self._run(vm) if count else self._fail(vm, is_new=True)

    def _make_parts(self, vm):
        """Azure picks the final name of an interface, and other APIs give ids in other capitals."""
        group, properties, number = (
            vm["id"].partition("/providers/")[0],
            vm["properties"],
            next(self._numbers),
        )
        network, ip = f"{group}/providers/Microsoft.Network", f"172.31.{number // 250}.{number % 250 + 1}"
        assert properties["networkProfile"].pop("networkApiVersion") == "2022-11-01"
        (wanted,) = properties["networkProfile"].pop("networkInterfaceConfigurations")
        (inner,) = (each["properties"] for each in wanted["properties"]["ipConfigurations"])
        self.find(inner["subnet"]["id"].partition("/subnets/")[0])
        path, own = f"{network}/networkInterfaces/{wanted['name']}-{number:08x}", {"privateIPAddress": ip}
        if public := inner.get("publicIPAddressConfiguration"):
            assert (public["sku"]["name"], public["properties"]["publicIPAllocationMethod"]) == (
                "Standard",
                "Static",
            )
            name, user = f"{network}/publicIPAddresses/{public['name']}-{number:08x}", {"id": f"{path}/ip"}
            self.store(
                name, {"tags": public.get("tags", {})}, ipAddress=public_twin(ip), ipConfiguration=user
            )
            option = {"deleteOption": public["properties"].get("deleteOption", "Detach")}
            own["publicIPAddress"] = {"id": name.replace(GROUP, GROUP.lower()), "properties": option}
        configurations = [{"properties": own | {"subnet": inner["subnet"], "primary": True}}]
        owner = vm["id"].replace(GROUP, GROUP.upper())
        self.store(
            path,
            {"tags": wanted.get("tags", {})},
            ipConfigurations=configurations,
            virtualMachine={"id": owner},
        )
        option = {"deleteOption": wanted["properties"].get("deleteOption", "Detach")}
        properties["networkProfile"]["networkInterfaces"] = [{"id": path, "properties": option}]
        disk = properties["storageProfile"]["osDisk"]
        name = (
            f"{group}/providers/Microsoft.Compute/disks/{disk.setdefault('name', vm['name'] + '_OsDisk_1')}"
        )
        disk.setdefault("managedDisk", {})["id"] = self.store(
            name, {"managedBy": owner}, diskState="Reserved"
        )["id"]

    def _parts_of(self, vm):
        """Each with the reference that has its delete option."""
        disk, (to_nic,) = (
            vm["properties"]["storageProfile"]["osDisk"],
            vm["properties"]["networkProfile"]["networkInterfaces"],
        )
        nic = self.find(to_nic["id"])
        found = [(self.find(disk["managedDisk"]["id"]), disk), (nic, to_nic["properties"])]
        to_address = nic["properties"]["ipConfigurations"][0]["properties"].get("publicIPAddress")
        return found + ([(self.find(to_address["id"]), to_address["properties"])] if to_address else [])

    def make_as_ray_would(self, name):
        """No part is tagged, named as ours are, or set to go with it."""
        vm = self.vm(name)
        vm["tags"] = {key: value for key, value in vm["tags"].items() if key.startswith("ray-")}
        disk = vm["properties"]["storageProfile"]["osDisk"]
        old = self.things.pop(disk["managedDisk"]["id"].lower())
        disk["name"] = f"{name}_OsDisk_1"
        disk["managedDisk"]["id"] = self.store(f"{old['id'].rpartition('/')[0]}/{disk['name']}", old)["id"]
        for part, reference in self._parts_of(vm):
            part["tags"], reference["deleteOption"] = {}, "Detach"

    def _run(self, vm):
        (disk, _), (nic, _), *public = self._parts_of(vm)
        self.power[vm["name"]], disk["properties"]["diskState"] = "running", "Attached"
        vm["properties"]["provisioningState"] = "Succeeded"
        ip = nic["properties"]["ipConfigurations"][0]["properties"]["privateIPAddress"]
        vm["properties"]["instanceView"] = {"statuses": [{"code": "PowerState/running"}]}
        keys = "\n".join(self.keys_of(vm["name"]))
        self.power_on(vm["name"], ip, public_twin(ip) if public else None, keys, vm["name"])

    def _fail(self, vm, is_new):
        error = {"code": "ZonalAllocationFailed", "message": "Allocation failed: there is no capacity."}
        status = {"code": f"ProvisioningState/failed/{error['code']}", "message": error["message"]}
        vm["properties"] |= {"provisioningState": "Failed", "instanceView": {"statuses": [status]}}
        self.power[vm["name"]] = "failed" if is_new else "stopped"
        if is_new and not self.failed_vms_stay:
            self._remove(vm, cascades=False)
        return error

    def _deallocate(self, vm):
        self.power[vm["name"]], vm["properties"]["provisioningState"] = "stopped", "Succeeded"
        self._parts_of(vm)[0][0]["properties"]["diskState"] = "Reserved"
        self.power_off(vm["name"])

    def _virtualMachines_deallocate(self, path, body):
        vm = self.find(path.rpartition("/")[0])
        vm["properties"]["provisioningState"], self.power[vm["name"]] = "Updating", "stopping"
        return lambda: self._deallocate(vm)

    def _virtualMachines_start(self, path, body):
        vm = self.find(path.rpartition("/")[0])
        vm["properties"]["provisioningState"] = "Updating"
        is_sold_out = self.capacity.get(vm.get("zones", [LOCATION])[0]) == 0
        return lambda: self._fail(vm, is_new=False) if is_sold_out else self._run(vm)

    def _virtualMachines_delete(self, path, body):
        vm = self.find(path)
        if vm["name"] in self.protected:
            raise Refused(
                409, "ScopeLocked", "The scope cannot perform delete operation because it is locked."
            )
        cascades = self.cascades or self.power[vm["name"]] != "failed"
        vm["properties"]["provisioningState"], self.power[vm["name"]] = "Deleting", "stopping"
        return lambda: self._remove(vm, cascades) if path.lower() in self.things else None

    def _remove(self, vm, cascades):
        for part, reference in self._parts_of(vm):
            if cascades and reference.get("deleteOption") == "Delete":
                del self.things[part["id"].lower()]
            elif part.pop("managedBy", None):
                part["properties"]["diskState"] = "Unattached"
            else:
                part["properties"].pop("virtualMachine", None)
        del self.things[vm["id"].lower()], self.power[vm["name"]]
        self.power_off(vm["name"])

    def _networkInterfaces_delete(self, path, body):
        nic = self.find(path)
        if "virtualMachine" in nic["properties"]:
            raise Refused(400, "NicInUse", "The network interface is used by an existing resource.")
        if self.reserves_nics:
            self.reserves_nics -= 1
            raise Refused(400, "NicReservedForAnotherVm", "The interface is reserved for 180 seconds.")
        if address := nic["properties"]["ipConfigurations"][0]["properties"].get("publicIPAddress"):
            del self.find(address["id"])["properties"]["ipConfiguration"]
        return lambda: self.things.pop(path.lower()) and None

    def _publicIPAddresses_delete(self, path, body):
        if "ipConfiguration" in self.find(path)["properties"]:
            raise Refused(400, "PublicIPAddressInUse", "The address is still allocated to an interface.")
        return lambda: self.things.pop(path.lower()) and None

    def _disks_delete(self, path, body):
        if "managedBy" in self.find(path):
            raise Refused(409, "OperationNotAllowed", "The disk is attached to a VM.")
        return lambda: self.things.pop(path.lower()) and None

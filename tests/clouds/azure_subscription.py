"""What an Azure subscription has besides machines: groups, identities, networks, sizes, images and prices."""

import re
import uuid
from fnmatch import fnmatchcase

SUBSCRIPTION = "00000000-0000-4000-8000-000000000001"
LOCATION = "westus2"
CONTRIBUTOR = "b24988ac-6180-42a0-ab88-20f7382dd24c"
# Cores, GB, GPUs, the family of its quota, and dollars an hour.
SIZES = {
    "Standard_D2s_v3": (2, 8, 0, "standardDSv3Family", 0.096),
    "Standard_D4s_v3": (4, 16, 0, "standardDSv3Family", 0.192),
    "Standard_NC6s_v3": (6, 112, 1, "standardNCSv3Family", 3.06),
    "Standard_A1_v2": (1, 2, 0, "standardAv2Family", 0.036),  # In no zone.
}
IMAGES = {("microsoft-dsvm", "ubuntu-2204", "2204-gen2"), ("canonical", "ubuntu-24_04-lts", "server")}
SPOT_SHARE = 0.2


class Refused(Exception):
    """With a status, a code and a message."""


def not_found(what):
    return Refused(404, "ResourceNotFound", f"The Resource '{what}' was not found.")


def _price_row(size, dollars, product="", sku=""):
    name = size.removeprefix("Standard_").replace("_", " ")
    return {
        "currencyCode": "USD",
        "retailPrice": dollars,
        "unitOfMeasure": "1 Hour",
        "type": "Consumption",
        "armSkuName": size,
        "productName": f"Virtual Machines Series{product}",
        "skuName": f"{name}{sku}",
        "meterName": f"{name}{sku}",
        "effectiveStartDate": "2026-12-01T00:00:00Z",
        "isPrimaryMeterRegion": True,
    }


class Subscription:
    """A part of the emulator. `things` has every resource, by its id in small letters."""

    price_call = "prices.list"

    def open_subscription(self):
        self.things, self.roles_lag, self.principal_lag = {}, 0, 0

    def all_of(self, kind):
        return [each for key, each in self.things.items() if key.split("/")[-2] == kind.lower()]

    def authorize(self, caller, path, action):
        """`caller` is an identity, or None for the launcher."""
        if caller is None:
            is_allowed = any(fnmatchcase(action.lower(), each.lower()) for each in self.launcher_may)
        else:
            principal = caller["properties"]["principalId"]
            held = (
                each
                for each in self.all_of("roleAssignments")
                if each["properties"]["principalId"] == principal
            )
            scopes = [each["id"].lower().partition("/providers/")[0] + "/" for each in held]
            is_allowed = (
                not self.roles_lag
                and path.lower().startswith(tuple(scopes))
                and "Authorization" not in action
            )
            self.roles_lag = max(self.roles_lag - 1, 0)
        if not is_allowed:
            message = (
                f"The client does not have authorization to perform action '{action}' over scope '{path}'."
            )
            raise Refused(403, "AuthorizationFailed", message)

    def store(self, path, body, **properties):
        thing = body | {"id": path, "name": path.rpartition("/")[2]}
        thing["properties"] = body.get("properties", {}) | {"provisioningState": "Succeeded"} | properties
        self.things[path.lower()] = thing
        return thing

    def find(self, path):
        if path.lower() not in self.things:
            raise not_found(path)
        return self.things[path.lower()]

    def _resourceGroups_put(self, path, body):
        return self.store(path, body)

    def _userAssignedIdentities_put(self, path, body):
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{2,127}", path.rpartition("/")[2]):
            raise Refused(400, "BadRequest", "The resource name is invalid.")
        known = self.things.get(path.lower())
        return known or self.store(path, body, principalId=str(uuid.uuid4()), clientId=str(uuid.uuid4()))

    def _roleAssignments_put(self, path, body):
        wanted, known = body["properties"], self.things.get(path.lower())
        assert wanted["roleDefinitionId"].endswith(CONTRIBUTOR)
        if self.principal_lag:
            self.principal_lag -= 1
            raise Refused(400, "PrincipalNotFound", "The principal does not exist in the directory.")
        if known and known["properties"]["principalId"] != wanted["principalId"]:
            raise Refused(400, "RoleAssignmentUpdateNotPermitted", "The principal ID cannot be updated.")
        return self.store(path, body)

    def _networkSecurityGroups_put(self, path, body):
        return self.store(path, body)

    def _virtualNetworks_put(self, path, body):
        """It resets what it leaves out."""
        for subnet in body["properties"]["subnets"]:
            subnet["id"] = f"{path}/subnets/{subnet['name']}"
            self.find(subnet["properties"]["networkSecurityGroup"]["id"])
        return self.store(path, body)

    def _virtualNetworks_delete(self, path, body):
        used = (each["properties"]["ipConfigurations"][0] for each in self.all_of("networkInterfaces"))
        if any(each["properties"]["subnet"]["id"].lower().startswith(path.lower()) for each in used):
            raise Refused(400, "InUseSubnetCannotBeDeleted", "The subnet is in use.")
        del self.things[path.lower()]

    def _networkSecurityGroups_delete(self, path, body):
        if path.lower() in str(self.all_of("virtualNetworks")).lower():
            raise Refused(400, "InUseNetworkSecurityGroupCannotBeDeleted", "The group is in use.")
        del self.things[path.lower()]

    def _permissions_list(self, path, query):
        return [{"actions": self.launcher_may, "notActions": []}]

    def _skus_list(self, path, query):
        def sku(name, cores, gigabytes, gpus, family, _):
            amounts = {"vCPUs": cores, "MemoryGB": gigabytes} | ({"GPUs": gpus} if gpus else {})
            closed = [zone for zone, size in self.not_sold if size == name]
            restriction = {"type": "Zone", "restrictionInfo": {"locations": [LOCATION], "zones": closed}}
            return {
                "resourceType": "virtualMachines",
                "name": name,
                "family": family,
                "locationInfo": [{"location": LOCATION, "zones": [] if "A1" in name else self.zones[::-1]}],
                "capabilities": [{"name": key, "value": str(value)} for key, value in amounts.items()],
                "restrictions": [restriction] * bool(closed),
            }

        sizes = [
            {"resourceType": "disks", "name": "Standard_LRS"},
            *(sku(n, *each) for n, each in SIZES.items()),
        ]
        return sizes * (query["$filter"] == f"location eq '{LOCATION}'")

    def _usages_list(self, path, query):
        names = {"cores", "lowPriorityCores", *(each[3] for each in SIZES.values())}
        return [
            {"name": {"value": name}, "currentValue": 0, "limit": self.limits.get(name, 10_000)}
            for name in names
        ]

    def versions(self, path):
        parts = path.lower().split("/")
        if tuple(parts[parts.index(key) + 1] for key in ("publishers", "offers", "skus")) not in IMAGES:
            raise Refused(404, "NotFound", "Artifact: VMImage was not found.")
        return [{"name": "26.01.15"}]

    def prices(self, query):
        wanted = dict(re.findall(r"(\w+) eq '([^']*)'", query["$filter"]))
        size = wanted["armSkuName"]
        if size not in SIZES or wanted["armRegionName"] != LOCATION:
            return {"Items": [], "NextPageLink": None}
        dollars = SIZES[size][4]
        rows = [
            _price_row(size, dollars * 2, " Windows"),
            _price_row(size, dollars * 1.5, " Cloud Services"),
            _price_row(size, dollars * 0.3, sku=" Low Priority"),
            _price_row(size, dollars * 0.5, " Windows", " Spot"),
            _price_row(size, dollars * 0.4, sku=" Spot") | {"effectiveStartDate": "2026-11-01T00:00:00Z"},
            _price_row(size, dollars * SPOT_SHARE, sku=" Spot"),
            _price_row(size, 0),
            _price_row(size, dollars),
        ]
        return {"Items": rows, "NextPageLink": None}

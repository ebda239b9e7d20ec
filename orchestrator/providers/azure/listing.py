"""A group's machines, from four lists. One whose VM has gone is listed while any part is left."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.model.machines import Machine, Phase
from orchestrator.model.outline import Sighting
from orchestrator.providers import tags
from orchestrator.providers.at_once import all_at_once
from orchestrator.providers.azure.api import Api, name_in, seconds_of
from orchestrator.providers.azure.bodies import PART_OF, owner_of_disk
from orchestrator.providers.azure.shared import VMS
from orchestrator.providers.cloud import sighting, tagged
from orchestrator.providers.errors import ignoring

STOPPED = "rayfleet-stopped"  # The use of it that we have asked Azure to deallocate.
REMAINS = "remains"  # In place of a token.
CREATE_SECONDS = 1800
# In the order in which they can be deleted.
_PARTS = (
    "Microsoft.Network/networkInterfaces",
    "Microsoft.Network/publicIPAddresses",
    "Microsoft.Compute/disks",
)


def stop_mark(token: str) -> str:
    return token or "of-ray"


@dataclass
class Group:
    vms: list[Any]
    parts: dict[str, Any]  # By id in small letters, as each service writes an id in its own capitals.
    subscription: str

    @classmethod
    def read(cls, api: Api, group: str) -> "Group":
        def listed(kind: str) -> list[Any]:
            with ignoring(404):
                return list(api.listed(f"{group}/providers/{kind}"))
            return []

        vms = listed(VMS)  # First, so that a VM that goes meanwhile leaves its parts in sight.
        parts = {each["id"].lower(): each for found in all_at_once(listed, _PARTS) for each in found}
        return cls(vms, parts, api.subscription)

    def of_cluster(self, cluster: str) -> Iterator[Any]:
        ours = (vm for vm in self.vms if vm.get("tags", {}).get(tags.CLUSTER) == cluster)
        return (vm for vm in ours if vm["tags"].get(tags.KIND) in tags.NODES)

    def machines(self, cluster: str, ssh_port: int = 22) -> list[Machine]:
        whole = [self.machine_of(vm, ssh_port) for vm in self.of_cluster(cluster)]
        return whole + [self._as_remains(name, parts) for name, parts in self.remains(cluster).items()]

    def remains(self, cluster: str) -> dict[str, list[Any]]:
        """By the name of their VM."""
        found, present = defaultdict(list), {vm["name"].lower() for vm in self.vms}
        for part in self.parts.values():
            if (owner := _owner(cluster, part)) and owner.lower() not in present:
                found[owner].append(part)
        return {name: parts for name, parts in found.items() if not any(map(_is_attached, parts))}

    def parts_of(self, vm: Any) -> tuple[Any, Any, Any]:
        """Its first interface, that one's address, and the disk that it boots from. Each may be empty."""
        properties = vm["properties"]
        interface = self._part(
            next(iter(properties.get("networkProfile", {}).get("networkInterfaces", ())), {})
        )
        disk = properties.get("storageProfile", {}).get("osDisk", {}).get("managedDisk", {})
        return interface, self._part(_addressing(interface).get("publicIPAddress", {})), self._part(disk)

    def unmarked_parts(self, cluster: str, name: str) -> list[str]:
        """The ids of those that nothing would lead to, once the VM has gone. Ray's are all like that."""
        parts = (part for vm in self.vms if vm["name"] == name for part in self.parts_of(vm))
        return [part["id"] for part in parts if part and not _owner(cluster, part)]

    def _part(self, reference: Any) -> Any:
        return self.parts.get(reference.get("id", "").lower(), {})

    def machine_of(self, vm: Any, ssh_port: int = 22) -> Machine:
        (interface, address, disk), properties = self.parts_of(vm), vm["properties"]
        phase, is_spot = _phase(vm, disk), properties.get("priority", "Regular") != "Regular"
        created_at = seconds_of(properties["timeCreated"]) if "timeCreated" in properties else 0.0
        machine = tagged(
            vm["tags"],
            id=vm["name"],
            ip=_addressing(interface).get("privateIPAddress", ""),
            public_ip=address.get("properties", {}).get("ipAddress"),
            ssh_port=ssh_port,
            phase=phase,
            zone=place_of(vm["location"], next(iter(vm.get("zones", ())), None)),
            machine_type=properties["hardwareProfile"]["vmSize"],
            created_at=created_at,
            is_spot=is_spot,
            is_preempted=is_spot and phase == "stopped" and properties["provisioningState"] != "Failed",
            account=self.subscription,
            network=_addressing(interface).get("subnet", {}).get("id", ""),
            bills_when_off=True,
        )
        if properties["provisioningState"] == "Creating":
            return replace(machine, making="Azure is creating it", due_at=created_at + CREATE_SECONDS)
        if properties["provisioningState"] == "Failed" and phase == "stopped" and not machine.is_head:
            return replace(machine, fault="Azure could not start it")
        return machine

    def _as_remains(self, name: str, parts: list[Any]) -> Machine:
        is_going = all(each["properties"].get("provisioningState") == "Deleting" for each in parts)
        phase: Phase = "stopping" if is_going else "stopped"
        return Machine(name, "", "", token=REMAINS, phase=phase, account=self.subscription)


def place_of(region: str, zone: str | None) -> str:
    return f"{region}-{zone}" if zone else region


def _owner(cluster: str, part: Any) -> str:
    marks = part.get("tags", {})
    owner: str = marks.get(PART_OF, "") * (marks.get(tags.CLUSTER) == cluster)
    return owner or owner_of_disk(cluster, part["name"])


def _addressing(interface: Any) -> Any:
    configurations = interface.get("properties", {}).get("ipConfigurations")
    return configurations[0]["properties"] if configurations else {}


def _is_attached(part: Any) -> bool:
    return bool(part.get("managedBy") or part["properties"].get("virtualMachine"))


def _phase(vm: Any, disk: Any) -> Phase:
    """A VM's power takes a call of its own, but its disk is Reserved just while it is deallocated."""
    state, held = vm["properties"]["provisioningState"], disk.get("properties", {}).get("diskState")
    is_ours_to_stop = vm["tags"].get(STOPPED) == stop_mark(vm["tags"].get(tags.TOKEN, ""))
    if state == "Deleting" or (state == "Updating" and is_ours_to_stop and held != "Reserved"):
        return "stopping"
    if state == "Creating" or (state == "Updating" and not is_ours_to_stop):
        return "up"
    return "stopped" if held == "Reserved" or (state == "Failed" and held != "Attached") else "up"


def discover(locations: Sequence[str]) -> list[Sighting]:
    api, places = Api(None), {}
    for vm in api.listed(f"{api.root}/providers/{VMS}"):
        if tags.CLUSTER in vm.get("tags", {}) and (not locations or vm["location"] in locations):
            places[vm["id"].lower().partition("/providers/")[0], vm["tags"][tags.CLUSTER]] = vm["location"]
    groups, found = {path: Group.read(api, path) for path, _ in places}, []
    for (path, cluster), location in places.items():
        if seen := [(groups[path].machine_of(vm), vm["tags"]) for vm in groups[path].of_cluster(cluster)]:
            name = api.call("GET", path).body.get("name") or name_in(path)  # Names depend on its capitals.
            section = {"location": location, "resource_group": name, "subscription_id": api.subscription}
            found.append(sighting(cluster, {"type": "azure"} | section, seen))
    return found

"""One request makes a VM with its interface, its address and its disk, and has Azure delete them together."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.text import digest
from orchestrator.providers import tags
from orchestrator.providers.azure.settings import Parameters
from orchestrator.providers.azure.shared import Shared
from orchestrator.providers.cloud import USUAL_USER

PART_OF = "rayfleet-machine"  # On an interface, an address or a disk: the name of its VM.
_GOES_WITH_IT = {"deleteOption": "Delete"}


def _stem(cluster: str, kind: str) -> str:
    return f"ray-{re.sub(r'[^A-Za-z0-9-]', '-', cluster)[:28]}-{kind}-{digest(cluster)[:6]}"


def vm_name(cluster: str, kind: str, token: str, number: int) -> str:
    """The same for a repeated request."""
    return f"{_stem(cluster, kind)}-{digest(token, number)[:8]}"


def owner_of_disk(cluster: str, name: str) -> str:
    """A request cannot tag a disk, so its name must tell. Empty if it is not this cluster's."""
    stems = "|".join(re.escape(_stem(cluster, kind)) for kind in tags.NODES)
    match = re.fullmatch(rf"((?:{stems})-[0-9a-f]{{8}})-disk", name, re.IGNORECASE)
    return match[1] if match else ""


def is_our_name(cluster: str, vm: str) -> bool:
    return bool(owner_of_disk(cluster, f"{vm}-disk"))


def part_tags(cluster: str, vm: str) -> dict[str, str]:
    return {tags.CLUSTER: cluster, PART_OF: vm}


def vm_body(
    shared: Shared,
    parameters: Parameters,
    name: str,
    zone: str | None,
    values: Mapping[str, str],
    keys: Sequence[str],
) -> dict[str, Any]:
    spec, user = shared.spec, shared.spec.auth.ssh_user or USUAL_USER
    disk: dict[str, Any] = {"name": f"{name}-disk", "createOption": "FromImage", **_GOES_WITH_IT}
    disk |= {"managedDisk": {"storageAccountType": "Standard_LRS"}}
    disk |= {"diskSizeGB": parameters.osDiskSize} if parameters.osDiskSize else {}
    admitted = [{"path": f"/home/{user}/.ssh/authorized_keys", "keyData": key} for key in keys]
    login = {"disablePasswordAuthentication": True, "ssh": {"publicKeys": admitted}}
    interface = _interface(shared, parameters, name, _is_public(spec, values[tags.KIND] == tags.HEAD))
    properties: dict[str, Any] = {
        "hardwareProfile": {"vmSize": parameters.vmSize},
        "storageProfile": {"imageReference": _image(parameters), "osDisk": disk},
        "osProfile": {"computerName": name, "adminUsername": user, "linuxConfiguration": login},
        "networkProfile": {"networkApiVersion": "2022-11-01", "networkInterfaceConfigurations": [interface]},
    }
    if parameters.is_spot:
        properties |= {"priority": "Spot", "evictionPolicy": parameters.evictionPolicy or "Delete"}
        properties |= {"billingProfile": parameters.billingProfile.model_dump()}
    return {
        "location": shared.section.region,
        **({"zones": [zone]} if zone else {}),
        "tags": dict(values),
        "identity": {"type": "UserAssigned", "userAssignedIdentities": {shared.identity: {}}},
        "properties": properties,
    }


def _is_public(spec: ClusterSpec, is_head: bool) -> bool:
    return not spec.provider.use_internal_ips or (is_head and spec.provider.use_external_head_ip)


def _image(parameters: Parameters) -> dict[str, str]:
    if given := parameters.imageId:
        if given.startswith("/subscriptions/"):
            return {"id": given}
        return {"communityGalleryImageId" if "community" in given.lower() else "sharedGalleryImageId": given}
    words = parameters.imagePublisher, parameters.imageOffer, parameters.imageSku, parameters.imageVersion
    return dict(zip(("publisher", "offer", "sku", "version"), words, strict=True))


def _interface(shared: Shared, parameters: Parameters, name: str, is_public: bool) -> dict[str, Any]:
    marks = part_tags(shared.spec.name, name)
    inner: dict[str, Any] = {"primary": True, "subnet": {"id": shared.subnet}}
    if is_public:
        fixed = {"publicIPAllocationMethod": "Static", **_GOES_WITH_IT}
        address = {"name": f"{name}-ip", "tags": marks, "sku": {"name": "Standard"}, "properties": fixed}
        inner["publicIPAddressConfiguration"] = address
    properties = {
        "primary": True,
        "enableAcceleratedNetworking": parameters.enableAcceleratedNetworking,
        "ipConfigurations": [{"name": "primary", "properties": inner}],
        **_GOES_WITH_IT,
    }
    return {"name": f"{name}-nic", "tags": marks, "properties": properties}

"""The sizes that a location sells to this subscription."""

from dataclasses import dataclass
from typing import Any

from orchestrator.providers.azure.api import Api


@dataclass(frozen=True)
class Size:
    cpus: int
    memory_mib: int
    gpus: int
    family: str  # The name of its quota.
    zones: tuple[str, ...]
    is_sold: bool


def sizes_in(api: Api, region: str) -> dict[str, Size]:
    """By their names in small letters. The head may not ask for this."""
    skus = api.listed(
        f"{api.root}/providers/Microsoft.Compute/skus", **{"$filter": f"location eq '{region}'"}
    )
    return {each["name"].lower(): _size(each) for each in skus if each["resourceType"] == "virtualMachines"}


def _size(sku: Any) -> Size:
    has = {each["name"]: each["value"] for each in sku.get("capabilities", ())}
    limits = sku.get("restrictions", ())
    closed = {zone for each in limits for zone in each.get("restrictionInfo", {}).get("zones", ())}
    zones = {zone for each in sku.get("locationInfo", ()) for zone in each.get("zones", ())}
    return Size(
        cpus=int(has.get("vCPUsAvailable") or has.get("vCPUs", 0)),
        memory_mib=int(float(has.get("MemoryGB", 0)) * 1024),
        gpus=int(float(has.get("GPUs", 0))),
        family=sku.get("family", ""),
        zones=tuple(sorted(zones - closed)),
        is_sold=all(each.get("type") != "Location" for each in limits),
    )

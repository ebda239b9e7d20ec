"""Turns a node_config into the body of an insert or a bulkInsert."""

import re
from typing import Any

from orchestrator.config.frozen import thaw
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.text import digest
from orchestrator.providers.cloud import Config, used_types
from orchestrator.providers.gcp.api import last_part
from orchestrator.providers.gcp.network import region_of
from orchestrator.providers.gcp.tpu.slice_types import is_slice

_ONLY_FOR_ONE = {
    *("hostname", "deletionProtection", "displayDevice", "params", "instanceEncryptionKey"),
    *("shieldedInstanceIntegrityPolicy", "sourceMachineImage", "sourceMachineImageEncryptionKey"),
}
_NOT_ITEMS = ("kind", "fingerprint")
_DISK_KEYS_FOR_ONE = {"source", "diskName", "sourceSnapshot", "diskEncryptionKey"}


def label(text: str) -> str:
    """A name such as ray.head.default is not a valid label. Those that are stay as they are."""
    if re.fullmatch(r"[a-z0-9_-]{0,63}", text):
        return text
    return f"{re.sub(r'[^a-z0-9_-]', '-', text.lower())[:54]}-{digest(text)[:8]}"


def instance_name(cluster: str, kind: str, token: str, number: int, ending: str = "-compute") -> str:
    """The same for a repeated request. Ray's tools tell a VM from a TPU by the ending."""
    return f"ray-{label(cluster).replace('_', '-')[:35]}-{kind}-{digest(token, number)[:8]}{ending}"


def instance_configs(spec: ClusterSpec) -> dict[str, Config]:
    """Of the types that are VMs."""
    return {name: normalized(config) for name, config in used_types(spec).items() if not is_slice(config)}


def normalized(config: Config) -> Config:
    """Google takes a list of one for an object, and the reverse. Ray's own defaults rely on that."""
    for key in ("name", "networkConfig"):
        config.pop(key, None)
    for key in (key for key in ("scheduling", "tags") if isinstance(config.get(key), list)):
        config[key] = {name: value for item in config[key] for name, value in item.items()}
    for key in ("serviceAccounts", "resourcePolicies"):
        _make_list(config, key)
    for account in config.get("serviceAccounts", ()):
        _make_list(account, "scopes")
    if metadata := config.get("metadata"):
        config["metadata"] = with_items({}, metadata_of(metadata))
    return config


def _make_list(holder: Config, key: str) -> None:
    if not isinstance(holder.get(key, []), list):
        holder[key] = [holder[key]]


def metadata_of(metadata: Any) -> dict[str, str]:
    if isinstance(metadata, list):
        return {key: value for part in metadata for key, value in metadata_of(part).items()}
    if "items" in metadata:
        return metadata_of(list(metadata["items"]))
    if "key" in metadata:
        pairs = {metadata["key"]: metadata.get("value", "")}
    else:
        pairs = {key: value for key, value in metadata.items() if key not in _NOT_ITEMS}
    return {key: str(item).upper() if isinstance(item, bool) else str(item) for key, item in pairs.items()}


def with_items(metadata: Config, values: dict[str, str]) -> Config:
    return metadata | {"items": [{"key": key, "value": value} for key, value in values.items()]}


def boot_disk(config: Config) -> Config:
    """Empty if there is none."""
    disks = config.get("disks", ())
    return next((disk for disk in disks if disk.get("boot")), disks[0] if disks else {})


def is_spot(config: Config) -> bool:
    scheduling = config.get("scheduling", {})
    return bool(scheduling.get("preemptible")) or scheduling.get("provisioningModel") == "SPOT"


def can_go_in_bulk(config: Config) -> bool:
    disks = (key for disk in config.get("disks", ()) for key in (*disk, *disk.get("initializeParams", ())))
    interfaces = config.get("networkInterfaces", ())
    accesses = (access for each in interfaces for access in each.get("accessConfigs", ()))
    has_fixed_ip = any("networkIP" in each for each in interfaces) or any("natIP" in a for a in accesses)
    is_sole_tenant = "nodeAffinities" in config.get("scheduling", {})
    has_key_for_one = _ONLY_FOR_ONE & config.keys() or _DISK_KEYS_FOR_ONE & set(disks)
    return not (has_key_for_one or has_fixed_ip or is_sole_tenant)


def for_zone(config: Config, project: str, zone: str | None) -> Config:
    """An insert takes types and resource policies as links, and a bulkInsert as bare names."""
    body: Config = thaw(config)
    body.pop("sourceInstanceTemplate", None)
    places = [
        (body, "machineType"),
        *((each, "acceleratorType") for each in body.get("guestAccelerators", ())),
        *((each.get("initializeParams", {}), "diskType") for each in body.get("disks", ())),
    ]
    for holder, key in places:
        if key in holder:
            bare = last_part(holder[key])
            holder[key] = f"zones/{zone}/{key}s/{bare}" if zone else bare
    for holder in (body, *(each.get("initializeParams", {}) for each in body.get("disks", ()))):
        if "resourcePolicies" in holder:
            folder = f"projects/{project}/regions/{region_of(zone)}/resourcePolicies/" if zone else ""
            holder["resourcePolicies"] = [folder + last_part(each) for each in holder["resourcePolicies"]]
    return body

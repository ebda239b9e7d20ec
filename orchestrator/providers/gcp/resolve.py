"""Fills in what a launch on Compute Engine needs and the file leaves out. Looking comes before creating."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from orchestrator.config.frozen import thaw
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.machines import Machine
from orchestrator.model.text import digest
from orchestrator.providers import cloud
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ignoring
from orchestrator.providers.gcp import account
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.bodies import boot_disk, instance_configs, metadata_of, with_items
from orchestrator.providers.gcp.images import look_at_image
from orchestrator.providers.gcp.network import link_in, region_of, subnet_near
from orchestrator.providers.gcp.tpu.resolve import as_instance, completed, look_at_slice, names_network
from orchestrator.providers.gcp.tpu.slice_types import SliceType, slice_configs
from orchestrator.providers.survey import Survey


@dataclass
class Found:
    """What `check` could not find out is left out."""

    project: Any
    configs: dict[str, Config]  # By node type: what is sent.
    seen: dict[str, Config] = field(default_factory=dict)  # With their templates' properties.
    infos: dict[str, Any] = field(default_factory=dict)  # Of their machine types.
    subnets: dict[str, Any] = field(default_factory=dict)  # By region, for the types that name none.
    bases: dict[str, Config] = field(default_factory=dict)  # Of those that can be worker nodes.
    head_accounts: list[Config] | None = None  # None where the head gets ours.
    slices: dict[str, Config] = field(default_factory=dict)  # The TPU types, which the rest leaves out.
    slice_types: dict[str, SliceType] = field(default_factory=dict)

    @property
    def networked(self) -> dict[str, Config]:
        """Every type, in the terms of a VM."""
        return self.seen | {name: as_instance(config) for name, config in self.slices.items()}


def resolve(api: Api, survey: Survey) -> ClusterSpec:
    spec, found = survey.spec, look(api, survey, account.project(api))
    shared, configs = found.project.get("commonInstanceMetadata", {}), found.configs
    key_line = None if spec.auth.ssh_private_key else account.ensure_project_key(api, spec, shared)
    for name, config in configs.items():
        _complete(config, found.seen[name], key_line)
    head = thaw(configs[spec.head_node_type])
    for disk in (disk for config in configs.values() for disk in config.get("disks", ())):
        if "initializeParams" in disk:
            disk.setdefault("autoDelete", True)  # Or every worker node that is released leaves one behind.
    more: Config = {"subnets": {region: each["selfLink"] for region, each in found.subnets.items()}}
    more["bases"] = {
        name: base | {"disks": configs[name].get("disks") or found.seen[name]["disks"]}
        for name, base in found.bases.items()
    }
    if found.head_accounts is None:
        head["serviceAccounts"] = [{"email": account.usual_email(api), "scopes": [account.ALL_APIS]}]
        more["granted_at"] = time.time() if account.ensure_service_account(api, bool(found.slices)) else 0
    detected = {name: _resources(spec, name, found.seen[name], info) for name, info in found.infos.items()}
    layouts = {name: kind.layout(spec.node_types[name]) for name, kind in found.slice_types.items()}
    more["types"] = configs | {name: completed(config, key_line) for name, config in found.slices.items()}
    return cloud.resolved_spec(spec, str(account.key_path(spec)), detected, layouts, head=head, **more)


def look(api: Api, survey: Survey, project: Any) -> Found:
    spec = survey.spec
    found = Found(project, instance_configs(spec), slices=slice_configs(spec))
    for name, config in found.configs.items():
        with survey.required("type", name):
            found.seen[name] = over_template(api, config)
    for name, config in found.networked.items():
        _look_at_login(survey, name, config, metadata_of(project.get("commonInstanceMetadata", {})))
    find = cache(partial(in_zone, api))
    for name, config in found.seen.items():
        if info := _look_at_type(find, survey, name, config):
            found.infos[name] = info
        _look_at_disks(api, survey, found, name, (info or {}).get("architecture"))
    found.slice_types = {name: look_at_slice(api, survey, name, each) for name, each in found.slices.items()}
    has_own = (
        *("networkInterfaces" in e for e in found.seen.values()),
        *map(names_network, found.slices.values()),
    )
    if not all(has_own):
        link = link_in(found.seen.get(spec.head_node_type, {})) or survey.network
        for region in dict.fromkeys(map(region_of, spec.provider.zones)):
            with survey.required("network"):
                found.subnets[region] = subnet_near(api, region, link)
    if spec.head_node_type in found.seen:
        found.head_accounts = _head_accounts(api, survey, found)
    return found


def _look_at_disks(api: Api, survey: Survey, found: Found, name: str, architecture: str | None) -> None:
    disks = found.seen[name].get("disks", ())
    for disk in (each for each in disks if "sourceImage" in each.get("initializeParams", ())):
        written = digest(disk["initializeParams"]["sourceImage"], architecture)
        meant, is_replaced = look_at_image(api, survey, name, disk, architecture)
        if is_replaced:
            found.configs[name]["disks"] = disks  # They may be its template's.
        if disk is boot_disk(found.seen[name]) and survey.spec.node_types[name].max_workers:
            found.bases[name] = {"written": written, "found": digest(meant)}


def over_template(api: Api, config: Config) -> Config:
    link = config.get("sourceInstanceTemplate")
    if link and "/" not in link:
        link = config["sourceInstanceTemplate"] = f"global/instanceTemplates/{link}"
    properties: Config = account.template_properties(api, link) if link else {}
    if "machineType" not in properties | config:
        raise fatal("its node_config names no machine type", "set machineType")
    return properties | config


def _look_at_login(survey: Survey, name: str, config: Config, project_metadata: dict[str, str]) -> None:
    metadata = project_metadata | metadata_of(config.get("metadata", {}))
    if account.is_on(metadata, "enable-oslogin") and not survey.spec.auth.ssh_private_key:
        fix = (
            "add a key with `gcloud compute os-login ssh-keys add` and put it and its user in `auth`, "
            "or set the metadata item enable-oslogin to FALSE in node_config"
        )
        survey.fail("key", name, "OS Login is on, so keys in metadata are refused", fix)


def in_zone(api: Api, kind: str, name: str, zone: str) -> Any:
    with ignoring(404):
        return api.call(f"compute.{kind}s.get", project=api.project, zone=zone, **{kind: name})
    return None


def _look_at_type(find: Callable[[str, str, str], Any], survey: Survey, name: str, config: Config) -> Any:
    zones, machine_type, offering = survey.spec.provider.zones, last_part(config["machineType"]), None
    with survey.required("type", name):
        offering = [zone for zone in zones if find("machineType", machine_type, zone)]
    if offering is None:
        return None
    info, what = find("machineType", machine_type, offering[0]) if offering else None, machine_type
    for model in accelerators(config, {}) if offering else ():
        with survey.optional("type", name):
            offering = [zone for zone in offering if find("acceleratorType", model, zone)]
            what += f" with {model}"
    if offering:
        survey.ok("type", name, f"{what} is offered in {', '.join(offering)}")
    else:
        survey.lacks("type", name, f"{what} is not offered in {', '.join(zones)}", "use another type or zone")
    return info


def _head_accounts(api: Api, survey: Survey, found: Found) -> list[Config] | None:
    """A template mostly has the project's default account, whose default scopes leave out Compute."""
    spec, name = survey.spec, survey.spec.head_node_type
    accounts: list[Config] = found.seen[name].get("serviceAccounts") or []
    if any(map(account.reaches_compute, accounts)) or (accounts and spec.provider.gcp_credentials):
        return accounts
    hints = json.dumps([spec.head_commands.model_dump(), list(spec.file_mounts)])
    may_have_key = re.search("GOOGLE_APPLICATION_CRED|gcloud auth|/gcloud", hints)
    is_alone = not (spec.max_workers and any(each.max_workers for each in spec.node_types.values()))
    cause = "its service account has no scope for Compute Engine, which the head must call"
    fix = f"add the scope {account.ALL_APIS}, or remove serviceAccounts"
    if "serviceAccounts" not in found.configs[name]:
        if accounts and survey.head and not _has_scope(api, survey.head):
            fix = "a head keeps the account that it was made with, so run `down --terminate` and `up`"
        elif not (accounts and (may_have_key or is_alone)):
            return None
    if may_have_key:
        survey.warn("permission", name, cause, f"{fix}, unless setup gives the head other credentials")
    elif not spec.provider.gcp_credentials:
        (survey.warn if is_alone or survey.head else survey.fail)("permission", name, cause, fix)
    return accounts


def _has_scope(api: Api, head: Machine) -> bool:
    instance = api.call("compute.instances.get", project=api.project, zone=head.zone, instance=head.id)
    return any(map(account.reaches_compute, instance.get("serviceAccounts", ())))


def _complete(config: Config, seen: Config, key_line: str | None) -> None:
    if "networkInterfaces" not in seen:
        config["networkInterfaces"] = []  # Filled in for the zone that is tried.
    config["labels"] = {key: str(value) for key, value in seen.get("labels", {}).items()}
    if seen.get("guestAccelerators") and "onHostMaintenance" not in seen.get("scheduling", {}):
        config["scheduling"] = seen.get("scheduling", {}) | {"onHostMaintenance": "TERMINATE"}
    metadata = metadata_of(seen.get("metadata", {}))
    if key_line and account.is_on(metadata, "block-project-ssh-keys"):
        lines = "\n".join([*metadata.get("ssh-keys", "").splitlines(), key_line])
        config["metadata"] = with_items({}, metadata | {"ssh-keys": lines})


def accelerators(config: Config, info: Any) -> dict[str, int]:
    """Those that the config adds, or else those that come with its machine type."""
    added, own = config.get("guestAccelerators", ()), info.get("accelerators", ())
    counts = {last_part(each["acceleratorType"]): int(each["acceleratorCount"]) for each in added}
    return counts or {each["guestAcceleratorType"]: each["guestAcceleratorCount"] for each in own}


def _resources(spec: ClusterSpec, name: str, config: Config, info: Any) -> dict[str, float]:
    resources = cloud.machine_resources(info["guestCpus"], info["memoryMb"], name == spec.head_node_type)
    if gpus := sum(accelerators(config, info).values()):
        resources["GPU"] = float(gpus)
    return cloud.without_flagged(spec, name, resources)

"""Fills in what a launch on Compute Engine needs and the cluster file leaves out."""

from typing import Any

from orchestrator.config.frozen import thaw
from orchestrator.config.ray_start import only_ray_start
from orchestrator.config.spec import ClusterSpec
from orchestrator.providers import cloud
from orchestrator.providers.cloud import Config, ignoring, wrong_in
from orchestrator.providers.gcp import account
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.bodies import metadata_of, normalized, with_items

_FLAGS = {"--num-cpus": "CPU", "--num-gpus": "GPU", "--memory": "memory"}


def resolve(api: Api, spec: ClusterSpec) -> ClusterSpec:
    shared = account.project_metadata(api)
    configs = {name: normalized(config) for name, config in cloud.used_types(spec).items()}
    seen = {name: _over_template(api, config) for name, config in configs.items()}
    for name, config in seen.items():
        _check(spec, name, config, metadata_of(shared))
    detected = {name: _resources(api, spec, name, config) for name, config in seen.items()}
    subnets = {}
    if any("networkInterfaces" not in config for config in seen.values()):
        regions = dict.fromkeys(map(account.region_of, spec.provider.zones))
        subnets = {region: account.usual_subnet(api, region) for region in regions}
    key_line = None if spec.auth.ssh_private_key else account.ensure_project_key(api, spec, shared)
    for name, config in configs.items():
        _complete(config, seen[name], key_line)
    head = thaw(configs[spec.head_node_type])
    for disk in (disk for config in configs.values() for disk in config.get("disks", ())):
        if "initializeParams" in disk:
            disk.setdefault("autoDelete", True)  # Or every worker node that is released leaves one behind.
    if "serviceAccounts" not in seen[spec.head_node_type]:
        head["serviceAccounts"] = [account.ensure_service_account(api)]
    key_file = str(account.key_path(spec))
    return cloud.resolved_spec(spec, key_file, detected, head=head, types=configs, subnets=subnets)


def _over_template(api: Api, config: Config) -> Config:
    link = config.get("sourceInstanceTemplate")
    if link and "/" not in link:
        link = config["sourceInstanceTemplate"] = f"global/instanceTemplates/{link}"
    properties: Config = account.template_properties(api, link) if link else {}
    return properties | config


def _check(spec: ClusterSpec, name: str, config: Config, project_metadata: dict[str, str]) -> None:
    if "machineType" not in config:
        raise wrong_in(name, "its node_config needs a machineType")
    metadata = project_metadata | metadata_of(config.get("metadata", {}))
    if account.is_on(metadata, "enable-oslogin") and not spec.auth.ssh_private_key:
        raise wrong_in(
            name,
            "OS Login is on, so keys in metadata are refused. Add a key with "
            "`gcloud compute os-login ssh-keys add` and put it and its user in `auth`, "
            "or set the metadata item enable-oslogin to FALSE in node_config",
        )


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


def _resources(api: Api, spec: ClusterSpec, name: str, config: Config) -> dict[str, float]:
    info = _machine_type(api, spec.provider.zones, name, last_part(config["machineType"]))
    resources = cloud.machine_resources(info["guestCpus"], info["memoryMb"], name == spec.head_node_type)
    gpus = sum(int(each["acceleratorCount"]) for each in config.get("guestAccelerators", ()))
    if gpus := gpus or sum(each["guestAcceleratorCount"] for each in info.get("accelerators", ())):
        resources["GPU"] = float(gpus)
    # Ray detects nothing on this cloud, so a flag of `ray start` has always had the last word here.
    worker_start, head_start = spec.node_types[name].commands.start, spec.head_commands.start
    start = only_ray_start(head_start if name == spec.head_node_type else worker_start)
    for flag in _FLAGS.keys() & start.flags.keys() if start else ():
        resources.pop(_FLAGS[flag], None)
    return resources


def _machine_type(api: Api, zones: tuple[str, ...], node_type: str, name: str) -> Any:
    for zone in zones:
        with ignoring(404):
            return api.call("compute.machineTypes.get", project=api.project, zone=zone, machineType=name)
    raise wrong_in(node_type, f"there is no machine type {name} in {', '.join(zones)}")

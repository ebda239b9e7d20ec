"""Fills in what a launch on Azure needs and the file leaves out. Looking comes before creating."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.spec import ClusterSpec
from orchestrator.providers import cloud
from orchestrator.providers.azure.api import name_in
from orchestrator.providers.azure.settings import NodeConfig, Parameters, Section, node_configs
from orchestrator.providers.azure.shared import Shared
from orchestrator.providers.azure.sizes import Size, sizes_in
from orchestrator.providers.key_files import ensure_key, public_key
from orchestrator.providers.survey import Survey

_NAME_ANOTHER = "name another; `az vm image list` shows the usual ones"


@dataclass
class Found:
    """By node type. What `check` could not find out is left out."""

    configs: dict[str, NodeConfig]
    sizes: dict[str, Size] = field(default_factory=dict)
    zones: dict[str, list[str]] = field(default_factory=dict)  # In their order. Empty for none.


def key_path(spec: ClusterSpec) -> Path:
    """Where Ray keeps it, so that a cluster that Ray made can be logged in to."""
    section, user = Section.of(spec), spec.auth.ssh_user or cloud.USUAL_USER
    name = f"ray-autoscaler_azure_{section.location}_{section.resource_group}_{user}".replace("/", "_")
    return Path.home() / ".ssh" / name


def resolve(shared: Shared, survey: Survey) -> ClusterSpec:
    spec, found = survey.spec, look(shared, survey)
    key = _public_key(spec, survey)
    client_id, is_new_role = shared.ensure(survey)
    types = {name: {"zones": found.zones.get(name, [])} for name in found.configs}
    detected = {name: _resources(spec, name, size) for name, size in found.sizes.items()}
    return cloud.resolved_spec(
        spec,
        str(key_path(spec)),
        detected,
        types=types,
        head=types[spec.head_node_type],
        subscription=shared.api.subscription,
        client_id=client_id,
        granted_at=time.time() * is_new_role,
        public_key=key,
    )


def look(shared: Shared, survey: Survey) -> Found:
    found, region = Found(node_configs(survey.spec)), shared.section.region
    _look_at_head(shared, survey)
    sizes = None
    with survey.optional("type"):
        sizes = sizes_in(shared.api, region)
    for name, config in found.configs.items():
        parameters = config.azure_arm_parameters
        wanted = parameters.wanted_zones(survey.spec.provider.zones)
        found.zones[name] = wanted or []
        if sizes is not None:
            _look_at_size(survey, found, name, sizes.get(parameters.vmSize.lower()), wanted)
        with survey.optional("image", name, if_missing=_NAME_ANOTHER):
            _look_at_image(shared, survey, name, parameters)
    return found


def _look_at_head(shared: Shared, survey: Survey) -> None:
    """The file's names lead to a network and an identity, and the head keeps those that it was made with."""
    keys = "`location`, `unique_id`, `msi_name` and `resource_group`, capitals too"
    fix = f"put back {keys}; to change them, first run `down --terminate` with the old ones"
    if survey.network and survey.network.lower() != shared.subnet.lower():
        survey.fail(
            "network",
            "",
            f"the cluster is in {name_in(survey.network)}, not in {name_in(shared.subnet)}",
            fix,
        )
    elif survey.head and (vm := shared.api.find(shared.vm(survey.head.id))):
        if vm["location"] != shared.section.region:
            survey.fail("network", "", f"the cluster is in {vm['location']}", fix)
        elif shared.identity.lower() not in map(
            str.lower, vm.get("identity", {}).get("userAssignedIdentities", ())
        ):
            survey.fail("permission", "the head", f"it lacks the identity {name_in(shared.identity)}", fix)


def _look_at_size(
    survey: Survey, found: Found, name: str, size: Size | None, wanted: list[str] | None
) -> None:
    what, region = found.configs[name].azure_arm_parameters.vmSize, Section.of(survey.spec).region
    if size is None or not size.is_sold:
        fix = "use another size or location; `az vm list-skus` shows them"
        survey.lacks("type", name, f"{what} is not offered to this subscription in {region}", fix)
        return
    found.sizes[name] = size
    zones = list(size.zones) if wanted is None else [zone for zone in wanted if zone in size.zones]
    if wanted and not zones:
        fix = f"use zone {' or '.join(size.zones)}" if size.zones else "write `availability_zone: none`"
        survey.lacks("type", name, f"{what} is not offered in zone {' or '.join(wanted)} of {region}", fix)
        return
    found.zones[name] = zones
    where = ", ".join(f"{region}-{zone}" for zone in zones) or region
    survey.ok("type", name, f"{what} is offered in {where}")


def _look_at_image(shared: Shared, survey: Survey, name: str, parameters: Parameters) -> None:
    if parameters.imageId:
        survey.unknown("image", name, f"only a launch shows whether {parameters.imageId} can be used")
        return
    publisher, offer, sku = parameters.imagePublisher, parameters.imageOffer, parameters.imageSku
    place = f"{shared.api.root}/providers/Microsoft.Compute/locations/{shared.section.region}"
    listed = shared.api.find(
        f"{place}/publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}/versions"
    )
    image = f"{publisher}:{offer}:{sku}:{parameters.imageVersion}"
    if any(parameters.imageVersion in ("latest", each["name"]) for each in listed or ()):
        survey.ok("image", name, image)
    else:
        survey.lacks("image", name, f"the image {image} is retired, or does not exist", _NAME_ANOTHER)


def _public_key(spec: ClusterSpec, survey: Survey) -> str:
    """Empty where the cluster's key is somebody else's: the head then uses the one that it was made with."""
    auth = spec.auth
    if auth.ssh_public_key and (path := Path(auth.ssh_public_key).expanduser()).is_file():
        return path.read_text(errors="replace").strip()
    path = Path(auth.ssh_private_key).expanduser() if auth.ssh_private_key else key_path(spec)
    if survey.head and not path.exists():
        return ""
    if not auth.ssh_private_key:
        ensure_key(path)
        path.with_name(f"{path.name}.pub").write_text(public_key(path))
    return public_key(path)


def _resources(spec: ClusterSpec, name: str, size: Size) -> dict[str, float]:
    resources = cloud.machine_resources(size.cpus, size.memory_mib, name == spec.head_node_type)
    known = {key: amount for key, amount in (resources | {"GPU": float(size.gpus)}).items() if amount}
    return cloud.without_flagged(spec, name, known)

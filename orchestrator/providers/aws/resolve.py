"""Fills in what a launch on EC2 needs and the cluster file leaves out. Looking comes before creating."""

from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.text import digest
from orchestrator.providers import cloud
from orchestrator.providers.aws import catalog, images
from orchestrator.providers.aws.api import Api
from orchestrator.providers.aws.identity import ensure_key_pair, ensure_profile, key_path
from orchestrator.providers.aws.network import Network, ensure_group, find_network
from orchestrator.providers.aws.permissions import look_at_passed_roles
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.survey import Survey


@dataclass
class Found:
    """By node type. What `check` could not find out is left out."""

    configs: dict[str, Config]  # What is sent.
    seen: dict[str, Config] = field(default_factory=dict)  # With their launch templates' data.
    infos: dict[str, Any] = field(default_factory=dict)  # Of their instance types.
    bases: dict[str, Config] = field(default_factory=dict)  # Of those that can be worker nodes.
    network: Network = field(default_factory=Network)


def resolve(api: Api, survey: Survey) -> ClusterSpec:
    spec, found = survey.spec, look(api, survey)
    if found.network.without_group:
        group = ensure_group(api, spec, found.network)
        for name in found.network.without_group:
            found.configs[name]["SecurityGroupIds"] = [group]
    # A running head keeps its key pair, whether or not this machine has that.
    kept = survey.head.key_name if survey.head and survey.head.phase == "up" else ""
    key_name = None if spec.auth.ssh_private_key else kept or ensure_key_pair(api, spec.provider)
    for config in found.configs.values() if key_name else ():
        config["KeyName"] = key_name
    head = dict(found.configs[spec.head_node_type])
    if "IamInstanceProfile" not in found.seen[spec.head_node_type]:
        head["IamInstanceProfile"] = ensure_profile(api)
    detected = {n: catalog.resources_of(info, n == spec.head_node_type) for n, info in found.infos.items()}
    key_file = key_name and str(key_path(key_name))
    return cloud.resolved_spec(spec, key_file, detected, head=head, types=found.configs, bases=found.bases)


def look(api: Api, survey: Survey) -> Found:
    found = Found(cloud.used_types(survey.spec))
    for name, config in found.configs.items():
        with survey.required("type", name):
            found.seen[name] = _whole(survey.spec, catalog.with_template(api, config))
    _look_at_types(api, survey, found)
    _look_at_images(api, survey, found)
    with survey.required("network"):
        found.network = find_network(api, survey, found.configs, found.seen)
    look_at_passed_roles(api, survey, found.seen)
    return found


def _whole(spec: ClusterSpec, config: Config) -> Config:
    if "InstanceType" not in config:
        raise fatal("its node_config names no instance type", "set InstanceType")
    if spec.auth.ssh_private_key and not {"KeyName", "UserData"} & config.keys():
        raise fatal("nothing gives its machines the key of `auth.ssh_private_key`", "set KeyName")
    return config


def _look_at_types(api: Api, survey: Survey, found: Found) -> None:
    wanted, sold = {name: config["InstanceType"] for name, config in found.seen.items()}, None
    with survey.required("type"):
        sold = catalog.instance_types(api, set(wanted.values()))
    for name, instance_type in wanted.items() if sold is not None else ():
        if sold and instance_type in sold:
            found.infos[name] = sold[instance_type]
        else:
            cause = f"{survey.spec.provider.region} does not offer {instance_type}"
            survey.lacks("type", name, cause, "choose another InstanceType")


def _look_at_images(api: Api, survey: Survey, found: Found) -> None:
    default, named = cache(partial(images.default_image, api)), cache(partial(images.named_image, api))
    for name, config in found.seen.items():
        architecture = catalog.architecture_of(found.infos[name]) if name in found.infos else None
        image_id, image, wrong = config.get("ImageId", ""), {}, None
        if image_id.startswith("resolve:"):
            survey.unknown("image", name, f"{image_id} is looked up only by a launch")
        elif image_id.lower() in ("", "latest_dlami"):
            with survey.required("image", name):
                image = default(architecture or "x86_64")
                found.configs[name]["ImageId"] = image["ImageId"]
        else:
            with survey.optional("image", name):
                image = named(image_id)
        if image is None:
            cause = f"{survey.spec.provider.region} has no image {image_id} that this account may use"
            survey.lacks("image", name, cause, "name another, or remove ImageId for a current Ubuntu")
        elif image:
            with survey.optional("image", name):
                wrong = images.misfit(api, image, config, architecture)
                if not wrong:
                    survey.ok("image", name, f"{image['ImageId']}, {image.get('Name', 'with no name')}")
        if wrong:
            survey.lacks("image", name, *wrong)
        if survey.spec.node_types[name].max_workers:
            meant = found.configs[name].get("ImageId", image_id)
            found.bases[name] = {"written": digest(image_id, architecture), "found": digest(meant)}

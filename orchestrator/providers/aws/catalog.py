"""What EC2 says of instance types, launch templates and images."""

from typing import Any

from orchestrator.providers.aws.api import Api, filters
from orchestrator.providers.cloud import Config, machine_resources
from orchestrator.providers.contract import fatal

_CANONICAL = "099720109477"
# The first has GPU drivers and a pip that may install. The others are for regions that lack it.
_IMAGES = (
    ("amazon", "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04)*"),
    ("amazon", "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04)*"),
    (_CANONICAL, "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-*-server-*"),
    (_CANONICAL, "ubuntu/images/hvm-ssd*/ubuntu-*-server-*"),
)


def with_template(api: Api, config: Config) -> Config:
    """The config over its launch template's data: only to see what is supplied, and never sent."""
    template = config.get("LaunchTemplate")
    if not template:
        return config
    template["Version"] = str(template.get("Version", "$Default"))
    name = {key: value for key, value in template.items() if key != "Version"}
    found = api.call("ec2", "describe_launch_template_versions", Versions=[template["Version"]], **name)
    if not found["LaunchTemplateVersions"]:
        raise fatal(f"the launch template has no version {template['Version']}")
    data: Config = found["LaunchTemplateVersions"][0]["LaunchTemplateData"]
    return data | config


def instance_types(api: Api, names: set[str]) -> dict[str, Any]:
    found = api.pages("describe_instance_types", "InstanceTypes", InstanceTypes=sorted(names))
    return {each["InstanceType"]: each for each in found}


def resources_of(info: Any, is_head_type: bool) -> dict[str, float]:
    cpus, memory_mib = info["VCpuInfo"]["DefaultVCpus"], info["MemoryInfo"]["SizeInMiB"]
    resources = machine_resources(cpus, memory_mib, is_head_type)
    for gpu in info.get("GpuInfo", {}).get("Gpus", ())[:1]:
        resources |= {"GPU": float(gpu["Count"]), f"accelerator_type:{gpu['Name']}": 1.0}
    for device in info.get("NeuronInfo", {}).get("NeuronDevices", ())[:1]:
        cores = device["Count"] * device["CoreInfo"]["Count"]
        resources |= {"neuron_cores": float(cores), "accelerator_type:aws-neuron-core": 1.0}
    return resources


def architecture_of(info: Any) -> str:
    return "arm64" if "arm64" in info.get("ProcessorInfo", {}).get("SupportedArchitectures", ()) else "x86_64"


def default_image(api: Api, architecture: str) -> str:
    for owner, name in _IMAGES:
        wanted = filters({"name": [name], "architecture": [architecture], "state": ["available"]})
        if images := api.call("ec2", "describe_images", Owners=[owner], Filters=wanted)["Images"]:
            return str(max(images, key=lambda image: image.get("CreationDate", ""))["ImageId"])
    raise fatal(f"this region has no default {architecture} image; set ImageId")

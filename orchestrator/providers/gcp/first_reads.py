"""The reads of `resolve` that need no other's answer."""

from collections.abc import Iterator
from functools import partial

from orchestrator.config.spec import ClusterSpec
from orchestrator.providers.gcp import account, images
from orchestrator.providers.gcp.api import Api, has_method, last_part
from orchestrator.providers.gcp.bodies import instance_configs
from orchestrator.providers.gcp.network import region_of, subnet_near
from orchestrator.providers.gcp.resolve import in_zone
from orchestrator.providers.read_ahead import Look


def first_reads(api: Api, spec: ClusterSpec) -> Iterator[Look]:
    """Only those that it would make, as the user may lack the right to others."""
    has_method("compute.projects.get")  # Or each thread would build the API for itself.
    yield partial(account.project, api)
    configs = instance_configs(spec)
    plain = {name: config for name, config in configs.items() if "sourceInstanceTemplate" not in config}
    types = {last_part(config["machineType"]) for config in configs.values() if "machineType" in config}
    for zone in spec.provider.zones:
        yield partial(_machine_types, api, types, zone)
    disks = (disk for config in configs.values() for disk in config.get("disks", ()))
    for link in filter(None, (disk.get("initializeParams", {}).get("sourceImage") for disk in disks)):
        yield partial(images.find_image, api, link)
    if any("networkInterfaces" not in config for config in plain.values()):
        for region in set(map(region_of, spec.provider.zones)):
            yield partial(subnet_near, api, region, "")
    if spec.head_node_type in plain and "serviceAccounts" not in plain[spec.head_node_type]:
        yield partial(account.exists, api)
        yield partial(account.project_policy, api)


def _machine_types(api: Api, names: set[str], zone: str) -> None:
    for name in names:
        in_zone(api, "machineType", name, zone)

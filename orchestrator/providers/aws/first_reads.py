"""The reads of `resolve` that need no other's answer."""

from collections.abc import Iterator
from functools import partial

from orchestrator.config.spec import ClusterSpec
from orchestrator.providers import cloud
from orchestrator.providers.aws import catalog, images
from orchestrator.providers.aws.api import Api
from orchestrator.providers.aws.identity import ROLE, find_profile, key_names, known_key
from orchestrator.providers.aws.network import all_subnets
from orchestrator.providers.read_ahead import Look


def first_reads(api: Api, spec: ClusterSpec) -> Iterator[Look]:
    """Only those that it would make, as the user may lack the right to others."""
    configs = cloud.used_types(spec)
    plain = [config for config in configs.values() if "LaunchTemplate" not in config]
    if len(plain) == len(configs):
        yield lambda: catalog.instance_types(api, {config["InstanceType"] for config in plain})
    for image_id in {str(config.get("ImageId", "")) for config in plain}:
        if image_id.startswith("ami-"):
            yield partial(images.named_image, api, image_id)
        elif image_id.lower() in ("", "latest_dlami"):
            yield partial(images.default_image, api, "x86_64")
    if any(not config.get("NetworkInterfaces") for config in plain):
        yield partial(all_subnets, api)
    if not spec.auth.ssh_private_key:
        yield partial(known_key, api, next(key_names(spec.provider)))
    if not {"LaunchTemplate", "IamInstanceProfile"} & configs.get(spec.head_node_type, {}).keys():
        yield partial(find_profile, api, ROLE)

"""The AMIs that `bake` makes, and their snapshots."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from orchestrator.model.images import Image, State
from orchestrator.model.machines import Machine
from orchestrator.providers import tags
from orchestrator.providers.aws.api import Api, filters
from orchestrator.providers.aws.listing import tag_list, tags_of
from orchestrator.providers.errors import ignoring
from orchestrator.providers.image_tags import contents_in

_STATES: dict[str, State] = {"available": "ready", "pending": "pending", "transient": "pending"}


def baked_images(api: Api, cluster: str) -> list[Image]:
    found = api.pages("describe_images", "Images", Owners=["self"], Filters=_tagged(cluster))
    return [
        Image(
            each["ImageId"],
            contents,
            _STATES.get(each["State"], "failed"),
            datetime.fromisoformat(each["CreationDate"].replace("Z", "+00:00")).timestamp(),
            sum(volume.get("VolumeSize", 0) for volume in volumes),
            tuple(volume["SnapshotId"] for volume in volumes if "SnapshotId" in volume),
        )
        for each in found
        if _is_of(each, cluster)
        and each["State"] != "deregistered"
        and (contents := contents_in(tags_of(each)))
        for volumes in [[device.get("Ebs", {}) for device in each.get("BlockDeviceMappings", ())]]
    ]


def remains(api: Api, cluster: str, images: list[Image]) -> list[Image]:
    """Each snapshot whose image is gone."""
    nonces = {image.contents.nonce for image in images}
    return [
        Image(name, contents, "remains", each["StartTime"].timestamp(), each.get("VolumeSize", 0), (name,))
        for each in _snapshots(api, cluster)
        if (contents := contents_in(tags_of(each))) and contents.nonce not in nonces
        for name in [each["SnapshotId"]]
    ]


def create_image(api: Api, machine: Machine, name: str, values: Mapping[str, str]) -> None:
    """EC2 shuts a running instance down for it. A name is taken only once, so a repeat makes nothing."""
    marks = [{"ResourceType": kind, "Tags": tag_list(values)} for kind in ("image", "snapshot")]
    with ignoring("InvalidAMIName.Duplicate"):
        api.call("ec2", "create_image", InstanceId=machine.id, Name=name, TagSpecifications=marks)


def delete_image(api: Api, cluster: str, image: Image) -> None:
    """An image that is still pending may not name its snapshots yet, so their tags are asked too."""
    if image.state != "remains":
        with ignoring("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable"):
            api.call("ec2", "deregister_image", ImageId=image.id)
    own = (each for each in _snapshots(api, cluster) if tags_of(each)[tags.NONCE] == image.contents.nonce)
    for snapshot in sorted({*image.snapshots, *(each["SnapshotId"] for each in own)}):
        with ignoring("InvalidSnapshot.NotFound"):
            api.call("ec2", "delete_snapshot", SnapshotId=snapshot)


def _snapshots(api: Api, cluster: str) -> list[Any]:
    found = api.pages("describe_snapshots", "Snapshots", OwnerIds=["self"], Filters=_tagged(cluster))
    return [each for each in found if _is_of(each, cluster)]


def _tagged(cluster: str) -> list[dict[str, Any]]:
    return filters({f"tag:{tags.CLUSTER}": [cluster], "tag-key": [tags.NONCE]})


def _is_of(holder: Any, cluster: str) -> bool:
    """In a filter, * and ? are wildcards."""
    return tags_of(holder).get(tags.CLUSTER) == cluster

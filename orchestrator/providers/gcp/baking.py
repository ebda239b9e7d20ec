"""The images that `bake` makes in a project, and launches from them."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace

from orchestrator.config.frozen import thaw
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.images import BASES, Image, State
from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.providers import tags
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ignoring
from orchestrator.providers.gcp.api import Api, error_in, seconds_of
from orchestrator.providers.gcp.bodies import boot_disk, label
from orchestrator.providers.image_tags import contents_in

_STATES: dict[str, State] = {"READY": "ready", "PENDING": "pending"}
_CREATE_SECONDS = 3600


def baked_images(api: Api, spec: ClusterSpec, zones: Collection[str | None]) -> list[Image]:
    """Images are global, but the same name in other zones is another cluster."""
    wanted = f'labels.{tags.CLUSTER} = "{label(spec.name)}"'
    pages = api.pages("compute.images.list", project=api.project, filter=wanted)
    types = {label(name): name for name in spec.node_types}
    return [
        Image(
            each["name"],
            replace(contents, node_type=types.get(contents.node_type, contents.node_type)),
            _STATES.get(each["status"], "failed"),
            seconds_of(each["creationTimestamp"]),
            int(each.get("diskSizeGb", 0)),
        )
        for page in pages
        for each in page.get("items", ())
        if each["labels"].get(tags.HOME_ZONE) in zones and each["status"] != "DELETING"
        if (contents := contents_in(each["labels"]))
    ]


def create_image(api: Api, machine: Machine, name: str, values: Mapping[str, str]) -> None:
    instance = api.call("compute.instances.get", project=api.project, zone=machine.zone, instance=machine.id)
    labels = {key: label(value) for key, value in values.items()} | {tags.HOME_ZONE: machine.zone}
    body = {"name": name, "sourceDisk": boot_disk(instance)["source"], "labels": labels}
    request_id = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
    operation = api.call("compute.images.insert", project=api.project, body=body, requestId=request_id)
    if error := error_in(api.finished(operation, _CREATE_SECONDS)):
        raise error


def delete_image(api: Api, image: Image) -> None:
    with ignoring(404):
        api.complete(
            "compute.images.delete", project=api.project, image=image.id, requestId=str(uuid.uuid4())
        )


def disks_from_image(spec: ClusterSpec, request: LaunchRequest) -> list[Config]:
    """All of them, as they may be a template's, which are replaced whole."""
    if (base := spec.resolved.get(BASES, {}).get(request.node_type)) is None:
        raise fatal("its type no longer boots from an image")
    disks: list[Config] = thaw(base["disks"])
    source = f"projects/{spec.provider.project_id}/global/images/{request.image}"
    boot_disk({"disks": disks})["initializeParams"]["sourceImage"] = source
    return disks

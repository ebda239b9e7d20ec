"""Looks up the image of each new disk, and gives a retired Deep Learning image its successor."""

import re
from typing import Any

from orchestrator.providers.cloud import Config
from orchestrator.providers.errors import ignoring
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.plugin import DEFAULT_DISK
from orchestrator.providers.survey import Survey

_DEEP_LEARNING = "projects/deeplearning-platform-release/global/images/family/"
_SUCCESSOR = f"{_DEEP_LEARNING}common-cu129-ubuntu-2204-nvidia-580"  # Google promises it until August 2028.
_NAME_ANOTHER = "name another; `gcloud compute images list` shows the public ones"


def look_at_image(
    api: Api, survey: Survey, name: str, disk: Config, architecture: str | None
) -> tuple[str, bool]:
    """Gives the image's name if that is known, and whether it has changed `disk`."""
    wanted, image = disk["initializeParams"], {}
    link, is_replaced = wanted["sourceImage"], False
    with survey.optional("image", name, if_missing=_NAME_ANOTHER):
        image = find_image(api, link)
        if image is None and f"{_DEEP_LEARNING}common-" in link and (image := find_image(api, _SUCCESSOR)):
            _replace(survey, name, disk, image)
            is_replaced = True
    if image is None:
        survey.lacks("image", name, f"the image {link} is retired, or does not exist", _NAME_ANOTHER)
    elif image and (wrong := _misfit(image, wanted, architecture if disk.get("boot") else None)):
        survey.lacks("image", name, *wrong)
    elif image:
        survey.ok("image", name, image["name"])
    return (image or {}).get("name", ""), is_replaced


def find_image(api: Api, link: str) -> Any:
    project = next(iter(re.findall(r"projects/([^/]+)", link)), api.project)
    with ignoring(404):
        if "family/" in link:
            image = api.call("compute.images.getFromFamily", project=project, family=last_part(link))
        else:
            image = api.call("compute.images.get", project=project, image=last_part(link))
        return None if image.get("deprecated", {}).get("state") in ("OBSOLETE", "DELETED") else image
    return None


def _replace(survey: Survey, name: str, disk: Config, image: Any) -> None:
    wanted = disk["initializeParams"]
    size = max(int(wanted.get("diskSizeGb", 0)), int(image["diskSizeGb"]))
    if disk != DEFAULT_DISK:
        old, new = last_part(wanted["sourceImage"]), last_part(_SUCCESSOR)
        detail = f"the image family {old} is retired, so {new} is used, on {size} GB and without /opt/conda"
        survey.warn("image", name, detail, "name a current one in sourceImage")
    wanted |= {"sourceImage": _SUCCESSOR, "diskSizeGb": size}


def _misfit(image: Any, wanted: Config, architecture: str | None) -> tuple[str, str] | None:
    known, least = {image.get("architecture"), architecture}, int(image.get("diskSizeGb", 0))
    if known == {"ARM64", "X86_64"}:
        cause = f"{image['name']} is for {image['architecture']}, and its machine type is not"
        return cause, f"name an image for {architecture}"
    if int(wanted.get("diskSizeGb", least)) < least:
        return f"{image['name']} does not fit a disk of {wanted['diskSizeGb']} GB", f"set diskSizeGb: {least}"
    return None

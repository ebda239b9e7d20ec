"""The baked images, as the coordinator's launches and status see them."""

from typing import Any

from orchestrator.model.images import judged, with_image
from orchestrator.model.machines import LaunchRequest
from orchestrator.model.view import View


def from_image(view: View, request: LaunchRequest) -> LaunchRequest:
    """Before it is journalled, so that a repeat asks for the same."""
    return with_image(request, view.images.images, view.deployment, _heads_ray(view))


def image_status(view: View) -> dict[str, Any]:
    book = view.images
    rows = judged(book.images, view.deployment, _heads_ray(view))
    return {"images": rows, "images_trouble": book.trouble, "images_asked_at": book.asked_at}


def _heads_ray(view: View) -> str:
    return view.ray.versions.ray if view.ray else view.deployment.launcher_ray_version

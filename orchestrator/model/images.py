"""Machine images that `bake` has made, and which of them a new node may boot from."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.model.recipes import mounts_digest, setup_recipe
from orchestrator.model.text import digest

BASES = "bases"  # In `ClusterSpec.resolved`: the fields of each type's Base, where its provider can bake.
# "remains" are the snapshots of an image whose deletion was cut short.
State = Literal["pending", "ready", "failed", "remains"]
_NOT_READY = {
    "pending": "the cloud is still making it",
    "failed": "the cloud could not make it",
    "remains": "only its snapshots are left",
}
_LIST_SECONDS = 60.0
_RARE_LIST_SECONDS = 600.0  # While there are none. `bake` tells of a new one.


@dataclass(frozen=True)
class Base:
    """The image that a type boots from when none is baked."""

    written: str  # A digest of what the file says, and of the machine type's architecture.
    found: str  # A digest of the image that this meant, where the file asks for the latest.


@dataclass(frozen=True)
class Contents:
    """What an image holds. It lies in the image's tags."""

    node_type: str
    nonce: str  # It is on the image's disk too.
    setup: str
    base: Base
    setup_epoch: str = ""  # Of the cluster that ran while it was baked.
    secrets: str = ""  # See `secrets_check`.
    ray: str = ""  # Where setup installs the head's release.


@dataclass(frozen=True)
class Image:
    id: str
    contents: Contents
    state: State
    created_at: float
    size_gb: int = 0
    snapshots: tuple[str, ...] = ()
    secrets_epoch: str = ""  # One whose values are known to be those that it was baked with.


@dataclass(frozen=True)
class ImageRow:
    id: str
    node_type: str
    state: str  # current, stale, spare, or a State other than ready.
    reason: str
    created_at: float
    size_gb: int
    snapshots: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"snapshots": list(self.snapshots)}

    def words(self) -> str:
        verdict = "in use for new nodes" if self.state == "current" else f"{self.state}: {self.reason}"
        return f"the image {self.id} of {self.node_type} is {verdict}"


def setup_key(deployment: Deployment, node_type: str) -> str:
    """As the digest of a setup recipe, but without the epochs, which hold for one life of a cluster."""
    spec = deployment.spec
    commands, settings = spec.node_types[node_type].commands, spec.settings
    container = commands.container and commands.container.model_dump(exclude={"pull"})
    work = mounts_digest(deployment.mounts), commands.initialization, commands.setup, container
    return digest(*work, settings.env, sorted(set(settings.secrets)), spec.auth.ssh_user, settings.state_dir)


def secrets_check(nonce: str, values: Mapping[str, str]) -> str:
    """16 salted bits of all values together: enough to notice a change, and too few to single out a guess."""
    text = json.dumps(dict(values), sort_keys=True).encode()
    return hashlib.pbkdf2_hmac("sha256", text, nonce.encode(), 100_000, 2).hex() if values else ""


def with_secrets(images: Iterable[Image], epoch: str, values: Mapping[str, str]) -> tuple[Image, ...]:
    return tuple(
        replace(each, secrets_epoch=epoch)
        if each.contents.secrets and each.contents.secrets == secrets_check(each.contents.nonce, values)
        else each
        for each in images
    )


def bases_of(spec: ClusterSpec) -> dict[str, Base]:
    return {name: Base(each["written"], each["found"]) for name, each in spec.resolved.get(BASES, {}).items()}


def why_stale(image: Image, deployment: Deployment, ray: str) -> str:
    """`ray` is the head's release, or empty if that is not known."""
    held, base = image.contents, bases_of(deployment.spec).get(image.contents.node_type)
    if base is None:
        return "the file has no such type of worker node, or its base image is not known"
    is_older = image.created_at < deployment.made_at  # A later one has the later "latest".
    reasons = {
        "its base image or architecture has changed": held.base.written != base.written,
        "there is a newer base image": held.base.found != base.found and is_older,
        "the mounts, setup commands, container or variables have changed": (
            held.setup != setup_key(deployment, held.node_type)
        ),
        "it is from before `up --force`": deployment.setup_epoch not in ("", held.setup_epoch),
        "a secret has another value": held.secrets and image.secrets_epoch != deployment.secrets_epoch,
        f"it has Ray {held.ray}, and the head has {ray}": held.ray and ray and held.ray != ray,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def judged(images: Iterable[Image], deployment: Deployment, ray: str) -> tuple[ImageRow, ...]:
    """The newest first. At most one of each type is current."""
    rows: list[ImageRow] = []
    for image in sorted(images, key=lambda each: (-each.created_at, each.id)):
        name = image.contents.node_type
        if image.state != "ready":
            state, reason = str(image.state), _NOT_READY[image.state]
        elif reason := why_stale(image, deployment, ray):
            state = "stale"
        elif any((row.node_type, row.state) == (name, "current") for row in rows):
            state, reason = "spare", "a newer one is used"
        else:
            state = "current"
        rows.append(ImageRow(image.id, name, state, reason, image.created_at, image.size_gb, image.snapshots))
    return tuple(rows)


def with_image(
    request: LaunchRequest, images: Iterable[Image], deployment: Deployment, ray: str
) -> LaunchRequest:
    """Setup leaves a Ray that is there, so an image with one is not used until the head's is known."""
    usable = {
        each.id: each
        for each in images
        if each.contents.node_type == request.node_type and (ray or not each.contents.ray)
    }
    for row in judged(usable.values(), deployment, ray):
        if row.state == "current":
            recipe = setup_recipe(deployment, Machine("", request.node_type, ""))
            return replace(request, image=row.id, baked=f"{usable[row.id].contents.nonce}-{recipe.digest}")
    return request


def nonce_for(machine: Machine, setup_digest: str) -> str:
    """That of the image, if we launched this machine from one that holds this very setup."""
    nonce, _, launched_for = machine.baked.partition("-")
    return nonce if launched_for == setup_digest else ""


@dataclass(frozen=True)
class ImageList:
    images: tuple[Image, ...] = ()
    trouble: str = ""
    is_passing: bool = False  # The trouble is.


@dataclass
class ImageBook:
    """The coordinator's list. It comes with a listing of machines now and then, so no launch waits for it."""

    images: tuple[Image, ...] = ()
    trouble: str = ""
    asked_at: float | None = None  # For the list that is here.
    _wanted_since: float = 0.0
    _deployment: str = ""

    def look_again(self, now: float) -> None:
        self._wanted_since = now

    def is_due(self, deployment: Deployment, now: float) -> bool:
        if deployment.id != self._deployment:  # Its secrets may be new.
            self._deployment, self._wanted_since = deployment.id, now
        if not deployment.spec.resolved.get(BASES):
            return False
        pause = _LIST_SECONDS if self.images else _RARE_LIST_SECONDS
        return self.asked_at is None or not self._wanted_since <= self.asked_at > now - pause

    def take(self, found: ImageList | None, asked_at: float) -> None:
        if found and not found.is_passing:
            self.images, self.trouble, self.asked_at = found.images, found.trouble, asked_at

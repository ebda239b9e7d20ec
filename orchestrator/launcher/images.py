"""A cluster's baked images, from the launching machine: how they stand with the file, and their deletion."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.teardown import patient_listing
from orchestrator.launcher.bake_machines import BakeMachines, how_to_delete
from orchestrator.launcher.deploy import new_deployment
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head, Refused
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.secrets import GivenSecrets, Secrets
from orchestrator.launcher.update import Update
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.control import Status
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import HostError
from orchestrator.model.images import Image, ImageRow, judged, with_secrets
from orchestrator.model.machines import Machine, ProviderError, Refusal, oldest_head
from orchestrator.model.text import counted, names
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect, plugin_of

_HEAD_LOOKS_SECONDS = 65.0  # A large, calm cluster lists once a minute.


@dataclass(frozen=True)
class Running:
    """What of a cluster bears on its images. All is empty if it does not run."""

    head: Head | None = None
    deployment: Deployment | None = None
    ray: str = ""

    @classmethod
    def on(cls, head: Head | None) -> "Running":
        if not (head and (deployment := head.deployment())):
            return cls()
        status = head.ask("status")
        return cls(head, deployment, status.ray.version if status and status.ray else "")

    def secrets(self, given: GivenSecrets) -> Secrets:
        if self.head:
            return given.settled_with(self.head, self.deployment)
        epoch = "given" * bool(given.values)
        return Secrets(given.spec, epoch, {epoch: given.values}, (), tuple(given.missing))

    def next_deployment(
        self, spec: ClusterSpec, mounts: Mounts, secrets: Secrets, update: Update
    ) -> Deployment:
        """With no head in it, as nothing in an image may depend on one."""
        nobody = Machine("head", spec.head_node_type, "", is_head=True)
        return update.applied_to(
            new_deployment(spec, nobody, mounts.listed, **secrets.fields), self.deployment
        )


@contextlib.contextmanager
def running_cluster(client: Client, audience: Audience) -> Iterator[Running]:
    with contextlib.ExitStack() as stack:
        running = Running()
        if machine := oldest_head(patient_listing(client.machines, audience, Clock())):
            try:
                head = stack.enter_context(contextlib.closing(Head.at(client.for_head(machine), machine)))
                running = Running.on(head)
            except HostError as error:
                audience.warn(f"going on without the head, {machine.id}: {error}")
        yield running


def baking_client(spec: ClusterSpec) -> Client:
    if not plugin_of(spec).can_bake:
        raise UsageError(
            f"the {spec.provider.type} provider makes no machine images, so there is nothing to bake"
        )
    return connect(spec)


def as_file_stands(
    client: Client,
    images: Sequence[Image],
    running: Running,
    mounts: Mounts,
    given: GivenSecrets,
    update: Update,
) -> tuple[ImageRow, ...]:
    """How they would stand after an `up`. Secrets that have no value here are taken to be unchanged."""
    secrets = running.secrets(given)
    deployment = running.next_deployment(client.with_bases(), mounts, secrets, update)
    if secrets.missing:
        deployment = deployment.model_copy(update={"secrets_epoch": ""})
    else:
        images = with_secrets(images, secrets.epoch, secrets.by_epoch.get(secrets.epoch, {}))
    return judged(images, deployment, running.ray or deployment.launcher_ray_version)


def images_if_allowed(client: Client, with_remains: bool = False) -> list[Image]:
    """For commands of those who never bake, and so need not be allowed to look."""
    try:
        return client.images(with_remains)
    except ProviderError as error:
        if error.refusal is Refusal.RETRY:
            raise
    return []


@dataclass(frozen=True)
class Baked:
    cluster: str
    images: tuple[ImageRow, ...] = ()
    machines: list[Machine] = field(default_factory=list)  # Of bakes that run, or were cut short.

    def as_json(self) -> dict[str, Any]:
        machines = [
            {"id": each.id, "node_type": each.node_type, "state": each.phase, "created_at": each.created_at}
            for each in self.machines
        ]
        images = [row.as_json() for row in self.images]
        return {"cluster": self.cluster, "images": images, "machines": machines}


def list_baked(
    spec: ClusterSpec, audience: Audience, env_file: str | None = None, only: str | None = None
) -> Baked:
    client = baking_client(spec)
    images, machines = _chosen(client, BakeMachines(client, audience, Clock()), only)
    if not images:
        return Baked(spec.name, (), machines)
    with Mounts.looked_at(spec) as mounts, running_cluster(client, audience) as running:
        rows = as_file_stands(client, images, running, mounts, GivenSecrets.read(spec, env_file), Update())
    return Baked(spec.name, rows, machines)


def delete_baked(spec: ClusterSpec, audience: Audience, only: str | None = None) -> list[str]:
    """Gives the ids of the images. Nodes that have booted from them do not need them."""
    client = baking_client(spec)
    bakes = BakeMachines(client, audience, Clock())
    images, machines = _chosen(client, bakes, only)
    if not (images or machines):
        audience.say(f"{spec.name} has no baked image{f' of {only}' * bool(only)}")
        return []
    doomed = [f"{each.id} of {each.contents.node_type}" for each in images]
    doomed += [f"{each.id}, a bake's machine" for each in machines]
    audience.confirm(f"Delete {names(doomed, 50, '; ')}?")
    try:
        bakes.release(machines)
    finally:
        delete_images(client, images, audience)
    with contextlib.suppress(HostError, Refused, ProviderError), running_cluster(client, audience) as running:
        if running.head:
            running.head.ask("images")
    return [image.id for image in images]


def delete_images(client: Client, images: Sequence[Image], audience: Audience) -> None:
    refused = ""
    for image in images:
        try:
            client.delete_image(image)
        except ProviderError as error:
            refused += f"\n  {image.id}: {error}"
        else:
            audience.say(f"deleted {image.id} of {image.contents.node_type}")
    if refused:
        raise LaunchError(f"these could not be deleted whole, and bill until {how_to_delete()}:{refused}")


def _chosen(client: Client, bakes: BakeMachines, only: str | None) -> tuple[list[Image], list[Machine]]:
    machines = [each for each in bakes.settled() if only in (None, each.id, each.node_type)]
    images = [e for e in client.images(with_remains=True) if only in (None, e.id, e.contents.node_type)]
    if not (only is None or only in client.spec.node_types or images or machines):
        raise UsageError(f"{only!r} is no node type of {client.spec.name}, and none of its images")
    return images, machines


def seen_by_head(head: Head, clock: Clock) -> Status | None:
    """Has the coordinator list them again. None if it has not done so in time."""
    status = head.ask("images")
    asked_at, deadline = status.time if status else 0, clock.now() + _HEAD_LOOKS_SECONDS
    while status and clock.now() < deadline:
        if (status.images_asked_at or 0) >= asked_at:
            return status
        clock.sleep(0.5)
        status = head.ask("status")
    return None


def release_bakes(client: Client, audience: Audience) -> None:
    """For `down`."""
    if plugin_of(client.spec).can_bake:
        bakes = BakeMachines(client, audience, Clock())
        bakes.release(bakes.settled())


def name_images(client: Client, audience: Audience) -> None:
    """For `down`, which keeps them for the next `up`."""
    try:
        images = images_if_allowed(client, with_remains=True)
    except ProviderError as error:
        audience.warn(f"baked images cost money, and could not be listed: {error}")
        return
    if images:
        which = ", ".join(f"{each.id} of {each.contents.node_type}" for each in images)
        audience.warn(
            f"{counted(len(images), 'baked image')} will cost money until {how_to_delete()}: {which}"
        )

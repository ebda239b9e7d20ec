"""`bake`: takes one new machine through setup, and makes an image of it for later nodes to boot from."""

import contextlib
import re
import threading
from base64 import b64decode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from secrets import token_hex

from orchestrator.config.defaults import RAY_VERSION_VARIABLE
from orchestrator.config.diagnostics import closest
from orchestrator.config.spec import ClusterSpec
from orchestrator.jobs.baked import seal
from orchestrator.jobs.diagnose import login_versions
from orchestrator.jobs.mounts import NodeFiles
from orchestrator.jobs.prepare import Preparation
from orchestrator.jobs.steps import NodeLog
from orchestrator.jobs.watchdog import give_word
from orchestrator.launcher import bill
from orchestrator.launcher.bake_machines import BakeMachines, how_to_delete
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Refused, open_session
from orchestrator.launcher.images import Running, baking_client, delete_images, running_cluster, seen_by_head
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.secrets import GivenSecrets, Secrets
from orchestrator.launcher.update import Update
from orchestrator.launcher.who import who_am_i
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import HostError, NodeError
from orchestrator.model.images import Contents, Image, bases_of, secrets_check, setup_key
from orchestrator.model.jobs import Note, Output, Phase, Prepare
from orchestrator.model.machines import Machine, ProviderError, Refusal
from orchestrator.model.recipes import setup_recipe
from orchestrator.model.text import names
from orchestrator.policy import backoff
from orchestrator.providers.contract import Client
from orchestrator.remote.login import has_key
from orchestrator.remote.private_keys import KeyFile
from orchestrator.remote.session import Session
from procs.worker import JobContext

_WARNING = (
    "whatever setup writes to disk will be in the image, with any secret or credential that it stores, "
    "and so will the mounted files. Whoever may use images in this account can read them"
)
_AUTHORIZED_KEYS = "~/.ssh/authorized_keys"
_CHECK_SECONDS = 5.0
_SCRUB_SECONDS = 600.0
_IMAGE_SECONDS = 3 * 3600.0


def bake(spec: ClusterSpec, node_type: str, audience: Audience, env_file: str | None = None) -> Image:
    client = baking_client(spec.model_copy(update={"owner": who_am_i()}))
    require_bakeable(spec, node_type)
    given = GivenSecrets.read(spec, env_file)
    with Mounts.read(spec, audience) as mounts:
        if env_file and (place := mounts.place_of(env_file)):
            audience.warn(f"{env_file} would be in the image, in {place}; add it to `rsync_exclude`")
        earlier = [each for each in client.images(with_remains=True) if each.contents.node_type == node_type]
        with running_cluster(client, audience) as running:
            secrets = running.secrets(given)
            secrets.require_all()
            audience.warn(_WARNING)
            audience.confirm(f"Launch one machine of type {node_type}, and make an image of it?")
            _resolve(client, node_type, audience)
            deployment = running.next_deployment(client.spec, mounts, secrets, Update())
            bakes = BakeMachines(client, audience, Clock())
            image = _Bake(client, bakes, node_type, deployment, running, mounts, secrets, audience).run()
    audience.say(f"{image.id} is ready, and costs money until {how_to_delete(image.id)}")
    _tell_head(client, image, audience)
    _clear_earlier(client, image, earlier, audience)
    return image


def require_bakeable(spec: ClusterSpec, node_type: str) -> None:
    workers = [name for name, each in spec.node_types.items() if each.max_workers]
    if node_type not in workers:
        choices = (
            f"the types of worker nodes are {names(workers)}" if workers else "the file has no worker nodes"
        )
        if node_type in spec.node_types:
            role = (
                "is only the head's, which" if node_type == spec.head_node_type else "has max_workers: 0, and"
            )
            raise UsageError(f"{node_type} {role} never boots from a baked image; {choices}")
        match = closest(node_type, workers)
        raise UsageError(
            f"there is no node type {node_type!r}; {f'did you mean {match}?' if match else choices}"
        )
    if "RAY_HEAD_IP" in _setup_text(spec, node_type):
        fix = "move what needs it to `worker_start_ray_commands`"
        raise UsageError(f"the setup of {node_type} names RAY_HEAD_IP, but an image outlives its head; {fix}")
    if spec.cluster_synced_files:
        fix = "use `file_mounts`"
        raise UsageError(f"setup may read `cluster_synced_files`, but an image outlives their head; {fix}")


def _setup_text(spec: ClusterSpec, node_type: str) -> str:
    commands = spec.node_types[node_type].commands
    options = commands.container.run_options if commands.container else ()
    return "\n".join(commands.initialization + commands.setup + options)


def _resolve(client: Client, node_type: str, audience: Audience) -> None:
    spec = client.resolve()
    for warning in client.warnings:
        audience.warn(warning)
    if node_type not in bases_of(spec):
        raise UsageError(f"{node_type} does not boot from an image, so no other can take its place")
    if not has_key(spec):
        raise LaunchError(
            f"a new machine lets in only the key {spec.auth.ssh_private_key}, which is not here"
        )


@dataclass
class _Bake:
    client: Client
    machines: BakeMachines
    node_type: str
    deployment: Deployment
    running: Running
    mounts: Mounts
    secrets: Secrets
    audience: Audience

    def __post_init__(self) -> None:
        self._clock, self._checked_at, self._nonce = Clock(), 0.0, token_hex(8)
        self._values = self.secrets.by_epoch.get(self.secrets.epoch, {})

    def run(self) -> Image:
        self._clear_leftovers()
        if self.running.head:
            self.running.head.use("bake")
        ways = f"{how_to_delete(self.node_type)} or `rayfleet down {bill.target.get()}`"
        self.audience.say(f"launching one {self.node_type}; if this is killed, it costs money until {ways}")
        try:
            machine = self.machines.launch(self.node_type, needs_outside_address=not self.running.head)
            self.audience.say(f"connecting to {machine.id}")
            try:
                contents = self._fill(machine)
            except NodeError as error:
                raise NodeError(error.failure, machine.id) from error
            except HostError as error:
                raise LaunchError(f"{machine.id}: {error}") from error
            shown = f"`rayfleet bake {bill.target.get()} --list` shows it"
            self.audience.say(f"making the image; from now on it costs money however this ends, and {shown}")
            with self.audience.waiting("the cloud is making the image"):
                self.client.make_image(machine, contents)
                return self._finished_image()
        finally:
            self.machines.release_own()

    def _clear_leftovers(self) -> None:
        found = self.machines.settled()
        for each in found:
            whose = f", by {each.owner}," * bool(each.owner)
            self.audience.warn(
                f"{each.id} costs money: another bake of {each.node_type}{whose} runs or was killed"
            )
        if alike := [each for each in found if each.node_type == self.node_type]:
            self.audience.confirm("Release it, and go on?")
            self.machines.release(alike)

    def _fill(self, machine: Machine) -> Contents:
        """Sets it up, and takes from it all that makes it this machine."""
        deployment, spec = self.deployment, self.deployment.spec
        recipe, ray = setup_recipe(deployment, machine), self.running.ray or deployment.launcher_ray_version

        def on_progress(progress: object) -> None:
            if isinstance(progress, Phase | Note):
                self.audience.say(progress.reason if isinstance(progress, Phase) else progress.text)
            elif isinstance(progress, Output):
                self.audience.progress(progress.line)
                if session.line.shell is None:
                    self._require_running()

        session = replace(self._reach(machine, spec.traits.boot_seconds), context=JobContext(on_progress))
        with contextlib.closing(session):
            if obstacle := give_word(session).obstacle:
                self.audience.warn(f"{machine.id} cannot power itself off if this is killed: {obstacle}")
            keys_at_boot, mounts_at_boot = _authorized_keys(session), _passing_mounts(session)
            files = NodeFiles(
                session, deployment, lambda: contextlib.nullcontext(self.mounts.snapshots), NodeLog(None)
            )
            job = Prepare(recipe, deployment.id, ray, has_turn=True)
            with _giving_word(spec, lambda: replace(self._reach(machine, 0), host_keys=session.host_keys)):
                Preparation(
                    session, deployment, job, files, NodeLog(None), secrets=self.secrets.by_epoch
                ).run()
                contents = self._contents(session, ray)
                if lost := sorted(_passing_mounts(session) - mounts_at_boot):
                    cause = f"setup has mounted {names(lost)}, which nodes that skip it will lack"
                    self.audience.warn(f"{cause}; put that in /etc/fstab, or mount it in the start commands")
                self.audience.say("removing its keys, tokens, secrets and identity")
                for warning in seal(session, recipe, self._nonce, self._values):
                    self.audience.warn(warning)
            kept = keys_to_keep(spec, machine, keys_at_boot, _authorized_keys(session))
            session.patience = 0  # It may let nobody in again.
            for _, what in session.call("scrub_machine", kept, silence=_SCRUB_SECONDS):
                self.audience.warn(f"the image keeps {what}")
        return contents

    def _contents(self, session: Session, asked_ray: str) -> Contents:
        deployment, name, nonce = self.deployment, self.node_type, self._nonce
        found = (
            login_versions(session) if RAY_VERSION_VARIABLE in _setup_text(deployment.spec, name) else None
        )
        ray = (
            found.ray if found and asked_ray in ("", found.ray) else ""
        )  # Any other came with the base image.
        secrets = secrets_check(nonce, self._values)
        base = bases_of(deployment.spec)[name]
        return Contents(name, nonce, setup_key(deployment, name), base, deployment.setup_epoch, secrets, ray)

    def _reach(self, machine: Machine, patience: float) -> Session:
        via = self.running.head.session.shell() if self.running.head else None
        return open_session(self.deployment.spec, machine.host, patience, via=via)

    def _require_running(self) -> None:
        if self._clock.now() - self._checked_at > _CHECK_SECONDS:
            self._checked_at = self._clock.now()
            self.machines.own()

    def _finished_image(self) -> Image:
        clock, began, looks = self._clock, self._clock.now(), 0
        while clock.now() < began + _IMAGE_SECONDS:
            try:
                image = next((e for e in self.client.images() if e.contents.nonce == self._nonce), None)
            except ProviderError as error:
                if error.refusal is not Refusal.RETRY:
                    raise
            else:
                if image and image.state == "ready":
                    return image
                if image and image.state == "failed":
                    delete_images(self.client, [image], self.audience)
                    raise LaunchError("the cloud could not make the image")
                if not image and clock.now() > began + self.deployment.spec.traits.longest_lag:
                    raise LaunchError("the image has vanished")
            clock.sleep(backoff.exponential(0.25, looks := looks + 1, 10))
        raise LaunchError(f"the image is not finished after 3 hours, and costs money until {how_to_delete()}")


@contextlib.contextmanager
def _giving_word(spec: ClusterSpec, reach: Callable[[], Session]) -> Iterator[None]:
    """As a coordinator would, or the watchdog would end a long and quiet setup."""
    stop, pause = threading.Event(), min((spec.settings.orphan_minutes or 4) * 15, 60)

    def repeat() -> None:
        while not stop.wait(pause):
            with contextlib.suppress(HostError), contextlib.closing(reach()) as session:
                give_word(session)

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
    thread.join()  # A late word would be in the image.


def _authorized_keys(session: Session) -> list[str]:
    return (session.get(_AUTHORIZED_KEYS) or b"").decode(errors="surrogateescape").splitlines()


def _passing_mounts(session: Session) -> set[str]:
    return {place for _, place in session.call("passing_mounts")}


def keys_to_keep(spec: ClusterSpec, machine: Machine, at_boot: list[str], now: list[str]) -> str:
    """Those that setup added, and the file's own key where it may be the base image that lets it in."""
    is_from_cloud = spec.is_key_found or machine.key_name
    own = None if is_from_cloud else KeyFile.read(spec.auth.ssh_private_key or "")

    def stays(line: str) -> bool:
        if line not in at_boot:
            return not re.search(r" rayfleet(-offer)?:\S+$", line)
        blobs = re.findall(r"\bAAAA[A-Za-z0-9+/]{60,}=*", line)
        return own is not None and any(len(each) % 4 == 0 and own.is_for(b64decode(each)) for each in blobs)

    return "".join(f"{line}\n" for line in now if stays(line))


def _tell_head(client: Client, image: Image, audience: Audience) -> None:
    try:
        with running_cluster(client, audience) as running:
            if running.head is None:
                return
            status = seen_by_head(running.head, Clock())
    except (Refused, HostError, ProviderError):
        status = None
    row = next((each for each in status.images if each.id == image.id), None) if status else None
    if status and status.images_trouble:
        audience.warn(f"the head cannot list images, so its nodes run their setup: {status.images_trouble}")
    elif row and row.state == "current":
        audience.say(f"new nodes of type {row.node_type} boot from it from now on")
    else:
        why = f": for the cluster as it runs, {row.reason}" if row else ""
        audience.warn(f"new nodes may boot from it only after `rayfleet up`{why}")


def _clear_earlier(client: Client, image: Image, earlier: list[Image], audience: Audience) -> None:
    """One of another setup may serve the cluster as it runs, or another branch of the file."""
    useless = [
        e for e in earlier if e.contents.setup == image.contents.setup or e.state in ("failed", "remains")
    ]
    delete_images(client, useless, audience)
    for each in (each for each in earlier if each not in useless):
        audience.warn(f"{each.id} holds another setup, and costs money until {how_to_delete(each.id)}")

"""Hands a deployment to the head: mounts, secrets and the runtime, and then the coordinator itself."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import IO, Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.gcs.endpoint import token_in
from orchestrator.jobs.prepare import prepare
from orchestrator.jobs.steps import NodeLog
from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.head import Head, Status
from orchestrator.launcher.runtime import NoPython, install_runtime
from orchestrator.launcher.trust import Trust
from orchestrator.model.deployment import Deployment, Mount
from orchestrator.model.jobs import Prepare
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import setup_recipe
from orchestrator.remote.trees import Tree

COORDINATOR_PATIENCE = 60.0

_PRUNE_ARCHIVES = """
folder=$1; shift
for path in "$folder"/*; do
    [[ -f $path ]] || continue
    if [[ " $* " == *" ${path##*/} "* ]]; then reply has "${path##*/}"; else rm -f "$path"; fi
done
"""


@dataclass(frozen=True)
class Mounts:
    trees: dict[Mount, Tree]

    @classmethod
    def read(cls, spec: ClusterSpec) -> "Mounts":
        trees = {}
        for destination, source in spec.file_mounts.items():
            try:
                tree = Tree(source, spec.rsync_exclude, spec.rsync_filter)
                trees[
                    Mount(destination=destination, digest=tree.content_digest(), file_name=tree.file_name)
                ] = tree
            except OSError as error:
                raise UsageError(f"file_mounts: {error.filename} cannot be read: {error.strerror}") from error
        return cls(trees)

    def archive(self, mount: Mount) -> IO[bytes]:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile())
            self.trees[mount].pack(file)
            stack.pop_all()
        return file


def new_deployment(spec: ClusterSpec, head: Machine, mounts: Mounts, **fields: Any) -> Deployment:
    trust = Trust(spec.name)
    known = {host.id: keys for host in spec.worker_hosts if (keys := trust.known(host.name, host.port))}
    return Deployment(
        id=secrets.token_hex(8),
        spec=spec,
        head=head,
        mounts=tuple(mounts.trees),
        known_host_keys=known,
        launcher_ray_version=_own_ray_release(),
        **fields,
    )


def _own_ray_release() -> str:
    try:
        version = metadata.version("ray")
    except metadata.PackageNotFoundError:
        return ""
    return "" if "dev" in version else version


def local_token() -> str:
    """Kept where Ray's own tools on this machine look for it."""
    if token := token_in(os.environ):
        return token
    token = secrets.token_hex(32)
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(token)
    return token


def deploy(
    head: Head,
    deployment: Deployment,
    earlier: Deployment | None,
    mounts: Mounts,
    token: str | None,
    say: Callable[[str], None],
) -> Status:
    files, spec = head.files, deployment.spec
    _send_mounts(head, mounts, earlier, say)
    key_file = spec.auth.ssh_private_key if spec.provider.type != "sandbox" else None
    key = Path(key_file).expanduser().read_bytes() if key_file else None
    for path, secret in ((files.token, token and token.encode()), (files.ssh_key, key)):
        if secret:
            head.write(path, secret)
        else:
            head.script('rm -f "$1"', path)
    program = _runtime(head, deployment, mounts, say)
    resized = earlier and (earlier.spec.settings.processes, earlier.head.id) != (
        spec.settings.processes,
        deployment.head.id,
    )
    if resized or head.read(files.program) != program:
        head.stop_coordinator()  # Steps are detached and Ray is not its child, so this disturbs no node.
        head.write(files.program, program, "700")
    head.write(files.deployment, deployment.model_dump_json().encode())
    before = head.ask("status")
    head.start_coordinator()
    last_seen = before["events"][-1]["seq"] if before and before["events"] else None
    status = head.ask("apply", last_seen, COORDINATOR_PATIENCE)
    if status is None:
        raise head.silence()
    return status


def _send_mounts(head: Head, mounts: Mounts, earlier: Deployment | None, say: Callable[[str], None]) -> None:
    """Each is packed once and kept on the head, which sends the same bytes to every node."""
    files = head.files
    in_use = [*mounts.trees, *(earlier.mounts if earlier else ())]
    replies = head.script(
        _PRUNE_ARCHIVES, files.archive("").parent, *(files.archive(m.digest).name for m in in_use)
    )
    for mount in mounts.trees:
        path = files.archive(mount.digest)
        if ["has", path.name] not in replies:
            say(f"sending {mount.destination} to the head")
            with mounts.archive(mount) as archive:
                head.write(path, archive)


def _runtime(head: Head, deployment: Deployment, mounts: Mounts, say: Callable[[str], None]) -> bytes:
    try:
        return install_runtime(head, say)
    except NoPython:
        recipe = setup_recipe(deployment, head.machine)
        if deployment.takes_over or not recipe.initialization + recipe.setup:
            raise
    say("running the head's setup first, as it may bring the Python that rayfleet needs")
    job = Prepare(recipe, deployment.id, deployment.launcher_ray_version)
    prepare(head.session, deployment, job, mounts.archive, NodeLog(None))
    return install_runtime(head, say)

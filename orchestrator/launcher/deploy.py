"""Hands a deployment to the head: mounts, secrets and the runtime, and then the coordinator itself."""

import contextlib
import os
import secrets
import time
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.gcs.endpoint import token_in
from orchestrator.jobs.mounts import NodeFiles
from orchestrator.jobs.prepare import Preparation
from orchestrator.jobs.steps import NodeLog
from orchestrator.launcher.cluster_key import give_head_a_key
from orchestrator.launcher.head import Head, Refused
from orchestrator.launcher.login import has_login_changed, note_login
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.runtime.install import NoPython, Program, install_runtime, prepare_runtime
from orchestrator.launcher.secrets import Secrets
from orchestrator.launcher.trust import Trust
from orchestrator.launcher.upload import Upload
from orchestrator.launcher.watching import COORDINATOR_PATIENCE
from orchestrator.launcher.who import who_am_i
from orchestrator.model.audience import Audience
from orchestrator.model.control import Ask, AskStop, Request, Status
from orchestrator.model.deployment import Deployment, Mount
from orchestrator.model.jobs import HasEnded, Prepare
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import setup_recipe


def new_deployment(spec: ClusterSpec, head: Machine, mounts: tuple[Mount, ...], **fields: Any) -> Deployment:
    trust = Trust(spec)
    keys = {host.id: trust.known(host.alias or host.name, host.port) for host in spec.worker_hosts}
    return Deployment(
        made_by=who_am_i(),
        made_at=(now := time.time()),
        began_at=now,
        id=secrets.token_hex(8),
        spec=spec,
        head=head,
        mounts=mounts,
        known_host_keys={name: each for name, each in keys.items() if each},
        launcher_ray_version=_own_ray_version(),
        **fields,
    )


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
    given: Secrets,
    audience: Audience,
) -> Status:
    files = head.files
    with head.in_one_call():
        # First, so that worker nodes with the same home directory know that it is the head's.
        head.run('claim_home "$@"', deployment.id, head.machine.id)
        give_head_a_key(head, earlier, audience)
        given.send(head)
        if token:
            head.write(files.token, token.encode())
        else:
            head.run('rm -f "$1"', files.token)
    before = head.ask("status") if earlier else None
    program = _runtime(head, deployment, mounts, given, audience)
    if any(mounts.refs.values()) or (earlier and head.session.call("is_ours", str(files.content))):
        Upload(head, program.command, audience).run(mounts.refs)
    is_same = earlier is not None and _fixed_at_start(earlier) == _fixed_at_start(deployment)
    with head.in_one_call():
        _put_program(head, program, must_restart=not is_same or has_login_changed(head))
        head.write(files.deployment, deployment.model_dump_json().encode())
        head.start_coordinator()
        head.await_socket()
    last_seen = before.last_event if before else None
    status = head.ask("apply", last_seen, COORDINATOR_PATIENCE)
    if status is None:
        raise head.silence()
    if earlier and earlier.mounts:
        head.script('rm -rf "$1"', files.archives)
    if (metrics := status.coordinator.metrics) and metrics["error"]:
        audience.warn(metrics["error"])
    return status


def prepare_hand_over(spec: ClusterSpec) -> None:
    """While the head boots: the part of the work that needs nothing of it."""
    prepare_runtime(spec)
    _own_ray_version()
    for model in (Deployment, Ask, Status):
        model.model_rebuild()


@cache
def _own_ray_version() -> str:
    version = next((each.version for each in metadata.distributions(name="ray")), "")
    return "" if "dev" in version else version


def files_on(head: Head, deployment: Deployment, mounts: Mounts) -> NodeFiles:
    """Straight from this machine, for a head that no coordinator prepares."""
    return NodeFiles(
        head.session, deployment, lambda: contextlib.nullcontext(mounts.snapshots), NodeLog(None)
    )


def stop_after(head: Head, on_host: bool) -> str:
    """Has the coordinator take the cluster down once a detached command makes the file that this gives."""
    flag = f"/tmp/rayfleet-ended-{secrets.token_hex(8)}"
    ask_surely(head, AskStop(op="stop-after", command=HasEnded(flag, on_host)))
    return flag


def ask_surely(head: Head, request: Request) -> None:
    with contextlib.suppress(Refused):  # By a coordinator of an earlier release, which is then replaced.
        if head.request(request):
            return
    if head.deployment():
        _put_program(head, install_runtime(head, Audience()))
        head.start_coordinator()
    if head.request(request, COORDINATOR_PATIENCE) is None:
        raise head.silence()


def _put_program(head: Head, program: Program, must_restart: bool = False) -> None:
    if must_restart or head.read(head.files.program) != program.text:
        head.stop_coordinator()  # Steps are detached and Ray is not its child, so this disturbs no node.
        head.write(head.files.program, program.text, "700")
        note_login(head)


def _fixed_at_start(deployment: Deployment) -> tuple[object, ...]:
    settings = deployment.spec.settings
    return deployment.head.id, settings.processes, settings.metrics_host, settings.metrics_port


def _runtime(
    head: Head, deployment: Deployment, mounts: Mounts, given: Secrets, audience: Audience
) -> Program:
    try:
        return install_runtime(head, audience)
    except NoPython as error:
        recipe = setup_recipe(deployment, head.machine)
        if deployment.takes_over or not recipe.initialization + recipe.container + recipe.setup:
            raise
        audience.warn(str(error))  # Now, as the setup may take long.
    audience.say("running the head's setup first, as it may bring the Python that rayfleet needs")
    job = Prepare(recipe, deployment.id, deployment.launcher_ray_version, has_turn=True)
    Preparation(
        head.session,
        deployment,
        job,
        files_on(head, deployment, mounts),
        NodeLog(None),
        secrets=given.by_epoch,
    ).run()
    return install_runtime(head, audience)

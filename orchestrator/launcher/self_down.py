"""`--stop` for a detached command: the head takes the cluster down by itself, once the command has ended."""

import contextlib
import secrets
import time

from orchestrator.launcher.head import Head
from orchestrator.launcher.sweep import Sweeper
from orchestrator.launcher.watching import Audience
from orchestrator.model.deployment import Deployment
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import ProviderError
from orchestrator.providers.base import Provider
from orchestrator.providers.registry import create_provider
from orchestrator.remote.calls import NoContainer

_START = """
cd "$1" || return; set -m
setsid "$1/bin/rayfleet" internal stop-after "$@" </dev/null >>coordinator.log 2>&1 &
"""
_TAKE_FLAG = '[[ ! -O $1 ]] || { rm -f "$1"; reply ended; }'
_POLL_SECONDS = 2.0
_QUIET_SECONDS = 20.0  # A launch that was under way can still arrive.


def stop_after(head: Head, on_host: bool) -> str:
    """Gives the file that the command must make when it ends."""
    flag = f"/tmp/rayfleet-ended-{secrets.token_hex(8)}"
    head.script(_START, head.files.root, flag, "host" if on_host else "container")
    return flag


def wait_and_stop(files: HeadFiles, flag: str, on_host: bool, audience: Audience) -> None:
    if not _wait(files, flag, on_host):
        return
    head = _head(files)
    spec, provider = head.spec, create_provider(head.spec, files, head.machine)
    audience.say("the command that was given --stop has ended; taking the cluster down")
    head.retire_coordinator()
    sweeper = Sweeper(spec, head.machine.ip, audience, via=head)
    workers = [machine for machine in provider.list_workers() if machine.phase == "up"]
    for node_id, problem in sweeper.workers(workers).items():
        if problem:
            audience.warn(f"{node_id}: {problem}")
    _release_workers(provider, _QUIET_SECONDS if head.machine.zone else 0, audience)
    sweeper.head(head)
    provider.release([head.machine])


def _head(files: HeadFiles) -> Head:
    deployment = Deployment.parse(files.deployment.read_bytes())
    return Head.here(deployment.spec, deployment.head)


def _wait(files: HeadFiles, flag: str, on_host: bool) -> bool:
    """False if the cluster went down first."""
    session = _head(files).session
    while files.deployment.exists():
        with contextlib.suppress(NoContainer):
            if (session if on_host else session.inside).retrying(
                lambda caller: caller.script(_TAKE_FLAG, flag)
            ):
                return True
        time.sleep(_POLL_SECONDS)
    return False


def _release_workers(provider: Provider, quiet: float, audience: Audience) -> None:
    """It never gives up: with the head gone, nobody would be left to release them."""
    busy_at = time.monotonic()
    while True:
        try:
            left = [machine for machine in provider.list_workers() if machine.phase == "up"]
            if not left and time.monotonic() - busy_at >= quiet:
                return
            if left:
                provider.release(left)
                busy_at = time.monotonic()
        except ProviderError as error:
            audience.warn(str(error))
            time.sleep(30)
        time.sleep(_POLL_SECONDS)

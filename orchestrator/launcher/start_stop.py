"""`start` and `stop`: a head and a coordinator on the current machine."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from orchestrator.config.bindings import bindings
from orchestrator.config.command_checks import gcs_port_mismatch
from orchestrator.config.reader import Reading
from orchestrator.config.spec import ClusterSpec
from orchestrator.environment import as_the_user_had_it
from orchestrator.gcs.endpoint import Hints, join_address, token_in
from orchestrator.gcs.watcher import GcsWatcher
from orchestrator.jobs.inspect import inspect
from orchestrator.jobs.record import Opened
from orchestrator.jobs.variables import send_team_keys, send_variables
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.deploy import deploy, files_on, local_token, new_deployment
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head
from orchestrator.launcher.known import remember
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.prices import PriceLookup
from orchestrator.launcher.secrets import GivenSecrets
from orchestrator.launcher.takeover import stop_rays_autoscaler
from orchestrator.launcher.who import who_am_i
from orchestrator.model.audience import Audience
from orchestrator.model.control import Status
from orchestrator.model.machines import node_marker, oldest_head
from orchestrator.model.ray_state import RayOutage
from orchestrator.model.recipes import INERT_AUTOSCALER
from orchestrator.policy.node import ports
from orchestrator.policy.node.starting import port_rules
from orchestrator.remote.boot_hook import remove_boot_hook


def is_under_coordinator() -> bool:
    """Whether this process is one of a cluster file's commands."""
    return "RAYFLEET_STEP" in os.environ


def ray_command(*arguments: str) -> list[str]:
    program = shutil.which("ray") or shutil.which("ray", path=os.path.dirname(sys.executable))
    if program is None:
        raise UsageError("there is no `ray` on the PATH; install Ray, or activate its environment")
    return [program, *arguments]


def become_ray(*arguments: str) -> NoReturn:
    command = ray_command(*arguments)
    os.execve(command[0], command, as_the_user_had_it(os.environ))


def start(
    reading: Reading, ray_flags: Sequence[str], address: str | None, env_file: str | None, audience: Audience
) -> tuple[Head, Status]:
    spec = reading.spec.model_copy(update={"owner": who_am_i()})
    if sys.platform != "linux":
        raise UsageError("`start` makes this machine the head, and a head needs Linux: use `rayfleet up`")
    if spec.traits.shares_our_machine:
        raise UsageError("a sandbox brings its own head: use `rayfleet up`")
    if spec.head_commands.container:
        raise UsageError("with a `docker` section the head's Ray belongs in a container: use `rayfleet up`")
    if address and ray_flags:
        raise UsageError(f"with --address Ray is not started, so {ray_flags[0]} would have no effect")
    given = GivenSecrets.read(spec, env_file)
    with Mounts.read(spec, audience) as mounts:
        head, status = _start(spec, mounts, ray_flags, address, given, audience)
    remember(spec, reading.given, "launched", head.machine)
    return head, status


def _start(
    spec: ClusterSpec,
    mounts: Mounts,
    ray_flags: Sequence[str],
    address: str | None,
    given: GivenSecrets,
    audience: Audience,
) -> tuple[Head, Status]:
    bill = Bill.of(spec)
    machine = oldest_head(bill.machines())
    if machine is None:
        raise UsageError("no machine is tagged as this cluster's head; `rayfleet up` makes one")
    prices = PriceLookup(spec)
    prices.require_room_under_cap()
    spec = bill.client.resolve()
    head = Head.here(spec, machine)
    head.require_usable(audience)
    earlier = head.deployment()
    secrets = given.settled_with(head, earlier)
    secrets.require_all()
    variables = {**spec.settings.env, **secrets.by_epoch.get(secrets.epoch, {})}
    port: int | None
    if address:
        host, port = _running_head(spec, address)
        takes_over = stop_rays_autoscaler(head, audience)
        token = token_in(os.environ)
    else:
        host, token = None, None if spec.auth_mode == "disabled" else local_token()
        port, takes_over = _start_ray(head, ray_flags, variables, audience), False
    deployment = new_deployment(
        spec, machine, mounts.listed, takes_over=takes_over, manages_head=False, gcs_host=host, gcs_port=port
    )
    deployment = deployment.model_copy(update={"prices": prices.for_deployment(), **secrets.fields})
    send_variables(head.session, deployment, secrets.by_epoch)
    send_team_keys(head.session)
    files_on(head, deployment, mounts).send_workdir(Opened([]), inside=False)
    return head, deploy(head, deployment, earlier, mounts, token, secrets, audience)


def _running_head(spec: ClusterSpec, address: str) -> tuple[str, int]:
    name, _, number = address.rpartition(":")
    if not name or not number.isdecimal():
        raise UsageError(f"--address takes HOST:PORT, not {address!r}")
    host, port = name.strip("[]"), int(number)
    _check_worker_port(spec, port)
    seen = GcsWatcher(Hints(host, port, marker=""), lambda: 0).look()
    if isinstance(seen, RayOutage):
        raise LaunchError(f"no Ray head answers at {join_address(host, port)}: {seen.reason}")
    return host, port


def _check_worker_port(spec: ClusterSpec, port: int | None) -> None:
    worker_start = next(iter(spec.node_types.values())).commands.start
    mismatch = gcs_port_mismatch((f"ray start --head --port={port}",), worker_start)
    if spec.max_workers and mismatch:
        raise UsageError(f"{mismatch}; change `worker_start_ray_commands`")


def _start_ray(head: Head, flags: Sequence[str], variables: dict[str, str], audience: Audience) -> int | None:
    spec, commands = head.spec, (shlex.join(["ray", "start", "--head", *flags]),)
    ray_command()
    _check_worker_port(spec, bindings(commands).gcs_port)
    # Whatever runs here is the user's, so nothing counts as a leftover.
    seen = replace(inspect(head.session), ray_processes={})
    verdict = ports.check_ports(commands, seen, port_rules(spec, patient=False))
    if not isinstance(verdict, ports.Clear):
        hint = "\nIf that is a Ray head, --address=HOST:PORT starts only the coordinator beside it."
        raise LaunchError(getattr(verdict, "reason", "") + hint)
    for note in verdict.notes:
        audience.warn(note)
    environment = as_the_user_had_it(os.environ) | variables | INERT_AUTOSCALER
    environment["RAYFLEET_NODE"] = node_marker(spec.name, head.machine.host)
    environment["SPT_NOENV"] = "1"  # Or Ray's agents write their titles over the marker.
    environment["RAY_CLOUD_INSTANCE_ID"] = head.machine.id
    environment["RAY_NODE_TYPE_NAME"] = head.machine.node_type
    if spec.auth_mode:
        environment["RAY_AUTH_MODE"] = spec.auth_mode
    arguments = shlex.split(ports.with_moves(commands, verdict.moves)[0])[1:]
    status = subprocess.call(ray_command(*arguments, "--no-monitor"), env=environment, start_new_session=True)
    if status:
        raise LaunchError(f"`ray start` exited with status {status}")
    return bindings(commands).gcs_port


def block(head: Head, status: Status, stops_ray: bool, audience: Audience) -> None:
    """Shows events until a signal comes, or the coordinator is stopped from elsewhere."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while not head.files.stopped.exists() and head.files.deployment.exists():
            audience.show(status)
            time.sleep(0.5)
            status = head.ask("status", status.last_event) or status.model_copy(update={"events": ()})
    except KeyboardInterrupt:
        audience.say(stop(head, keep_ray=not stops_ray))


def stop(head: Head, keep_ray: bool) -> str:
    deployment = head.deployment()
    head.stop_coordinator()
    if not head.spec.traits.shares_our_machine:
        remove_boot_hook(head.session, head.files)
    what = "the coordinator"
    if deployment and not deployment.manages_head and not keep_ray:
        head.session.call("stop_ray", "node")  # Only one that we started has the marker.
        what += ", and any Ray that `rayfleet start` started here"
    return f"Stopped {what}. No machine was released: `rayfleet down` does that."

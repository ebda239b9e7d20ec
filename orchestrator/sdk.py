"""rayfleet from Python, with the functions and arguments of `ray.autoscaler.sdk` that manage a cluster.

`cluster_config` is a path, a name that `list_clusters` gives, or a cluster file's content as a dict. Nothing
prompts. Progress goes to the logger `rayfleet`. A bad file raises ConfigError, and any other trouble
ClusterError, a RuntimeError.
"""

import codecs
import contextlib
import io
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, TextIO

from orchestrator import ON_WINDOWS

if sys.platform == "win32":  # Before the imports that need a Unix.
    raise ImportError(ON_WINDOWS)

from orchestrator.access import addresses, clusters, running
from orchestrator.access import rsync as copying
from orchestrator.access.jobs import Jobs, kept_log, listed
from orchestrator.access.records import Records
from orchestrator.access.ssh_entries import ssh_entries
from orchestrator.access.stopping import warn_of_losses
from orchestrator.config.diagnostics import ConfigError
from orchestrator.config.reader import Reading
from orchestrator.launcher import bill
from orchestrator.launcher.bake import bake
from orchestrator.launcher.check import report
from orchestrator.launcher.down import down as _down
from orchestrator.launcher.errors import EXPECTED, UsageError, message_of
from orchestrator.launcher.head import Head, node_called
from orchestrator.launcher.images import delete_baked, list_baked
from orchestrator.launcher.loading import Source, find_head, locate, read
from orchestrator.launcher.plan import plan
from orchestrator.launcher.shed import release_workers
from orchestrator.launcher.up import up
from orchestrator.launcher.update import Update
from orchestrator.launcher.verdict import left_from_trials, troubles, unproven
from orchestrator.model.audience import Audience
from orchestrator.model.containers import staging_folder
from orchestrator.remote.shell import Sink

__all__ = [
    "ClusterError",
    "CommandFailed",
    "ConfigError",
    "ShortOfWorkers",
    "bake_image",
    "check",
    "create_or_update_cluster",
    "delete_images",
    "get_cost",
    "get_docker_host_mount_location",
    "get_head_node_ip",
    "get_history",
    "get_job_logs",
    "get_plan",
    "get_ssh_config",
    "get_status",
    "get_worker_node_ips",
    "list_clusters",
    "list_images",
    "list_jobs",
    "rsync",
    "run_on_cluster",
    "stop_job",
    "submit_job",
    "teardown_cluster",
]

_AUDIENCE = Audience()


class ClusterError(RuntimeError):
    """The message says why."""


class ShortOfWorkers(ClusterError):
    """The head is up, but the minimum of worker nodes is not, or a checked type is not."""


class CommandFailed(ClusterError):
    def __init__(self, returncode: int, output: bytes | None) -> None:
        super().__init__(f"the command exited with status {returncode}")
        self.returncode, self.output = returncode, output


def check(cluster_config: Source, *, env_file: str | None = None) -> dict[str, Any]:
    """What `rayfleet check --json` prints. A check that fails is in the result, and raises nothing."""
    with _explained():
        return report.check(read(cluster_config), env_file).as_json()


def create_or_update_cluster(
    cluster_config: Source,
    *,
    no_restart: bool = False,
    restart_only: bool = False,
    no_config_cache: bool = False,
    check_workers: bool = False,
    eager: bool | None = None,
    env_file: str | None = None,
) -> dict[str, Any]:
    """Returns the config with its node types and limits filled in, once the cluster is ready."""
    with _explained():
        reading = read(cluster_config)
        reading.for_launch()
        for diagnostic in reading.diagnostics:
            _AUDIENCE.warn(str(diagnostic))
        status = up(
            reading,
            _AUDIENCE,
            Update(no_restart, restart_only, check_workers=check_workers, env_file=env_file, eager=eager),
        )
    for words in left_from_trials(status):
        _AUDIENCE.warn(words)
    if status.rollout != "ready" or unproven(status):
        lines = troubles(status) or [f"worker nodes are missing: {status.missing}"]
        raise (ClusterError if status.rollout == "failed" else ShortOfWorkers)(_with_bill(*lines))
    return _resolved(reading)


def teardown_cluster(
    cluster_config: Source,
    workers_only: bool = False,
    keep_min_workers: bool = False,
    *,
    archive: bool = True,
) -> None:
    with _explained():
        if workers_only or keep_min_workers:
            with _head(cluster_config) as head:
                release_workers(head, keep_min_workers, _AUDIENCE)
        else:
            _down(locate(cluster_config), _AUDIENCE, archive=archive)


def bake_image(cluster_config: Source, node_type: str, *, env_file: str | None = None) -> str:
    """Gives its id. It holds whatever setup wrote to disk, and costs money until it is deleted."""
    with _explained():
        return bake(read(cluster_config).for_launch(), node_type, _AUDIENCE, env_file).id


def list_images(cluster_config: Source, *, env_file: str | None = None) -> dict[str, Any]:
    """What `rayfleet bake --list --json` prints."""
    with _explained():
        return list_baked(read(cluster_config).spec, _AUDIENCE, env_file).as_json()


def delete_images(cluster_config: Source, only: str | None = None) -> list[str]:
    """All, or `only` those of a node type or the one with that id. Gives their ids."""
    with _explained():
        return delete_baked(locate(cluster_config).spec, _AUDIENCE, only)


def run_on_cluster(
    cluster_config: Source,
    *,
    cmd: str | None = None,
    run_env: str = "auto",
    tmux: bool = False,
    stop: bool = False,
    no_config_cache: bool = False,
    port_forward: tuple[int, int] | Sequence[tuple[int, int]] | None = None,
    with_output: bool = False,
) -> bytes | None:
    """Raises CommandFailed on a status other than 0. With no `cmd`, it holds the forwarded ports open."""
    pairs: Any = [port_forward] if port_forward and isinstance(port_forward[0], int) else port_forward or ()
    output = io.BytesIO()
    with _head(cluster_config) as head, running.forwarded(head.session, pairs, _AUDIENCE.warn):
        if run_env not in ("auto", "host", "docker"):
            raise UsageError(f"run_env is auto, host or docker, not {run_env!r}")
        if stop:
            warn_of_losses((head.deployment() or head).spec, _AUDIENCE, is_followed=not tmux)
        command = cmd or running.no_command(bool(pairs))
        run = running.Run(command, run_env, "tmux" if tmux else None, stops_cluster=stop)
        sink = output.write if with_output else _writer(sys.stdout)
        status = running.capture(head, head.session, run, sink, _writer(sys.stderr))
    if stop and not tmux:
        teardown_cluster(cluster_config)
    captured = output.getvalue() if with_output else None
    if status:
        raise CommandFailed(status, captured)
    return captured


def rsync(
    cluster_config: Source,
    *,
    source: str | None,
    target: str | None,
    down: bool,
    ip_address: str | None = None,
    use_internal_ip: bool = False,
    no_config_cache: bool = False,
    should_bootstrap: bool = True,
) -> None:
    """To or from the head, or the node that has `ip_address` as either of its addresses."""
    with _head(cluster_config) as head:
        session = (
            head.session if ip_address is None else head.reach_node(node_called(ip_address, head.status()))
        )
        with contextlib.closing(session):
            if down:
                copying.rsync_down(head, session, source, target, _AUDIENCE)
            else:
                copying.rsync_up(head, [session], source, target, _AUDIENCE)


def get_head_node_ip(cluster_config: Source) -> str:
    with _explained():
        return addresses.head_address(locate(cluster_config))


def get_worker_node_ips(cluster_config: Source) -> list[str]:
    with _explained():
        return addresses.worker_addresses(locate(cluster_config))


def get_status(cluster_config: Source) -> dict[str, Any]:
    """What `rayfleet status --json` prints."""
    with _head(cluster_config) as head:
        return head.status(names="jobs").model_dump(mode="json")


def get_cost(cluster_config: Source) -> dict[str, Any]:
    """What `rayfleet cost --json` prints."""
    with _head(cluster_config) as head:
        found = head.costs()
    return {"cluster": found.cluster, **found.cost.model_dump(mode="json")}


def get_plan(
    cluster_config: Source,
    *,
    no_restart: bool = False,
    restart_only: bool = False,
    env_file: str | None = None,
) -> dict[str, Any]:
    """What `rayfleet plan --json` prints."""
    with _explained():
        return plan(
            read(cluster_config).for_launch(), Update(no_restart, restart_only, env_file=env_file)
        ).as_json()


def get_history(cluster_config: Source, *, since: str | None = None) -> dict[str, Any]:
    """What `rayfleet history --json` prints."""
    with _records(cluster_config) as records:
        return records.history(since).as_json()


def get_ssh_config(cluster_config: Source) -> str:
    with _head(cluster_config) as head:
        return ssh_entries(head)


def list_clusters(*, discover: str | None = None, places: Sequence[str] = ()) -> list[dict[str, Any]]:
    """The `clusters` of `rayfleet ls --json`. `places` are the regions or projects to discover in."""
    with _explained():
        if discover:
            clusters.discover(discover, places, _AUDIENCE.warn)
        return list(map(asdict, clusters.list_clusters()))


def submit_job(
    cluster_config: Source,
    command: str | Sequence[str],
    *,
    job_id: str | None = None,
    detach: bool = False,
    stop: bool = False,
) -> str:
    """Gives the job's id. Unless detached, it prints the output, and raises CommandFailed on a failure."""
    with _head(cluster_config) as head:
        jobs = Jobs(head, _AUDIENCE)
        job_id = jobs.submit(
            command if isinstance(command, str) else shlex.join(command), job_id, stop, not detach
        )
        if detach:
            return job_id
        status = jobs.follow(job_id, sys.stdout.write).exit_status
        is_last = stop and not jobs.awaited_by_stop()
    if is_last:
        teardown_cluster(cluster_config)
    if status:
        raise CommandFailed(status, None)
    return job_id


def list_jobs(cluster_config: Source) -> list[dict[str, Any]]:
    """The `jobs` of `rayfleet job list --json`."""
    with _records(cluster_config) as records:
        return list(map(asdict, listed(records, _AUDIENCE)))


def get_job_logs(cluster_config: Source, job_id: str) -> str:
    with _records(cluster_config) as records:
        return Jobs(records.head, _AUDIENCE).log(job_id) if records.head else kept_log(records, job_id)[1]


def stop_job(cluster_config: Source, job_id: str) -> dict[str, Any]:
    """Gives the job, once it has ended."""
    with _head(cluster_config) as head:
        return asdict(Jobs(head, _AUDIENCE).stop(job_id))


def get_docker_host_mount_location(cluster_name: str) -> str:
    return staging_folder(cluster_name)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    bill.current.set(None)
    try:
        yield
    except EXPECTED as error:
        raise ClusterError(_with_bill(message_of(error))) from error


def _with_bill(*lines: str) -> str:
    return "\n".join(filter(None, (*lines, bill.still_billing())))


@contextlib.contextmanager
def _head(cluster_config: Source) -> Iterator[Head]:
    with _explained(), contextlib.closing(find_head(cluster_config)) as head:
        yield head


@contextlib.contextmanager
def _records(cluster_config: Source) -> Iterator[Records]:
    with _explained(), contextlib.closing(Records(locate(cluster_config))) as records:
        yield records


def _writer(stream: TextIO) -> Sink:
    """In a notebook the standard streams take only text."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda data: print(decoder.decode(data), end="", file=stream, flush=True)


def _resolved(reading: Reading) -> dict[str, Any]:
    spec, written = reading.spec, reading.values.get("available_node_types") or {}
    types = {
        name: (written.get(name) or {})
        | each.model_dump(mode="json", include={"node_config", "resources", "min_workers", "max_workers"})
        for name, each in spec.node_types.items()
    }
    values = {key: value for key, value in reading.values.items() if key != "min_workers"}
    values.update(cluster_name=spec.name, max_workers=spec.max_workers, head_node_type=spec.head_node_type)
    return values | {"available_node_types": types}

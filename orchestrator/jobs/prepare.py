"""Everything before Ray starts: file mounts, synced files, initialization and setup."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from typing import IO

from orchestrator.config.defaults import RAY_VERSION_VARIABLE
from orchestrator.jobs.session import Session
from orchestrator.jobs.steps import NodeLog, StepRunner, exports
from orchestrator.model.deployment import Deployment, Mount
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.inspection import Record, StartRecord
from orchestrator.model.jobs import Phase, Prepare
from orchestrator.model.text import digest, one_line
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.trees import Tree

OpenArchive = Callable[[Mount], IO[bytes]]


def prepare(
    session: Session, deployment: Deployment, job: Prepare, open_archive: OpenArchive, log: NodeLog
) -> Record:
    recipe = job.recipe
    is_cautious = job.only_if_recorded or job.vouched_start is not None
    replies = session.call("open_record", recipe.digest, "yes" if is_cautious else "")
    if ["absent"] in replies and job.vouched_start:
        log.heading("taken over from Ray's launcher: its setup and its running Ray are kept")
        start = StartRecord(job.vouched_start, job.attempt, "done", {})
        session.call("vouch", recipe.digest, json.dumps(asdict(start)), *recipe.keys)
        return Record(True, start)
    if ["absent"] in replies:
        return Record(prepared=False)
    finished = {reply[1]: reply[2] for reply in replies if reply[0] == "finished"}
    if "mounts" not in finished:
        for mount in recipe.mounts:
            session.context.report(Phase("syncing", f"sending {mount.destination}"))
            log.heading(f"file mount {mount.destination}")
            with open_archive(mount) as archive:
                _unpack(session, mount.destination, mount.file_name, archive)
        session.call("mark_done", recipe.digest, "mounts", "")
    if not session.machine.is_head:
        _sync_head_files(session, recipe.digest, finished.get("synced"), log)

    variables = {} if session.machine.is_head else {"RAY_HEAD_IP": deployment.head.ip}
    if job.ray_version is not None:
        variables[RAY_VERSION_VARIABLE] = job.ray_version
    runner = StepRunner(session, log, recipe.digest, job.attempt, exports(variables))
    for step in recipe.initialization + recipe.setup:
        if step.key not in finished:
            session.context.report(Phase("setting-up", f"{step.title}: {one_line(step.command)}"))
            runner.run(step, Cause.SETUP)
            if step in recipe.initialization:
                session.line.hang_up()  # A change such as `usermod -aG` applies only to a new login.
    found = next((json.loads(reply[1]) for reply in replies if reply[0] == "start"), None)
    return Record(True, found and StartRecord(**found | {"notes": tuple(found["notes"])}))


def _sync_head_files(session: Session, recipe_digest: str, synced: str | None, log: NodeLog) -> None:
    """New content is sent again, but it repeats no setup and restarts nothing."""
    spec = session.spec
    present = [path for path in spec.cluster_synced_files if os.path.exists(_from_home(path))]
    if not present:
        return
    try:
        trees = {path: Tree(_from_home(path), spec.rsync_exclude, spec.rsync_filter) for path in present}
        stamp = digest({path: tree.stamp() for path, tree in trees.items()})
        for path, tree in trees.items() if stamp != synced else ():
            log.heading(f"synced file {path}")
            with tempfile.TemporaryFile() as archive:
                tree.pack(archive)
                _unpack(session, path, tree.file_name, archive)
    except OSError as error:
        raise NodeError(Failure(Cause.SETUP, f"`cluster_synced_files` cannot be read: {error}")) from error
    session.call("mark_done", recipe_digest, "synced", stamp)


def _from_home(path: str) -> str:
    return os.path.join(os.path.expanduser("~"), os.path.expanduser(path))


def _unpack(session: Session, destination: str, file_name: str | None, archive: IO[bytes]) -> None:
    try:
        session.call("unpack", destination, file_name or "", data=archive)
    except CallFailed as error:
        raise NodeError(
            Failure(Cause.SETUP, f"{destination} cannot be written", output=str(error))
        ) from error

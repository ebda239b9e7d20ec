"""`sync`: the edit loop."""

import contextlib
import os
import time
from collections import defaultdict
from typing import NoReturn

from orchestrator.config.launch_checks import workdir_trouble
from orchestrator.content.deployed import WORKDIR
from orchestrator.content.meter import QUIET_SECONDS
from orchestrator.content.snapshot import Snapshot, count_changes
from orchestrator.content.store import Store, Unreadable
from orchestrator.launcher.errors import LaunchError, UsageError, message_of
from orchestrator.launcher.head import Head, Refused
from orchestrator.launcher.mounts import local_store, snapshot_of, summary, workdir_source
from orchestrator.launcher.upload import Upload
from orchestrator.model.audience import Audience
from orchestrator.model.control import AskSync, Synced, SyncStep
from orchestrator.model.deployment import WORKDIR_PATH
from orchestrator.model.failures import HostError
from orchestrator.model.text import counted, names

_LOOK_SECONDS = 0.3
_LOOKING_SHARE = 0.25  # Of the time, in a large folder.
_RETRY_SECONDS = 5.0
_RESTART_SECONDS = 15.0


def sync(head: Head, audience: Audience, script: str = "") -> str | None:
    """Returns once every ready node has the workdir. Gives the name of `script` in it, if any."""
    head.use("sync")
    with local_store(head.spec) as store:
        snapshot = _snapshot(head, store, audience)
        audience.say(summary(WORKDIR_PATH, head.spec.settings.workdir or "", snapshot))
        _send(head, snapshot, audience)
        if not (script and snapshot.origin):
            return None
        name = os.path.relpath(os.path.realpath(script), snapshot.origin.path)
        return name if snapshot.at(f"./{name}") else None


def watch(head: Head, audience: Audience) -> NoReturn:
    """After a `sync`. It outlasts any trouble."""
    audience.say("watching for changes, until Ctrl-C")
    with local_store(head.spec) as store:
        seen, trouble = store.ref(workdir_source(head.spec).ref), ""
    while True:
        began, pause = time.monotonic(), _RETRY_SECONDS
        try:
            with local_store(head.spec) as store:
                snapshot = _snapshot(head, store, audience)
                looked = time.monotonic() - began
                if trouble or _differs(snapshot, seen):
                    _send(head, snapshot, audience)
            seen, trouble, pause = snapshot.id, "", max(_LOOK_SECONDS, looked / _LOOKING_SHARE)
        except (LaunchError, UsageError, HostError, OSError) as error:
            if trouble != (trouble := message_of(error)):
                audience.warn(f"{trouble}\nIt is tried again every {_RETRY_SECONDS:.0f} s.")
        time.sleep(pause)


def _snapshot(head: Head, store: Store, audience: Audience) -> Snapshot:
    workdir = head.spec.settings.workdir
    if (
        trouble := workdir_trouble(workdir)
        if workdir
        else "the cluster file has none; add `rayfleet: {workdir: .}`"
    ):
        raise UsageError(f"rayfleet.workdir: {trouble}")
    return snapshot_of(store, workdir_source(head.spec), audience, "rayfleet.workdir: ")


def _differs(snapshot: Snapshot, seen: str | None) -> bool:
    """Not if only a directory's time does, as when an editor has made and removed a file."""
    with contextlib.suppress(Unreadable):
        changes = snapshot.changes_since(Snapshot.load(snapshot.store, seen) if seen else None)
        kinds = ([entry and (entry.kind, entry.mode) for entry in pair] for pair in changes.values())
        return bool(count_changes(changes)) or any(before != after for before, after in kinds)
    return True


def _send(head: Head, snapshot: Snapshot, audience: Audience) -> None:
    _ask(head, "look")  # Nothing is sent to a head that cannot pass it on.
    Upload(head, [str(head.files.program)], audience, keeps_folder=True).run({WORKDIR: snapshot})
    began, state = time.monotonic(), _ask(head, "begin")
    while state.waiting:
        if time.monotonic() - began > QUIET_SECONDS:
            node, line = max(state.waiting.items(), key=lambda pair: bool(pair[1]))
            audience.progress(f"{counted(len(state.waiting), 'node')} to go; {node}: {line or 'connecting'}")
        state = _ask(head, "wait")
    nodes_by_cause = defaultdict(list)
    for node, cause in state.failed.items():
        nodes_by_cause[cause].append(node)
    if nodes_by_cause:
        raise LaunchError("\n".join(f"{names(nodes)}: {cause}" for cause, nodes in nodes_by_cause.items()))
    audience.say(f"{WORKDIR_PATH} is up to date on {counted(state.done, 'node')}")


def _ask(head: Head, step: SyncStep) -> Synced:
    try:
        reply = head.request(AskSync(op="sync", step=step), _RESTART_SECONDS)
    except Refused as error:
        raise LaunchError(
            "the head runs an older rayfleet; `rayfleet up` renews it, and restarts no Ray"
        ) from error
    if reply is None:
        raise head.silence()
    return Synced.model_validate(reply)

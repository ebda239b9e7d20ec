"""Sends the head's store the pieces that it lacks of some snapshots."""

import base64
import contextlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.content import receive
from orchestrator.content.deployed import WORKDIR, refs_like
from orchestrator.content.meter import Meter
from orchestrator.content.snapshot import Changes, Origin, Snapshot, count_changes, pieces_of
from orchestrator.content.store import Packed, Store, Unreadable
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import WORKDIR_PATH
from orchestrator.model.failures import NodeError
from orchestrator.model.text import amount, counted
from orchestrator.remote.calls import Caller, CallFailed
from orchestrator.remote.transfer.exchange import Duplex

_FRAME_BYTES = 2 << 20
_LISTING_BYTES = 20_000  # A guess, for an object that is no file's.


@dataclass(frozen=True)
class Upload:
    head: Head
    program: Sequence[str]  # The command that runs this build there.
    audience: Audience
    keeps_folder: bool = False  # Of the workdir.

    def run(self, refs: Mapping[str, Snapshot | None]) -> None:
        """Each ref then names its snapshot, or nothing. An upload that is cut goes on where it was."""
        try:
            self.head.session.retrying(lambda caller: self._once(caller, refs))
        except CallFailed as error:
            if str(error).endswith(receive.DAMAGED):
                raise Unreadable(receive.DAMAGED) from error
            raise LaunchError(f"your files cannot be kept on the head: {error}") from error
        except NodeError as error:
            raise LaunchError(f"your files did not reach the head: {error}") from error

    def _once(self, caller: Caller, refs: Mapping[str, Snapshot | None]) -> None:
        command = shlex.join([*self.program, "internal", "receive", str(self.head.files.root)])
        with contextlib.closing(Duplex(caller, f"{command}; reply end $?")) as line:
            ((_, text),) = line.replies()
            there, origin = json.loads(text)
            if self.keeps_folder and origin and (workdir := refs[WORKDIR]) and workdir.origin:
                _refuse_a_slip(Origin(*origin), workdir.origin)
            for ref, snapshot in refs.items():
                if snapshot and snapshot.id not in there.values():
                    place = WORKDIR_PATH if ref == WORKDIR else json.loads(ref)[0]
                    self._send(line, place, snapshot, [there[each] for each in refs_like(ref, there)])
            roots = {ref: snapshot and snapshot.id for ref, snapshot in refs.items()}
            line.send(receive.frame(receive.REFS, Packed(False, json.dumps(roots).encode())))
            list(line.replies())

    def _send(self, line: Duplex, place: str, snapshot: Snapshot, earlier: list[str]) -> None:
        old, changes = _compared(snapshot, earlier)
        offered = list(dict.fromkeys(snapshot.objects(old)))
        line.send(receive.frame(receive.LACKS, Packed(False, bytes.fromhex("".join(offered)))))
        ((_, flags),) = line.replies()
        lacking = {each for each, lacks in zip(offered, base64.b64decode(flags), strict=True) if lacks}
        files = list(_files_with(snapshot, changes, lacking))
        size = sum(size for pieces in files for size in pieces.values())
        what = f"{counted(count, 'change')} in " if old and (count := count_changes(changes)) else ""
        if files or what:
            self.audience.say(f"sending {what}{place} to the head: {amount(size)}")
        line.meter = meter = Meter(f"sending {place}", self.audience.progress)
        meter.expect(len(files), size)
        batch: list[str] = []
        waiting = 0
        for pieces in (*files, *({each: 0} for each in offered if each in lacking)):
            for object_id, plain_size in pieces.items():
                batch.append(object_id)
                meter.add(size=plain_size)
                waiting += plain_size or _LISTING_BYTES
                if waiting > _FRAME_BYTES:
                    _send_objects(line, snapshot.store, batch)
                    batch, waiting = [], 0
            meter.add(files=meter.files < len(files))
        _send_objects(line, snapshot.store, batch)


def _refuse_a_slip(before: Origin, now: Origin) -> None:
    """From another directory of the project, a relative workdir would delete the rest on every node."""
    paths = {before.path, now.path}
    if before.machine == now.machine and len(paths) == 2 and os.path.commonpath(paths) in paths:
        cause = f"the cluster's workdir is {before.path}, but from here the file names {now.path}"
        raise UsageError(f"{cause}; run this from where you ran `up`, or run `up` to change it")


def _compared(snapshot: Snapshot, earlier: list[str]) -> tuple[Snapshot | None, Changes]:
    """With one that the head has whole, if we have it too. Otherwise it is asked about every piece."""
    for root in earlier:
        with contextlib.suppress(Unreadable):
            old = Snapshot.load(snapshot.store, root)
            return old, snapshot.changes_since(old)
    return None, snapshot.changes_since(None)


def _files_with(snapshot: Snapshot, changes: Changes, lacking: set[str]) -> Iterator[dict[str, int]]:
    """For each file, the sizes of its pieces that are lacking. It takes those out of `lacking`."""
    for _, entry in changes.values():
        if entry and entry.kind == "f":
            pieces = {
                piece.id: piece.size for piece in pieces_of(snapshot.store, entry) if piece.id in lacking
            }
            lacking.difference_update(pieces)
            if pieces:
                yield pieces


def _send_objects(line: Duplex, store: Store, ids: list[str]) -> None:
    with store.reading():
        objects = [(each, store.packed(each)) for each in ids]
    line.send(receive.frame(receive.OBJECTS, Packed.of(receive.joined(objects))))

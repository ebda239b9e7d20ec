"""Whom a node gets a large delivery from. Worker processes agree on that through locks on the head's disk."""

import contextlib
import fcntl
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.content.meter import Meter
from orchestrator.content.snapshot import Entry
from orchestrator.content.store import write_whole
from orchestrator.jobs.steps import NodeLog
from orchestrator.model.failures import HostError
from orchestrator.model.machines import Host
from orchestrator.model.text import amount, counted, digest, slug
from orchestrator.remote.session import Session
from orchestrator.remote.transfer import peers
from orchestrator.remote.transfer.folder import Folder
from orchestrator.remote.transfer.staging import Stage

Reach = Callable[[Host, tuple[str, ...]], Session]

LEAST_BYTES = 8 << 20  # For less, two logins cost more than the head's sending does.
_BYTES_A_FILE = 4096
_COPIES_FROM_THE_HEAD = 2
_TRIES = 2
_CUT_OFF_SECONDS = 300.0
_SLOWEST_BYTES_A_SECOND = 5e6


@dataclass(frozen=True)
class _Holder:
    host: Host
    host_key: str
    path: str


@cache
def _form() -> TypeAdapter[_Holder]:
    return TypeAdapter(_Holder)


def try_lock(path: Path, held: contextlib.ExitStack, mode: str = "a") -> bool:
    with contextlib.ExitStack() as opened, contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(opened.enter_context(path.open(mode)), fcntl.LOCK_EX | fcntl.LOCK_NB)
        held.push(opened.pop_all())
        return True
    return False


@dataclass(frozen=True)
class Sources:
    root: Path
    reach: Reach

    def forget(self, host: Host) -> None:
        for path in self.root.glob(f"*/*.{digest(host.id)}"):
            path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def turn_at_home(self, owner: str, session: Session) -> Iterator[None]:
        """Hosts that share a home write to it one at a time."""
        self.root.mkdir(exist_ok=True)
        with contextlib.ExitStack() as held:
            while not try_lock(self.root / f"{slug(owner)}.lock", held):
                session.context.sleep(0.05)
            yield


@dataclass
class Relay:
    """One node's part in passing one destination's content on. Each node serves one other at a time."""

    sources: Sources
    destination: str
    session: Session
    log: NodeLog
    meter: Meter
    tries: int = 0

    @property
    def _place(self) -> Path:
        return self.sources.root / digest(self.destination)

    @contextlib.contextmanager
    def __call__(self, folder: Folder, stage: Stage) -> Iterator[None]:
        top, wanted = folder.snapshot.top, stage.wanted_whole()
        weight = sum(entry.size + _BYTES_A_FILE for entry in wanted.values())
        with contextlib.ExitStack() as held:
            if weight >= LEAST_BYTES and self._has_place() and peers.can_fetch(folder):
                self._take_turns(folder, stage, wanted, weight, held)
            yield
            if top.size + top.files * _BYTES_A_FILE >= LEAST_BYTES and self._has_place():
                self._offer(folder)

    def _has_place(self) -> bool:
        with contextlib.suppress(OSError):  # With a full disk, the head sends.
            self._place.mkdir(parents=True, exist_ok=True)
        return self._place.is_dir()

    def _offer(self, folder: Folder) -> None:
        host, name = self.session.host, digest(self.session.host.id)
        holder = _Holder(host, self.session.shell().host_key or "", folder.path)
        with contextlib.suppress(OSError):
            for path in self._place.glob(f"*.{name}"):
                path.unlink()
            write_whole(self._place / f"{folder.snapshot.id}.{name}", _form().dump_json(holder))

    def _take_turns(
        self, folder: Folder, stage: Stage, wanted: dict[str, Entry], weight: int, held: contextlib.ExitStack
    ) -> None:
        while self.tries < _TRIES:
            with contextlib.ExitStack() as turn:
                self.meter.begin("waiting for a node to fetch from")
                holder = self._await_holder(folder, 15 + weight / _SLOWEST_BYTES_A_SECOND, turn)
                if holder is None:
                    held.push(turn.pop_all())
                    return
                tries, self.tries = self.tries + 1, _TRIES  # Should the fetch hang, the head sends next time.
                if self._fetch(holder, folder, stage, wanted):
                    return
                self.tries = tries
                holder.unlink(missing_ok=True)

    def _await_holder(self, folder: Folder, patience: float, turn: contextlib.ExitStack) -> Path | None:
        """None if the head is to send. So it does when no node has finished for long: one may be slow."""
        place, began, asked_at = self._place, time.time(), time.monotonic()
        with contextlib.ExitStack() as queue:
            is_first = False
            while not self._is_cut_off() and time.time() - max(began, place.stat().st_mtime) < patience:
                if is_first := is_first or try_lock(place / "queue", queue):
                    slots = self._free_slots()  # First, as a node is a holder before it frees its slot.
                    own = digest(self.session.host.id)
                    holders = [
                        each for each in place.glob(f"{folder.snapshot.id}.*") if each.suffix != f".{own}"
                    ]
                    random.shuffle(holders)
                    if free := next((each for each in holders if try_lock(each, turn, "r")), None):
                        return free
                    if len(slots) > len(holders) and try_lock(slots[0], turn):
                        return None
                self.session.context.sleep(0.05 if is_first else 0.2)
                if time.monotonic() - asked_at > 2:  # Or another transfer would take this one for dead.
                    folder.exchange.ask("true")
                    asked_at = time.monotonic()
        return None

    def _free_slots(self) -> list[Path]:
        """For transfers from the head. Each holder takes the place of one."""
        slots = [self._place / f"head-{number}" for number in range(_COPIES_FROM_THE_HEAD)]
        with contextlib.ExitStack() as probes:
            return [slot for slot in slots if try_lock(slot, probes)]

    def _is_cut_off(self) -> bool:
        """Whether nodes have lately failed to reach each other, and none ever has."""
        failed, worked = self.sources.root / "failed", self.sources.root / "worked"
        return (
            not worked.exists()
            and failed.exists()
            and time.time() - failed.stat().st_mtime < _CUT_OFF_SECONDS
        )

    def _fetch(self, note: Path, folder: Folder, stage: Stage, wanted: dict[str, Entry]) -> bool:
        """False if the holder is of no use."""
        size = sum(entry.size for entry in wanted.values())
        with contextlib.ExitStack() as stack:
            try:
                holder = _form().validate_json(note.read_bytes())
                source = stack.enter_context(
                    contextlib.closing(self.sources.reach(holder.host, (holder.host_key,)))
                )
                offer = stack.enter_context(peers.offered(source, holder.path, wanted))
            except (HostError, OSError, ValueError) as error:
                self.log.heading(f"a node that had it cannot pass it on: {error}")
                return False
            self.meter.expect(len(wanted), size, f"from {holder.host.id}")
            trouble = peers.fetch(folder, offer, self.meter)
        taken = stage.accept(wanted)
        with contextlib.suppress(OSError):
            (self.sources.root / ("failed" if trouble and not taken else "worked")).touch()
        news = f"{taken} of {counted(len(wanted), 'file')} ({amount(size)}) came whole from {holder.host.id}"
        self.log.heading(
            news + f" ({trouble})" * bool(trouble) + "; the head sends the rest" * (taken < len(wanted))
        )
        return True

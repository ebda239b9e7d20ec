"""Which machines are in use, for providers that have no cloud to hold that in tags."""

import contextlib
import fcntl
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.model.machines import LaunchRequest, Machine
from orchestrator.model.text import slug

_MACHINE = TypeAdapter(Machine)


class Claims:
    """A file a machine. Worker processes share the folder, so changes take its lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def machines(self) -> list[Machine]:
        found = []
        for path in sorted(self._folder.glob("*.json")):
            with contextlib.suppress(FileNotFoundError, ValueError):
                found.append(_MACHINE.validate_json(path.read_bytes()))
        return found

    def take(self, request: LaunchRequest, candidates: Iterable[Machine]) -> list[Machine]:
        with self._locked():
            claimed = self.machines()
            taken = [machine for machine in claimed if machine.token == request.token]
            used = {machine.id for machine in claimed}
            free = (machine for machine in candidates if machine.id not in used)
            while len(taken) < request.count and (machine := next(free, None)):
                partial = self._folder / "partial"
                partial.write_bytes(_MACHINE.dump_json(machine))
                partial.replace(self._path(machine))
                taken.append(machine)
            return taken

    def give_back(self, machines: Iterable[Machine]) -> None:
        """Only under the same token: a repeated release must not free a machine that is in use again."""
        with self._locked():
            current = {(machine.id, machine.token) for machine in self.machines()}
            for machine in machines:
                if (machine.id, machine.token) in current:
                    self._path(machine).unlink()

    def _path(self, machine: Machine) -> Path:
        return self._folder / f"{slug(machine.id)}.json"

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with open(self._folder / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

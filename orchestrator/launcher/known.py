"""The clusters that this machine has launched, used or discovered: a private file for each."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Literal

from orchestrator.config.frozen import Frozen
from orchestrator.config.reader import Given
from orchestrator.config.spec import ClusterSpec
from orchestrator.content.store import write_whole
from orchestrator.launcher.errors import UsageError
from orchestrator.model.machines import Machine
from orchestrator.model.text import digest, slug
from orchestrator.providers.registry import whereabouts

How = Literal["discovered", "used", "launched"]
_RANKS = {"discovered": 0, "used": 1, "launched": 2}


class Known(Frozen):
    format: Literal[1] = 1
    name: str
    provider: str
    place: str
    account: str = ""
    head: str = ""  # Its id.
    owner: str = ""
    archive: str | None = None
    how: How
    ended_at: float | None = None  # When it was first seen to be down.
    # The cluster file, which may be gone by now.
    content: str  # Its bytes, as Latin-1.
    file: str
    folder: str
    settings: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return _folder() / f"{slug(self.name)}-{digest(self.provider, self.place, self.account)[:8]}.json"

    @property
    def history(self) -> Path:
        """A copy, from its last teardown."""
        return self.path.with_suffix(".history")

    @property
    def given(self) -> Given:
        return Given(
            self.content.encode("latin-1"), self.file or self.name, self.settings, self.folder, self.name
        )

    @property
    def full_names(self) -> list[str]:
        """Each more exact than the one before it."""
        places = self.place, "/".join(filter(None, (self.provider, self.account, self.place)))
        return [self.name, *(f"{self.name}@{place}" for place in places)]

    def is_of(self, spec: ClusterSpec, account: str = "") -> bool:
        is_there = (self.name, self.provider, self.place) == (spec.name, *whereabouts(spec))
        return is_there and not (account and self.account and account != self.account)

    def save(self) -> None:
        with contextlib.suppress(OSError):  # With a home that cannot be written, only files name clusters.
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self.path, json.dumps(self.model_dump()).encode())  # A path may not be UTF-8.

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink(missing_ok=True)
            self.history.unlink(missing_ok=True)
            for folder in self.path.parents[:2]:  # Unless they hold more.
                folder.rmdir()


def all_known() -> list[Known]:
    found = []
    for path in _folder().glob("*.json"):
        with contextlib.suppress(OSError, ValueError):  # It comes back with the cluster's next use.
            found.append(Known.model_validate(json.loads(path.read_bytes())))
    return sorted(found, key=lambda each: each.full_names)


def known_as(name: str) -> Known | None:
    everything = all_known()
    found = [each for each in everything if each.name == name] or [
        e for e in everything if name in e.full_names
    ]
    if len(found) > 1:
        choices = "".join(f"\n  {shortest_name(each, everything)}" for each in found)
        raise UsageError(
            f"{len(found)} clusters are called {name}; give the cluster file, or one of:{choices}"
        )
    return next(iter(found), None)


def known_for(spec: ClusterSpec, account: str = "") -> Known | None:
    """None also where two accounts have had such a cluster."""
    found = [each for each in all_known() if each.is_of(spec, account)]
    return found[0] if len(found) == 1 else None


def shortest_name(known: Known, everything: list[Known]) -> str:
    taken = {name for each in everything if each.path != known.path for name in each.full_names}
    return next((name for name in known.full_names if name not in taken), known.full_names[-1])


def remember(spec: ClusterSpec, given: Given, how: How, head: Machine | None = None) -> Known:
    """A file that was only used does not take the place of one that was launched."""
    provider, place = whereabouts(spec)
    account, head_id = (head.account, head.id) if head else ("", "")
    # A GCP cluster is discovered in its head's zone, which need not be the file's first.
    same_head = (head_id, spec.name, provider) if head_id and spec.traits.bills else None
    earlier = [e for e in all_known() if e.is_of(spec, account) or (e.head, e.name, e.provider) == same_head]
    earlier = (
        earlier
        if account or len({each.account for each in earlier}) < 2
        else [e for e in earlier if not e.account]
    )
    best = max(earlier, key=lambda each: _RANKS[each.how], default=None)
    known = Known(
        name=spec.name,
        provider=provider,
        place=place,
        archive=spec.settings.archive or (best.archive if best and how != "launched" else None),
        how=how,
        content=given.content.decode("latin-1"),
        file=os.path.abspath(given.name)
        if os.path.isfile(given.name)
        else given.name * ("://" in given.name),
        folder=given.folder or _here(),
        settings=given.settings,
    )
    known = best if best and _RANKS[best.how] > _RANKS[how] else known
    facts = {"account": account, "head": head_id, "owner": spec.owner or (head.owner if head else "")}
    facts = {key: value or getattr(best, key, "") for key, value in facts.items()}
    is_running = how == "launched" or spec.traits.bills or best is None
    known = known.model_copy(update=facts | {"ended_at": None if is_running else best and best.ended_at})
    if [known] != earlier:
        for other in (each for each in earlier if each.path != known.path):
            with contextlib.suppress(OSError):
                other.history.replace(known.history)
            other.forget()
        known.save()
    return known


def note_end(known: Known, history: bytes = b"") -> None:
    known.model_copy(update={"ended_at": known.ended_at or time.time()}).save()
    with contextlib.suppress(OSError):
        if history:
            write_whole(known.history, history)


def _here() -> str:
    with contextlib.suppress(FileNotFoundError):  # It has been deleted.
        return os.getcwd()
    return ""


def _folder() -> Path:
    return Path.home() / ".rayfleet" / "known"

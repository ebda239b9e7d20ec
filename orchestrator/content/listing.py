"""The names and sizes in the head's snapshots, for a launcher that wants to say what it would change."""

import json
from typing import NamedTuple

from orchestrator.content.snapshot import Snapshot
from orchestrator.content.store import Store
from orchestrator.model.head_files import HeadFiles


class Listing(NamedTuple):
    source: str
    files: dict[str, tuple[int, str]]  # Each with its size, and what tells one version from another.

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Listing":
        found = ((name, entry) for name, entry in snapshot.walk() if entry.kind in ("f", "l"))
        files = {name: (entry.size, f"{entry.mode:o} {entry.id}") for name, entry in found}
        return cls(snapshot.origin.path if snapshot.origin else "", files)


def print_listings(files: HeadFiles, wanted: str) -> None:
    """`wanted` has the id of the launcher's top folder by ref. One that is the same here is not listed."""
    with Store.at(files.content) as store:
        for ref, top in json.loads(wanted).items():
            if root := store.ref(ref):
                snapshot = Snapshot.load(store, root)
                listing = None if snapshot.top.id == top else Listing.of(snapshot)
                print(f"\n@rf\tlisting\t{json.dumps([ref, listing])}")

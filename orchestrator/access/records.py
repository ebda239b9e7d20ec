"""What a cluster has on record: on its head while that runs, and afterwards wherever it was kept."""

import contextlib
import json
import re
import time
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from orchestrator.launcher.errors import LaunchError, NotRunning, UsageError
from orchestrator.launcher.head import Head, history_on_head, id_called
from orchestrator.launcher.loading import Cluster
from orchestrator.model.failures import HostError
from orchestrator.model.history import History, entries_in
from orchestrator.model.machines import ProviderError
from orchestrator.model.text import slug, stored_json
from orchestrator.model.work import RayJob
from orchestrator.providers.archives import LATEST, Archive

_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class Kept:
    """One run of a cluster, in its archive."""

    archive: Archive
    run: str

    @property
    def url(self) -> str:
        return f"{self.archive.url}/{self.run}"

    def get(self, name: str) -> bytes:
        if (content := self.archive.get(f"{self.run}/{name}")) is None:
            raise LaunchError(f"{self.url} has no {name}")
        return content

    def node_log(self, node: str) -> bytes:
        if node == "head":
            node = stored_json(self.get("cluster.json")).get("head", node)
        else:
            node = id_called(node, nodes_in(self.get("history.jsonl")))
        return self.get(f"logs/{slug(node)}.log")

    def jobs(self) -> list[RayJob]:
        listed = json.loads(self.archive.get(f"{self.run}/jobs.json") or "[]")
        return [RayJob(**{key: each[key] for key in each.keys() & RayJob.__annotations__}) for each in listed]


class Records:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.name = cluster, cluster.spec.name
        self._trouble: Exception | None = None
        self._idle_head: Head | None = None  # A private host, which is there though the cluster is not.

    @cached_property
    def head(self) -> Head | None:
        """None unless the cluster runs, and lets us in."""
        try:
            head = self._idle_head = self._cluster.running_head()
            if head.read(head.files.deployment) is None:  # A damaged one leaves the logs.
                head.deployed()
        except NotRunning as error:
            self._trouble = error
        except HostError as error:
            if self._cluster.spec.traits.bills:  # It runs, so the archive has only an earlier run.
                raise
            self._trouble, self._idle_head = error, None
        else:
            return head
        return None

    def require_ended(self) -> None:
        """For when there is no head. One that only cannot be reached may be in a later run."""
        if isinstance(self._trouble, HostError):
            raise self._trouble

    def note_on(self, source: str) -> str:
        """For when there is no head."""
        why = (
            f"cannot be reached ({self._trouble})"
            if isinstance(self._trouble, HostError)
            else "is not running"
        )
        return f"{self.name} {why}; this is from {source}"

    def close(self) -> None:
        if self._idle_head:
            self._idle_head.close()

    @cached_property
    def _kept(self) -> Kept | None:
        known = self._cluster.known
        if url := self._cluster.spec.settings.archive or (known and known.archive):
            archive = Archive(url, self._cluster.spec)
            if run := archive.get(LATEST):
                return Kept(archive, run.decode(errors="replace"))
        return None

    def kept(self) -> Kept:
        """For when there is no head."""
        if self._kept is None:
            raise self._trouble or NotRunning(f"{self.name} is not running")
        return self._kept

    def history(self, since: str | None = None) -> History:
        start = time_of(since) if since else 0.0
        if head := self.head:
            status = head.ask("status", names="jobs")  # It then writes down what jobs have just done.
            entries, source = entries_in(head.history()), "the head"
            end = status.time if status else time.time()
        else:
            copies = {source: entries_in(content) for source, content in self._copies().items()}
            source = max(filter(copies.get, copies), key=lambda each: copies[each][-1].at, default="")
            if not source:
                raise self._trouble or NotRunning(f"{self.name} is not running")
            entries, end = copies[source], copies[source][-1].at
        return History(
            self.name, entries, min(max(start, entries[0].at if entries else end), end + 0.001), end, source
        )

    def _copies(self) -> dict[str, bytes]:
        """Each teardown leaves one or two, and the latest counts."""
        copies = {"this machine's copy": self._cluster.copy_of_history()}
        if head := self._idle_head:
            copies["the head's copy"] = head.read(history_on_head(self.name)) or b""
        try:
            return ({self._kept.url: self._kept.get("history.jsonl")} if self._kept else {}) | copies
        except ProviderError:
            if not any(copies.values()):
                raise
        return copies


def nodes_in(history: bytes) -> list[str]:
    return list(dict.fromkeys(entry.node for entry in entries_in(history) if entry.node))


def time_of(since: str) -> float:
    if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|d|w)", since.strip()):
        return time.time() - float(found[1]) * _UNITS[found[2]]
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(since.strip().replace("Z", "+00:00")).timestamp()
    raise UsageError(
        f"--since takes a time such as 90m, 12h or 2d, or a date such as 2026-01-31T09:00, not {since!r}"
    )

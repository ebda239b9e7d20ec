"""What has happened to a cluster, for people: a JSON object a line."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

from pydantic import ValidationError, field_validator

from orchestrator.config.frozen import Frozen
from orchestrator.model.text import plain_text
from orchestrator.model.work import RayJob

Kind = Literal["up", "launch", "node", "loss", "failure", "demand", "wait", "job", "down"]
Stage = Literal["starting", "ready", "failed", "leaving", "gone"]
STARTED = "started the cluster"


class Entry(Frozen):
    at: float
    kind: Kind
    text: str
    who: str | None = None
    node: str | None = None
    node_type: str | None = None
    state: Stage | None = None
    job: str | None = None
    details: tuple[str, ...] = ()
    command: str | None = None
    exit_status: int | None = None
    output: str | None = None
    seconds: float | None = None  # That it took, up to `at`.
    count: int | None = None

    @field_validator("text", "who", "command", "output", "details", mode="before")
    @classmethod
    def _shown(cls, value: Any) -> Any:
        """No entry, wherever it comes from, holds a secret or anything but text."""
        if isinstance(value, list | tuple):
            return tuple(map(cls._shown, value))
        return plain_text(value) if isinstance(value, str) else value

    def line(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @property
    def lines(self) -> list[str]:
        """Those below its text."""
        command, output = (self.command or "").strip().splitlines(), (self.output or "").splitlines()
        return [*self.details, *(f"$ {line}" for line in command), *(f"| {line}" for line in output)]


def entries_in(content: bytes) -> list[Entry]:
    """A line that a full disk has cut, or of a kind that a later release has added, is passed over."""
    found = []
    for line in content.split(b"\n"):
        with contextlib.suppress(ValidationError):
            found.append(Entry.model_validate_json(line))
    return sorted(found, key=lambda entry: entry.at)


def jobs_in(entries: Sequence[Entry]) -> list[RayJob]:
    """Those of the last run, as far as the history tells of them."""
    jobs: dict[str, RayJob] = {}
    for each in entries:
        if each.kind == "up" and each.text.endswith(STARTED):
            jobs.clear()
        elif each.kind == "job" and each.job and each.command is not None:
            jobs[each.job] = RayJob(each.job, "RUNNING", each.command, each.at, who=each.who or "")
        elif each.kind == "job" and each.job in jobs and each.exit_status is not None:
            status = "FAILED" if each.exit_status else "SUCCEEDED"
            jobs[each.job] = replace(
                jobs[each.job], status=status, ended_at=each.at, exit_status=each.exit_status
            )
    return list(jobs.values())


@dataclass(frozen=True)
class Span:
    """A time that a node spent in one stage."""

    start: float
    end: float
    entry: Entry


@dataclass(frozen=True)
class History:
    cluster: str
    everything: Sequence[Entry]
    start: float
    end: float
    source: str  # The head, the archive or a copy.

    @property
    def entries(self) -> list[Entry]:
        return [each for each in self.everything if each.at >= self.start]

    def spans(self) -> Iterator[Span]:
        by_node: dict[str, list[Entry]] = {}
        for entry in (each for each in self.everything if each.kind == "node"):
            by_node.setdefault(entry.node or "", []).append(entry)
        for entries in by_node.values():
            yield from (span for span in self._spans(entries) if span.entry.state != "gone")

    def demand(self) -> Iterator[Span]:
        samples = [each for each in self.everything if each.kind == "demand"]
        return (span for span in self._spans(samples) if span.entry.count)

    def _spans(self, entries: list[Entry]) -> Iterator[Span]:
        for entry, following in pairwise([*entries, None]):
            end = following.at if following else self.end
            if entry and end > self.start:
                yield Span(max(entry.at, self.start), max(end, entry.at), entry)

    def totals(self) -> dict[str, float]:
        entries = self.entries
        return {
            "ups": sum(each.kind == "up" for each in entries),
            "launched": sum(each.count or 0 for each in entries if each.kind == "launch"),
            "lost": sum(each.kind == "loss" for each in entries),
            "failures": sum(each.kind == "failure" for each in entries),
            "node_hours": round(sum(span.end - span.start for span in self.spans()) / 3600, 4),
            "waited_seconds": round(sum(span.end - span.start for span in self.demand()), 1),
        }

    def as_json(self) -> dict[str, object]:
        about = {"cluster": self.cluster, "start": self.start, "end": self.end, "source": self.source}
        return about | {"totals": self.totals(), "events": [e.model_dump(mode="json") for e in self.entries]}

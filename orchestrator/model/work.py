"""The users' work in Ray, under the names that they know it by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.model.text import duration, one_line, plain_text, shown_command

# In a submitted job's metadata.
WHO, COMMAND, STOPS = "rayfleet_user", "rayfleet_command", "rayfleet_stop"


@dataclass(frozen=True)
class RayJob:
    id: str  # That of its submission, or else its driver's.
    status: str  # Ray's: PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED.
    command: str
    started_at: float
    ended_at: float | None = None
    exit_status: int | None = None
    who: str = ""
    message: str = ""
    is_submitted: bool = True  # Otherwise it is a driver that somebody ran.
    stops_cluster: bool = False

    @classmethod
    def of(cls, job_id: str, fields: Mapping[str, Any]) -> "RayJob":
        """From what the Jobs API gives, which is also what it keeps in the GCS."""
        metadata, status = fields.get("metadata") or {}, str(fields["status"])
        code, has_ended = fields.get("driver_exit_code"), status not in ("PENDING", "RUNNING")
        code = 0 if status == "SUCCEEDED" else 128 - code if code and code < 0 else code or 1
        return cls(
            job_id,
            status,
            shown_command(metadata.get(COMMAND) or fields.get("entrypoint") or ""),
            (fields.get("start_time") or 0) / 1000,
            fields["end_time"] / 1000 if has_ended and fields.get("end_time") else None,
            code if has_ended else None,
            metadata.get(WHO, ""),
            plain_text(fields.get("message") or "").strip() if status != "SUCCEEDED" else "",
            bool(fields.get("submission_id", True)),
            STOPS in metadata,
        )

    @property
    def has_ended(self) -> bool:
        return self.exit_status is not None

    @property
    def has_run(self) -> bool:
        """Otherwise its log is empty, and only the message says why it failed."""
        return "entrypoint command failed" in self.message

    @property
    def outcome(self) -> str:
        code = f" with exit status {self.exit_status}" * (self.status == "FAILED")
        return f"job {self.id} {'was stopped' if self.status == 'STOPPED' else self.status.lower()}{code}"

    def words(self, now: float) -> str:
        facts = filter(None, (one_line(self.command, 50), self.who, duration(now - self.started_at)))
        return f"job {self.id} ({', '.join(facts)})"


@dataclass(frozen=True)
class Holding:
    """An actor or a placement group, which may outlive the job that made it."""

    kind: Literal["actor", "placement group"]
    title: str  # An actor's class, or a group's id.
    name: str
    namespace: str
    job: str
    since: float
    is_detached: bool

    def words(self, now: float) -> str:
        title = "" if self.name and self.kind != "actor" else self.title
        who = " ".join(
            filter(None, ("detached" * self.is_detached, self.kind, title, self.name and repr(self.name)))
        )
        return f"{who} of job {self.job}{f', {duration(now - self.since)} old' * bool(self.since)}"

    @property
    def remedy(self) -> str:
        """In Python. What is not detached ends with its job."""
        if not self.is_detached:
            return ""
        if not self.name:
            return f"`ray list {self.kind.replace(' ', '-')}s` shows it; it has no name to be removed by"
        start = f"ray.init(namespace={self.namespace!r})"
        if self.kind == "actor":
            return f"{start}; ray.kill(ray.get_actor({self.name!r}))"
        return f"{start}; ray.util.remove_placement_group(ray.util.get_placement_group({self.name!r}))"


@dataclass(frozen=True)
class Submitted:
    """All jobs that went through the Jobs API since Ray started."""

    jobs: Mapping[str, RayJob]


@dataclass(frozen=True)
class Named:
    """What runs now. It is costly to ask for, so that is done only when a person wants to know."""

    jobs: tuple[RayJob, ...] = ()
    holdings: Mapping[str, Sequence[Holding]] = field(default_factory=dict)  # By raylet.
    supervisors: Mapping[str, Sequence[str]] = field(
        default_factory=dict
    )  # The jobs whose commands run there.
    actors: Mapping[str, Sequence[str]] = field(default_factory=dict)  # With Ray's own.
    dashboard: str = ""

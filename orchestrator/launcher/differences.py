"""What differs between the deployment that runs and a new one, as a person would put it."""

import contextlib
import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.content.deployed import WORKDIR, mount_ref
from orchestrator.content.listing import Listing
from orchestrator.content.snapshot import Snapshot, shown
from orchestrator.jobs.mounts import Snapshots
from orchestrator.launcher.head import Head
from orchestrator.model.deployment import WORKDIR_PATH, Deployment
from orchestrator.model.masking import masked
from orchestrator.model.text import amount, counted, names, one_line
from orchestrator.remote.calls import CallFailed

_MOST_FILES = 8
_OWN_TO_EACH_MACHINE = ("workdir", "aws_credentials", "gcp_credentials")


@dataclass(frozen=True)
class Difference:
    what: str
    summary: str = ""
    lines: tuple[str, ...] = ()  # Each begins with +, - or ~.
    files: int | None = None  # That are new, changed or gone,
    bytes: int | None = None  # and the size of the first two.

    def words(self) -> list[str]:
        return [
            f"{self.what}:{f' {self.summary}' * bool(self.summary)}",
            *(f"  {line}" for line in self.lines),
        ]


def in_file(earlier: ClusterSpec, new: ClusterSpec, changed_secrets: Sequence[str] = ()) -> list[Difference]:
    before, after, found = _values(earlier), _values(new), []
    for what in (key for key in after | before if before.get(key) != after.get(key)):
        old, now = before.get(what), after.get(what)
        if isinstance(old, tuple) or isinstance(now, tuple):
            if lines := tuple(_changed_items(old or (), now or ())):
                found.append(Difference(what, lines=lines))
        else:
            found.append(Difference(what, f"{_shown(old)} -> {_shown(now)}"))
    return _folded(found) + [Difference(f"secret {name}", "a new value") for name in changed_secrets]


def _values(spec: ClusterSpec) -> dict[str, Any]:
    """By their names in the file, as far as merging has left those."""
    values: dict[str, Any] = {"head_node_type": spec.head_node_type, "auth_mode": spec.auth_mode}
    values |= {"max_workers": spec.max_workers, "upscaling_speed": spec.upscaling_speed}
    values |= {"worker_ips": tuple(host.id for host in spec.worker_hosts)}
    values |= {"cluster_synced_files": spec.cluster_synced_files}
    roles = {"the head": spec.head_commands} | {
        n: t.commands for n, t in spec.node_types.items() if t.max_workers
    }
    for who, commands in roles.items():
        for kind in ("initialization", "setup", "start"):
            values[f"{kind} commands of {who}"] = getattr(commands, kind)
        container = commands.container.model_dump() if commands.container else {}
        values |= {f"docker {key} of {who}": value for key, value in container.items()}
    for name, each in spec.node_types.items():
        written = each.model_dump(mode="json", exclude={"name", "commands", "detected", "layout"})
        values |= _flat(f"{name}.", written)
    values |= _flat(
        "provider.", spec.provider.model_dump(mode="json", exclude={"worker_ips", *_OWN_TO_EACH_MACHINE})
    )
    settings = spec.settings.model_dump(exclude=set(_OWN_TO_EACH_MACHINE))
    return values | _flat("rayfleet.", settings)


def _flat(prefix: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {prefix.removesuffix("."): value}
    return {
        name: leaf for key, item in value.items() for name, leaf in _flat(f"{prefix}{key}.", item).items()
    }


def _shown(value: object) -> str:
    return (
        "unset"
        if value is None
        else one_line(value if isinstance(value, str) and value else json.dumps(value))
    )


def _changed_items(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Of a command with many lines, only those that differ."""
    before, after = ([line for item in each for line in masked(item).splitlines()] for each in (old, new))
    matcher = difflib.SequenceMatcher(None, before, after)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            yield from (f"- {line}" for line in before[start:end])
            yield from (f"+ {line}" for line in after[new_start:new_end])
    if before == after:
        yield "~ a secret in it, or where one item ends"


def _folded(found: list[Difference]) -> list[Difference]:
    """An edit to `setup_commands` is said once, and not for each node type."""
    alike: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for each in found:
        what, _, who = each.what.partition(" of ")
        alike.setdefault((what, each.summary, each.lines), []).extend(filter(None, [who]))
    return [Difference(what + f" of {names(who)}" * bool(who), *rest) for (what, *rest), who in alike.items()]  # type: ignore[arg-type]


def in_files(head: Head, earlier: Deployment, new: Deployment, snapshots: Snapshots) -> list[Difference]:
    """The head is asked what it has, since another machine may have sent that."""
    had, found = {mount.destination: mount for mount in earlier.mounts}, []
    compared: dict[str, tuple[str, Snapshot]] = {}  # By the head's ref.
    for mount in new.mounts:
        place, snapshot = mount.destination, snapshots.mounts[mount.destination]
        if place not in had:
            found.append(new_files(place, snapshot))
        elif had[place].digest != mount.digest:
            compared[mount_ref(place, had[place].digest)] = place, snapshot
    if snapshots.workdir and earlier.spec.settings.workdir:
        compared[WORKDIR] = WORKDIR_PATH, snapshots.workdir
    elif snapshots.workdir:
        found.append(new_files(WORKDIR_PATH, snapshots.workdir))
    listings = _listings(head, {ref: snapshot.top.id for ref, (_, snapshot) in compared.items()})
    for ref, (place, snapshot) in compared.items():
        if ref not in listings:
            found += [new_files(place, snapshot, "its content differs")] * (ref != WORKDIR)
        elif (listing := listings[ref]) and (difference := _compared(place, listing, Listing.of(snapshot))):
            found.append(difference)
        elif ref != WORKDIR:
            found.append(new_files(place, snapshot, "only folders differ"))
    return found + [Difference(place, "no longer mounted") for place in had if place not in snapshots.mounts]


def new_files(place: str, snapshot: Snapshot, what: str = "new") -> Difference:
    top, source = snapshot.top, f", from {snapshot.origin.path}" if snapshot.origin else ""
    return Difference(
        place, f"{what}: {counted(top.files, 'file')}, {amount(top.size)}{source}", (), top.files, top.size
    )


def _listings(head: Head, wanted: dict[str, str]) -> dict[str, Listing | None]:
    with contextlib.suppress(CallFailed):  # An earlier release cannot tell.
        words = str(head.files.program), "internal", "listing", str(head.files.root), json.dumps(wanted)
        replies = (json.loads(text) for _, text in (head.session.call(*words) if wanted else ()))
        return {ref: listing and Listing(*listing) for ref, listing in replies}
    return {}


def _compared(place: str, old: Listing, new: Listing) -> Difference | None:
    changes = [
        ("~" if name in old.files else "+", name, size)
        for name, (size, version) in new.files.items()
        if name not in old.files or old.files[name][1] != version
    ]
    changes += [("-", name, size) for name, (size, _) in old.files.items() if name not in new.files]
    if not changes:
        return None
    signs, size = [sign for sign, _, _ in changes], sum(size for sign, _, size in changes if sign != "-")
    kinds = {"~": "changed", "+": "new", "-": "gone"}
    counts = ", ".join(f"{signs.count(sign)} {word}" for sign, word in kinds.items() if sign in signs)
    source = f", from {new.source}" * bool(new.source) + f" (was {old.source})" * (
        old.source not in ("", new.source)
    )
    changes.sort(key=lambda each: ("/.git/" in each[1], -each[2]))
    lines = [f"{sign} {shown(name)} ({amount(size)})" for sign, name, size in changes[:_MOST_FILES]]
    lines += [f"~ and {len(changes) - _MOST_FILES} more"] * (len(changes) > _MOST_FILES)
    summary = f"{counted(len(changes), 'file')} ({counts}), {amount(size)} to send{source}"
    return Difference(place, summary, tuple(lines), len(changes), size)

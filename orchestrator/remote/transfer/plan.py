"""What must be done in a folder for it to be as a snapshot."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.content.snapshot import ROOT, Changes, Entry, parent_of
from orchestrator.content.store import Unreadable
from orchestrator.remote.transfer.folder import Folder, Kept
from orchestrator.remote.transfer.looking import Found, contents, look, look_below


class Rule(enum.Enum):
    """What becomes of entries that differ on the node."""

    COPY = "they are replaced"
    MIRROR = "they are replaced, and what we brought and the snapshot lacks is deleted"
    CHECK = "they are replaced, but for what setup has changed"
    ADOPT = "what has changed there since we brought it counts as changed by setup"


@dataclass
class Plan:
    changes: Changes
    found: dict[str, Found] = field(default_factory=dict)  # What lies under each name that was in question.
    ids: dict[str, str] = field(default_factory=dict)  # And its content, where that is known.
    looked: list[Found] = field(default_factory=list)
    write: dict[str, Entry] = field(default_factory=dict)  # Parents come first.
    adjust: dict[str, Entry] = field(default_factory=dict)  # Only the mode or the time differs.
    right: list[Found] = field(default_factory=list)
    delete: list[Found] = field(default_factory=list)
    displace: list[Found] = field(default_factory=list)  # In the way of an entry of another kind.
    kept: Kept = field(default_factory=dict)
    blocked: list[str] = field(default_factory=list)  # Directories in the way, with files that are not ours.
    lingering: list[str] = field(default_factory=list)
    vanished: list[str] = field(default_factory=list)  # We brought them, and they are gone or no longer ours.
    restored: list[str] = field(default_factory=list)
    disowned: list[str] = field(default_factory=list)  # We brought them, but another has written them since.
    shadowed: set[str] = field(default_factory=set)
    unlinked: list[str] = field(default_factory=list)  # Somebody's links, where the snapshot has directories.
    lost_setup: bool = False  # Something that setup had changed is gone.


def plan_for(folder: Folder, rule: Rule, is_shadowed: Callable[[str], bool]) -> Plan:
    """A name that `is_shadowed` belongs to another destination, which lies in this one."""
    folder.survey()
    try:
        changes = folder.snapshot.changes_since(folder.known)
    except Unreadable:
        if folder.known is None:
            raise
        folder.known = None
        return plan_for(folder, rule, is_shadowed)
    return _Planning(folder, rule, Plan(changes)).run(is_shadowed)


class _Planning:
    def __init__(self, folder: Folder, rule: Rule, plan: Plan) -> None:
        self._folder, self._rule, self._plan = folder, rule, plan
        self._suspects = {each.name for each in folder.changed}
        self._kept = folder.kept if rule in (Rule.CHECK, Rule.ADOPT) else {}
        self._settled: set[str] = set()  # Names with all below them decided.

    def run(self, is_shadowed: Callable[[str], bool]) -> Plan:
        folder, plan = self._folder, self._plan
        names = _with_parents({*plan.changes, *self._suspects, *folder.others, *folder.kept} - {""})
        seen = {ROOT: folder.root} if folder.was_missing else look(folder.exchange, names)
        plan.looked = list(seen.values())
        for name in names:  # What is reached through a link is not in the folder.
            parent = plan.found.get(parent_of(name))
            if name in seen and (name == ROOT or (parent and parent.kind == "d")):
                plan.found[name] = seen[name]
        wanted = {
            name: plan.changes[name][1] if name in plan.changes else folder.snapshot.at(name)
            for name in names
        }
        plan.shadowed = set(filter(is_shadowed, plan.found))
        self._learn_ids(wanted)
        for name, entry in wanted.items():
            if entry and parent_of(name) in self._settled:
                self._settled.add(name)
            elif name in plan.shadowed:
                self._settled |= set() if plan.found[name].kind == "d" else {name}
            elif entry:
                self._decide(name, entry, plan.found.get(name))
        self._decide_on_rest([name for name, entry in wanted.items() if entry is None])
        self._note_additions()
        return plan

    def _note_additions(self) -> None:
        """What setup has added to a folder is lost when all that we brought is."""
        folder, plan = self._folder, self._plan
        tops = [f"./{name}" for name in folder.snapshot.children(folder.snapshot.top)]
        if folder.was_missing or (
            tops and all(name in plan.write and name not in plan.found for name in tops)
        ):
            plan.lost_setup |= bool(self._kept)
            return
        is_roots_time_ours = folder.snapshot.top.kind and not folder.is_home
        folders = (
            each
            for each in plan.found.values()
            if each.kind == "d" and (each.name != ROOT or is_roots_time_ours)
        )
        if "" in self._kept or (self._rule is Rule.ADOPT and not all(each.is_untouched for each in folders)):
            plan.kept[""] = "", True

    def _learn_ids(self, wanted: dict[str, Entry | None]) -> None:
        plan, unknown = self._plan, []
        for name, found in plan.found.items():
            entry = wanted[name]
            before = plan.changes[name][0] if name in plan.changes else entry
            if before and before.kind == found.kind and name not in self._suspects:
                plan.ids[name] = before.id
            elif (
                entry and entry.kind == found.kind != "d" and (entry.kind == "l" or entry.size == found.size)
            ):
                unknown += [found] * (not self._is_setups(name, entry))
        plan.ids |= contents(self._folder.exchange, unknown)

    def _is_setups(self, name: str, entry: Entry) -> bool:
        """Only until the user changes it too."""
        return name in self._kept and self._kept[name][0] == _version(entry)

    def _decide(self, name: str, entry: Entry, found: Found | None) -> None:
        plan = self._plan
        if name == ROOT and (not entry.kind or self._folder.is_home):  # sshd minds the mode of a home.
            plan.right.append(plan.found[ROOT])
            return
        has_content = bool(
            found and found.kind == entry.kind and (entry.kind == "d" or plan.ids.get(name) == entry.id)
        )
        has_mode = bool(found and (entry.kind == "l" or found.mode == entry.mode))
        if not (has_content and has_mode) and self._keeps(name, entry, found):
            plan.kept[name] = _version(entry), found is not None
            self._settled |= set() if has_content else {name}
        elif found and has_content and self._can_stay(name, entry, found, has_mode):
            pass
        elif found and found.kind == "d" and not self._holds_only_ours(name):
            plan.blocked.append(name)
        else:
            self._write(name, entry, found)

    def _can_stay(self, name: str, entry: Entry, found: Found, has_mode: bool) -> bool:
        plan, is_ours = self._plan, self._folder.owner in (0, found.owner)
        has_time = found.modified == entry.modified or (entry.kind == "d" and name not in plan.changes)
        if (has_mode and has_time) or (not is_ours and (has_mode or entry.kind == "d")):
            plan.right.append(found)
        elif is_ours:
            plan.adjust[name] = entry
        return is_ours or has_mode or entry.kind == "d"

    def _keeps(self, name: str, entry: Entry, found: Found | None) -> bool:
        folder = self._folder
        if folder.was_missing:
            return False
        if self._rule is Rule.ADOPT and folder.known and name not in self._plan.changes:
            return True
        if self._is_setups(name, entry):
            is_lost = found is None and self._kept[name][1]
            self._plan.lost_setup |= is_lost
            return not is_lost
        if self._rule is not Rule.ADOPT or found is None:
            return False
        if folder.known:
            before = self._plan.changes[name][0]
            return before is not None and _version(before) == _version(entry)
        is_link_to_folder = (found.kind, entry.kind) == (
            "l",
            "d",
        )  # The first release wrote through such a link.
        return is_link_to_folder or float(found.changed) >= folder.delivered_at

    def _write(self, name: str, entry: Entry, found: Found | None) -> None:
        plan = self._plan
        plan.displace += [found] if found and "d" in (found.kind, entry.kind) else []
        plan.unlinked += [name] * bool(
            found and (found.kind, entry.kind) == ("l", "d") and not found.is_untouched
        )
        plan.write.update(self._folder.snapshot.walk(name) if entry.kind == "d" else [(name, entry)])
        before = plan.changes[name][0] if name in plan.changes else entry
        if self._folder.last_id == self._folder.snapshot.id or (
            before and _version(before) == _version(entry)
        ):
            plan.restored.append(name)
        self._settled.add(name)

    def _holds_only_ours(self, name: str) -> bool:
        inside = look_below(self._folder.exchange, name)
        inside.pop(name, None)
        return all(map(_is_as_brought, inside.values())) and inside.keys() <= self._folder.brought_among(
            inside
        )

    def _decide_on_rest(self, names: list[str]) -> None:
        plan = self._plan
        displaced = {each.name for each in plan.displace}
        ours = self._folder.brought_among(names)
        for name in names:
            displaced |= {name} if parent_of(name) in displaced else set()
        for name in (each for each in names if each in ours):
            found = plan.found.get(name)
            if found is None or name in displaced or name in plan.shadowed:
                plan.vanished.append(name)
            elif self._rule is not Rule.MIRROR:
                plan.lingering += [name] * (found.kind != "d")
            elif _is_as_brought(found):
                plan.delete.append(found)
            else:
                plan.disowned.append(name)


def _is_as_brought(found: Found) -> bool:
    return found.kind == "d" or found.is_untouched


def _version(entry: Entry) -> str:
    return f"{entry.kind} {entry.mode} {entry.id if entry.kind != 'd' else ''}"


def _with_parents(names: set[str]) -> list[str]:
    """Sorted, so that parents come first."""
    for name in list(names):
        while (name := parent_of(name)) and name not in names:
            names.add(name)
    return sorted(names | {ROOT})

"""Makes a folder on a node be as a snapshot. Nothing gets its real name until it is whole and checked."""

import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from shlex import quote

from orchestrator.content.meter import Meter
from orchestrator.content.snapshot import ROOT, Entry, Snapshot, parent_of, shown
from orchestrator.model.text import names
from orchestrator.remote.calls import Caller, CallFailed
from orchestrator.remote.session import Session
from orchestrator.remote.transfer.exchange import Exchange, in_lines
from orchestrator.remote.transfer.folder import Folder, Target
from orchestrator.remote.transfer.looking import Found, look
from orchestrator.remote.transfer.new_folder import NewFolder
from orchestrator.remote.transfer.plan import Plan, Rule, plan_for
from orchestrator.remote.transfer.staging import Stage
from orchestrator.remote.transfer.tars import staged_mode

# It may fill part of the stage from elsewhere. The rest is sent and put in place while it is entered.
Supplier = Callable[[Folder, Stage], AbstractContextManager[object]]


@dataclass(frozen=True)
class Delivered:
    copied: int = 0  # Entries that were written, or got another mode.
    deleted: int = 0
    restored: tuple[str, ...] = ()  # Those that were missing or changed on the node alone.
    lingering: tuple[str, ...] = ()
    disowned: tuple[str, ...] = ()
    unlinked: tuple[str, ...] = ()
    lost_setup: bool = False
    is_new: bool = False  # The folder, or the file that is written in place, had to be made.
    is_the_source: bool = False


def no_supplier(_folder: Folder, _stage: Stage) -> AbstractContextManager[object]:
    return contextlib.nullcontext()


@dataclass(frozen=True)
class Delivery:
    snapshot: Snapshot
    target: Target
    rule: Rule = Rule.COPY
    meter: Meter | None = None
    supplier: Supplier = no_supplier
    only_if_behind: bool = False  # A node that has had this snapshot since its boot is left as it is.
    others: tuple[tuple[str, Snapshot], ...] = ()  # Destinations that may lie in this one, and win there.
    is_vacant: bool = False  # The node has just said that nothing is there.
    on_sending: Callable[[], object] = lambda: None

    def to(self, session: Session) -> Delivered:
        is_excluded = self.snapshot.only and not self.snapshot.children(self.snapshot.top)
        if is_excluded:
            return Delivered()
        if self.is_vacant and (new := NewFolder.of(self.snapshot, self.target)):
            self.on_sending()
            if new.send(session):
                return Delivered(len(new.names), is_new=bool(new.root) or self.target.in_place)
        return session.retrying(self._try)

    def _try(self, caller: Caller) -> Delivered:
        meter = self.meter or Meter()
        with Exchange.on(caller, meter=meter) as exchange:
            folder = Folder(exchange, self.target, self.snapshot)
            if self._is_the_source(folder):
                return Delivered(is_the_source=True)
            if self.only_if_behind and folder.known is folder.snapshot:
                return Delivered()
            plan = plan_for(folder, self.rule, self._shadow_in(folder))
            placing = _Placing(folder, plan)
            with contextlib.ExitStack() as stack:
                if plan.write:
                    stage = Stage(folder, plan, meter)
                    place = placing.stage_parent
                    list(exchange.run([*placing.opening([place]), folder.open_stage(place)], "open_stage"))
                    self.on_sending()
                    stack.enter_context(self.supplier(folder, stage))
                    stage.fill()
                placing.run(claims_all=self.rule is not Rule.MIRROR)
                if not plan.blocked:
                    folder.seal(self.snapshot.id)
                exchange.ask("true")
        if plan.blocked:
            cause = "a directory there holds other files, so it cannot become a file or a link"
            raise CallFailed(f"{names([shown(name) for name in plan.blocked])}: {cause}; remove or rename it")
        remoded = [
            name for name, e in plan.adjust.items() if e.kind != "l" and e.mode != plan.found[name].mode
        ]
        return Delivered(
            len(plan.write) + len(set(remoded) - {ROOT}),
            len(plan.delete),
            tuple(map(shown, plan.restored)),
            tuple(map(shown, plan.lingering)),
            tuple(map(shown, plan.disowned)),
            tuple(map(shown, plan.unlinked)),
            plan.lost_setup,
            folder.was_missing or (self.target.in_place and not plan.write.keys() <= plan.found.keys()),
        )

    def _shadow_in(self, folder: Folder) -> Callable[[str], bool]:
        inside = [
            (f".{path[len(root) :]}", snapshot)
            for path, snapshot in self.others
            for root in (self.target.path, folder.path)
            if path.startswith(f"{root}/")
        ]
        return lambda name: any(
            f"{name}/".startswith(f"{top}/") and (snapshot.only or snapshot.at(f".{name[len(top) :]}"))
            for top, snapshot in inside
        )

    def _is_the_source(self, folder: Folder) -> bool:
        way, only = folder.way_to_source(), folder.snapshot.only
        if way is None or way == (f"./{only}" if only else ROOT):
            return way is not None
        if self.rule is Rule.MIRROR or folder.snapshot.at(way):
            raise CallFailed(f"{shown(way)} in it is where these files come from, and could be overwritten")
        return False


class _Placing:
    def __init__(self, folder: Folder, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self._tops = [name for name in plan.write if parent_of(name) not in plan.write]
        parents = {parent_of(name) for name in (*self._tops, *(each.name for each in plan.delete))}
        self.stage_parent = (
            self._near_to(sorted({parent_of(name) for name in self._tops})) if plan.write else ""
        )
        self._entered = (parents | {self.stage_parent}) - {""}
        self._rewritten = {
            name
            for name in self._tops
            if folder.target.in_place and name in plan.found and plan.found[name].kind == "f"
        }

    def _near_to(self, parents: list[str]) -> str:
        """Which is on their file system, where the root may not be, and may be written."""
        common = f"./{posixpath.commonpath(parents)}".removesuffix("/")
        return common if self._folder.owner in (0, self._plan.found[common].owner) else parents[0]

    def opening(self, names: Iterable[str]) -> Iterator[str]:
        """A read-only directory is writable for as long as it takes."""
        closed = (name for name in names if self._is_closed(self._plan.found[name]))
        return in_lines("chmod u+rwx", map(quote, closed))

    def run(self, claims_all: bool) -> None:
        folder, plan = self._folder, self._plan
        claimed = [name for name in plan.write if not (folder.has_brought_all and _was_there(plan, name))]
        if claims_all and folder.known is None:  # They may have come before there was a list.
            claimed += [each.name for each in plan.right if each.name != ROOT]
        folder.note_brought((), claimed)
        finishing = self._to_finish()
        if plan.write or plan.delete or finishing:
            list(
                folder.exchange.run(
                    [*self._moves(), *self._attributes(finishing)], "remove_all rewrite close_stage"
                )
            )
        after = look(folder.exchange, {*plan.write, *finishing, *(each.name for each in plan.delete)})
        folder.note_brought(
            [*plan.vanished, *plan.disowned, *(each.name for each in plan.delete if each.name not in after)],
            (),
        )
        folder.note_kept(plan.kept)
        self._note_index(plan.write | finishing, after)

    def _is_closed(self, found: Found) -> bool:
        return found.owner == self._folder.owner and found.mode & 0o700 != 0o700

    def _moves(self) -> Iterator[str]:
        plan, stage = self._plan, self._folder.stage
        yield from self.opening(sorted(self._entered))
        gone = [each for each in (*plan.delete, *plan.displace) if each.kind != "d"]
        yield from in_lines("rm -f", (quote(each.name) for each in gone))
        yield from (f"remove_all {quote(each.name)}" for each in plan.displace if each.kind == "d")
        emptied = (quote(each.name) for each in reversed(plan.delete) if each.kind == "d")
        yield from in_lines("rmdir --ignore-fail-on-non-empty", emptied)
        links = (quote(name) for name in self._tops if name in plan.found and plan.found[name].kind == "l")
        yield from (f"[[ -e {link} ]] || rm -f {link}" for link in links)  # BusyBox's mv fails on a loop.
        by_parent = defaultdict(list)
        for name in (each for each in self._tops if each not in self._rewritten):
            by_parent[parent_of(name)].append(quote(stage + name[1:]))
        for parent, staged in by_parent.items():
            yield from in_lines(f"mv -f -t {quote(parent)}", staged)
        yield from (f"rewrite {quote(name)}" for name in self._rewritten)
        yield "close_stage"

    def _to_finish(self) -> dict[str, Entry]:
        """The entries that need their mode and time once all is in place."""
        folder, plan = self._folder, self._plan
        finishing = {name: e for name, e in plan.write.items() if e.kind != "l" and staged_mode(e) != e.mode}
        finishing |= {name: plan.write[name] for name in self._rewritten}
        if not folder.has_gnu_tar:  # BusyBox's makes links last, gives them no time, and loses set-id bits.
            finishing |= {name: e for name, e in plan.write.items() if e.kind != "f" or e.mode > 0o777}
        for name in self._entered:
            found, entry = plan.found[name], folder.snapshot.at(name)
            is_left = (
                entry is None or entry.kind != "d" or name in plan.kept or (name == ROOT and folder.is_home)
            )
            is_left |= name in plan.shadowed
            if entry and not is_left and folder.owner in (0, found.owner):
                finishing[name] = entry
            elif self._is_closed(found):
                finishing[name] = Entry("?", found.mode, found.modified, 0, "")
        return finishing | plan.adjust

    def _attributes(self, finishing: dict[str, Entry]) -> Iterator[str]:
        commands = defaultdict(list)
        for name, entry in finishing.items():
            if entry.kind == "?":  # It may have been deleted since.
                yield f"[[ ! -d {quote(name)} || -L {quote(name)} ]] || chmod {entry.mode:05o} {quote(name)}"
                continue
            commands[f"touch -h -d @{entry.modified}"].append(quote(name))
            commands[f"chmod {entry.mode:05o}"] += [quote(name)] * (entry.kind != "l")
        for command, quoted in commands.items():
            yield from in_lines(command, quoted)

    def _note_index(self, touched: dict[str, Entry], after: dict[str, Found]) -> None:
        folder, plan = self._folder, self._plan
        trusted = {each.name: each.record for each in plan.right if each.name not in touched}
        trusted |= {
            name: after[name].record
            for name, e in touched.items()
            if name in after and _is_as(after[name], e)
        }
        trusted.pop(ROOT, None)  # It is looked at each time anyway.
        in_question = {
            *plan.changes,
            *touched,
            *plan.kept,
            *plan.found,
            *(each.name for each in folder.changed),
        }
        # One that is not known to be right gets a record that never holds, and so is looked at each time.
        unsure = (
            f"0 0 0 0 0 0 {name}"
            for name in in_question - trusted.keys() - {ROOT, ""}
            if folder.snapshot.at(name)
        )
        gone = [name for name, (_, entry) in plan.changes.items() if entry is None]
        new = [name for name, (before, _) in plan.changes.items() if before is None and name != ROOT]
        old_records = {
            each.record for each in (*folder.changed, *plan.looked) if folder.known and each.name != ROOT
        }
        folder.note_index((gone, new), (old_records, {*trusted.values(), *unsure}))


def _was_there(plan: Plan, name: str) -> bool:
    return name not in plan.changes or plan.changes[name][0] is not None


def _is_as(found: Found, entry: Entry) -> bool:
    """Or else something wrote to it in the moment after it was put there."""
    if found.kind != entry.kind or entry.kind != "f":
        return found.kind == entry.kind and (entry.kind == "l" or found.mode == entry.mode)
    return (found.mode, found.size, found.modified) == (entry.mode, entry.size, entry.modified)

"""The launcher's link to the head: its files, and the coordinator that runs there."""

import contextlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.cost_words import last_end
from orchestrator.launcher.errors import LaunchError, NotRunning, UsageError
from orchestrator.launcher.held_calls import HeldCalls
from orchestrator.launcher.trust import Trust
from orchestrator.model.audience import Audience
from orchestrator.model.control import Ask, NodeRow, Request, Status, Verb
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import HostError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Host, Machine, oldest_head
from orchestrator.model.masking import hide_secrets_of
from orchestrator.model.text import names, plain_text, slug, stored_json
from orchestrator.providers.registry import plugin_of
from orchestrator.remote.calls import (
    SILENCE_SECONDS,
    Caller,
    Conversation,
    NoContainer,
    Reply,
    decode,
    lacking,
)
from orchestrator.remote.host_facts import examine
from orchestrator.remote.local import COORDINATOR_MARKER
from orchestrator.remote.session import Line, Session
from orchestrator.remote.shell import ConnectionLost, Shell, Silent
from procs.worker import JobContext

_START_SUPERVISOR = f"""
rm -f "$1/stopped"; cd "$1" || return; note_machine; set -m
{COORDINATOR_MARKER}=$1 setsid "$1/bin/rayfleet" internal supervise "$1" </dev/null >>coordinator.log 2>&1 &
"""
_STAND_BY = f"""
rm -f "$1/stopped"; cd "$1" || return; : >"$2"; set -m
waiting='while rm "$2" 2>/dev/null; do sleep "$3"; done; exec "$1/bin/rayfleet" internal supervise "$1"'
{COORDINATOR_MARKER}=$1 setsid bash -c "$waiting" rayfleet-stand-by "$@" </dev/null >>coordinator.log 2>&1 &
"""
_AWAIT_SOCKET = "for ((n = $2 * 20; n; n--)); do [[ -S $1 ]] && break; sleep 0.05; done; return 0"
_SOCKET_SECONDS = 3
_SHORTEST_ID = 4
_STARTING_SECONDS = 10.0
_DEPLOYMENT_HERE = '! is_heads_machine || get "$cluster_dir/head/deployment.json"'
_STOP_SUPERVISOR = f"""
[[ ! -d $1 ]] || : >"$1/stopped"
stop_marked "{COORDINATOR_MARKER}=$1"
"""
_RUN_BY_RAY = """
[[ $(ray_of unmarked) ]] || return 0
reply ray "$([[ ! $(ray_autoscalers) && ! -e $cluster_dir/head/taken-over ]] || echo autoscaler)"
"""


class Refused(LaunchError):
    """The coordinator has answered, but not done it."""


def node_called(name: str, status: Status) -> NodeRow:
    """By its id or the start of that, one of its addresses or the word "head"."""
    for node in status.nodes:
        if name in (node.id, node.ip, node.machine and node.machine.public_ip, node.head and "head"):
            return node
    by_id = {node.id: node for node in status.nodes}
    return by_id[id_called(name, list(by_id))]


def id_called(name: str, ids: Sequence[str]) -> str:
    """An address is never cut short: 10.0.0.1 is not the start of 10.0.0.12."""
    may_be_cut = len(name) >= _SHORTEST_ID and not re.fullmatch(r"[\d.:]+|.*-\d{1,3}|.*\d\.\d+", name)
    found = [each for each in ids if each == name] or [
        each for each in ids if may_be_cut and each.startswith(name)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise UsageError(f"{name!r} is the start of several nodes: {names(found)}")
    raise UsageError(f"there is no node {name!r}; the nodes are {names(ids)}")


def history_on_head(name: str) -> str:
    """Where a private host keeps it, once the cluster has taken itself down."""
    return f"~/.rayfleet/ended/{slug(name)}.jsonl"


def deployments_in_sight() -> list[Path]:
    """This user's. On a shared disk they may be another machine's, and only Linux can be a head."""
    if sys.platform != "linux":
        return []
    bases = Path.home() / ".rayfleet", Path(f"/var/tmp/rayfleet-{os.getuid()}")
    paths = (path for base in bases for path in sorted(base.glob("clusters/*/head/deployment.json")))
    return [path for path in paths if path.stat().st_uid == os.getuid()]


def open_session(
    spec: ClusterSpec, host: Host, patience: float, files: HeadFiles | None = None, via: Shell | None = None
) -> Session:
    line = Line(lambda keys: plugin_of(spec).shell(spec, host, keys, files, via))
    return Session(spec, host, line, Trust(spec).keys_of(host), patience=patience)


class Head:
    def __init__(self, session: Session, is_here: bool = False) -> None:
        self.session, self.spec, self.machine = session, session.spec, session.host.machine
        self._calls = HeldCalls(session)
        self.write, self.run, self.in_one_call = self._calls.write, self._calls.run, self._calls.together
        self.flush, self.is_here = self._calls.flush, is_here
        self._conversation: Conversation | None = None
        self._use: Conversation | None = None
        self.on_login: Callable[[], object] = lambda: None

    @classmethod
    def here(cls, spec: ClusterSpec, machine: Machine) -> "Head":
        return cls(Session.here(spec, machine.host), True)

    @classmethod
    def if_here(cls, spec: ClusterSpec, machine: Machine) -> "Head | None":
        """If this machine is that head."""
        if not deployments_in_sight():
            return None
        probe = replace(Session.here(spec, machine.host), is_read_only=True)
        stored = probe.script(_DEPLOYMENT_HERE)
        deployment = Deployment.parse(decode(stored[0][1])) if stored else None
        return cls.here(spec, machine) if deployment and machine.id in ("head", deployment.head.id) else None

    @classmethod
    def find(cls, spec: ClusterSpec) -> "Head | None":
        """This machine, if it holds the cluster's coordinator. Otherwise wherever the provider says."""
        bill = Bill.of(spec)
        if machine := oldest_head(bill.machines()):
            return cls.at(bill.client.for_head(machine), machine)
        return cls.if_here(spec, Machine("head", spec.head_node_type, "", is_head=True))

    @classmethod
    def at(cls, spec: ClusterSpec, machine: Machine, patience: float = 0) -> "Head":
        return cls.if_here(spec, machine) or cls(open_session(spec, machine.host, patience))

    def script(self, text: str, *arguments: object, silence: float = SILENCE_SECONDS) -> list[Reply]:
        self._calls.flush()
        return self.session.script(text, *arguments, silence=silence)

    def read(self, path: object, last_lines: int | None = None) -> bytes | None:
        self._calls.flush()
        return self.session.get(path, last_lines)

    def read_all(self, *paths: object) -> list[bytes | None]:
        found: list[bytes | None] = []
        for kind, *fields in self.script('for each; do reply next; get "$each" || return; done', *paths):
            if kind == "next":
                found.append(None)
            else:
                found[-1] = decode(fields[0])
        return found

    def require_usable(self, audience: Audience) -> None:
        """Before anything is put there, since a cluster stays in the folder where it began."""
        facts = examine(self.session)
        if facts.missing:
            raise LaunchError(lacking("the head", facts.missing))
        if not facts.can_run:
            first = "run `rayfleet down`, and " if facts.is_in_use else ""
            raise LaunchError(
                f"the head cannot run programs from {facts.folder}, as that disk is mounted `noexec`; "
                f"{first}set `rayfleet.state_dir` to a folder on a local disk that can"
            )
        if facts.is_elsewhere:
            audience.warn(f"the head's files stay in {facts.folder}; `state_dir` applies after `down`")
        elif self.spec.settings.state_dir and facts.is_shared:
            audience.warn(f"{facts.folder} may be on a network disk, where locks and the journal can fail")

    @cached_property
    def files(self) -> HeadFiles:
        ((_, cluster_directory, _),) = self.session.call("where")
        Trust(self.spec).pin(self.machine.host, self.session.shell().host_key)
        self.on_login()
        return HeadFiles(Path(cluster_directory) / "head")

    def reach(self, host: Host, patience: float = 0, pinned: str | None = None) -> Session:
        """Through the head, since it may be the only machine that can reach the worker nodes."""
        if host.is_head:
            return self.session
        files = self.files if self.is_here else None
        session = open_session(self.spec, host, patience, files, self.session.shell())
        return replace(session, host_keys=session.host_keys or ((pinned,) if pinned else ()))

    def reach_node(self, node: NodeRow) -> Session:
        if node.machine is None:
            raise LaunchError(f"{node.id} has no machine yet")
        return self.reach(Host(node.machine, node.host_number), pinned=node.host_key)

    def deployment(self) -> Deployment | None:
        """None if there is none, or it is damaged."""
        content = self.read(self.files.deployment)
        return Deployment.parse(content) if content else None

    def deployed(self) -> Deployment:
        if deployment := self.deployment():
            return deployment
        raise self._not_running()

    def is_run_by_ray(self) -> bool:
        """Whether `up` would take over a cluster that `ray up` made."""
        with contextlib.suppress(NoContainer):
            found = [] if self.spec.traits.shares_our_machine else self.session.inside.script(_RUN_BY_RAY)
            return any(autoscaler or self.machine.is_vouched for _, autoscaler in found)
        return False

    def _not_running(self) -> NotRunning:
        name = self.spec.name
        if self.is_run_by_ray():
            return NotRunning(
                f"{name} was made by `ray up`; `rayfleet up` takes it over, and nothing restarts"
            )
        note = last_end(self.read(history_on_head(name), 50) or b"") if self.spec.traits.fixed_hosts else ""
        return NotRunning(f"{name} is not running{f': {note}' * bool(note)}; `rayfleet up` starts it")

    def hide_secrets(self) -> dict[str, str]:
        """Before this machine shows or stores what the head has not masked. Gives the present ones."""
        deployment, by_epoch = self.deployment(), stored_json(self.read(self.files.secrets))
        hide_secrets_of(deployment.spec if deployment else self.spec, by_epoch)
        return dict(by_epoch.get(deployment.secrets_epoch, {})) if deployment else {}

    def token(self) -> str | None:
        return (self.read(self.files.token) or b"").decode(errors="replace").strip() or None

    def history(self) -> bytes:
        return b"".join(self.read(path) or b"" for path in self.files.history_files)

    def start_coordinator(self) -> None:
        """Harmless while one runs: the second supervisor finds the lock taken."""
        self.run(_START_SUPERVISOR, self.files.root)

    def await_socket(self) -> None:
        """For a few seconds. Each relay that comes too soon costs a session, and a start of Python."""
        self.run(_AWAIT_SOCKET, self.files.socket, _SOCKET_SECONDS)

    def start_coordinator_after_archive(self, seconds: int = 60) -> None:
        """Once nothing has been archiving for that long, unless `stop_coordinator` comes first."""
        self.script(_STAND_BY, self.files.root, self.files.archiving, str(seconds))

    def stop_coordinator(self) -> None:
        self._hang_up()
        self.run(_STOP_SUPERVISOR, self.files.root)

    def ask(
        self,
        op: Verb,
        after: int | None = None,
        patience: float = 0,
        silence: float = SILENCE_SECONDS,
        **more: Any,
    ) -> Status | None:
        reply = self.request(Ask(op=op, after=after, **more), patience, silence)
        return Status.model_validate(reply) if reply else None

    def request(
        self, request: Request, patience: float = 0, silence: float = SILENCE_SECONDS
    ) -> dict[str, Any] | None:
        """None if no coordinator answers within `patience` seconds."""
        deadline, grace = time.monotonic() + patience, time.monotonic() + 3
        text = json.dumps(request.model_dump(mode="json", exclude_unset=True))
        while (line := self.session.retrying(partial(self._exchange, text, silence))) is None:
            if time.monotonic() >= deadline or (time.monotonic() > grace and not self._is_supervised()):
                return None
            time.sleep(0.1)
        reply: dict[str, Any] = json.loads(line)
        if not reply.pop("ok"):
            raise Refused(f"the coordinator refused the request: {reply['error']}")
        return reply

    def status(self, op: Verb = "status", **more: Any) -> Status:
        """Waits out a restart of the coordinator, but not one that is stopped or was never there."""
        status = self.ask(op, **more)
        if status is None and self._is_supervised():
            status = self.ask(op, patience=15, **more)
        if status is None:
            raise self.silence()
        return status

    def costs(self) -> Status:
        """A status with the history of its cost."""
        if self.status().cost.since is None:
            raise LaunchError(
                "its coordinator is of a release that knows no prices; `rayfleet up` replaces it"
            )
        return self.status("cost")

    def has_coordinator(self) -> bool:
        """For a command that is ending, so it waits for no head. One that is starting is waited for."""
        if "files" not in vars(self):  # It has never been reached.
            return False
        with contextlib.suppress(HostError), contextlib.closing(Head(self._brief_session())) as head:
            head.files = self.files
            return head._is_supervised() and bool(
                head.ask("status", None, _STARTING_SECONDS, _STARTING_SECONDS)
            )
        return False

    def _brief_session(self) -> Session:
        return replace(self.session, line=Line(self.session.line.connect), patience=0, context=JobContext())

    def _is_supervised(self) -> bool:
        marker = f"{COORDINATOR_MARKER}={self.files.root}"
        return bool(self.script('[[ ! $(with_variable "$1") ]] || reply runs', marker))

    def silence(self) -> LaunchError:
        """The error for a coordinator that does not answer, with the end of its log."""
        if self.read(self.files.deployment) is None:
            return self._not_running()
        log = plain_text((self.read(self.files.coordinator_log, 15) or b"").decode(errors="replace"))
        tail = "".join(f"\n  | {line}" for line in log.splitlines())
        return LaunchError(f"no coordinator answers on {self.machine.id}; `rayfleet up` starts it{tail}")

    def use(self, command: str) -> None:
        """Keeps autostop off until this link is closed. Commands that only look do not call it."""
        if self._use is None:
            self._use = self.session.retrying(lambda caller: caller.hold("stay_in_use", command))

    def close(self) -> None:
        self._hang_up()
        if self._use:
            self._use.close()
        self.session.line.hang_up()

    def _exchange(self, request: str, silence: float, caller: Caller) -> str | None:
        if self._conversation is None:
            files = self.files
            self._conversation = caller.converse(
                "env", "RAYFLEET_RELAYED=1", str(files.program), "internal", "relay", str(files.root)
            )
        try:
            line = self._conversation.ask(request, silence)
        except Silent:  # The coordinator is frozen. Were it the line, the next call would find that out.
            line = None
        except ConnectionLost:
            self._hang_up()
            raise
        if line is None:
            self._hang_up()
        return line

    def _hang_up(self) -> None:
        conversation, self._conversation = self._conversation, None
        if conversation:
            conversation.close()

"""`cluster-dump`: logs and process lists of every node in one archive, without the cluster's secrets."""

import contextlib
import os
import shlex
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.spec import ClusterSpec, Container
from orchestrator.content.selection import Selection
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, node_called, open_session
from orchestrator.launcher.loading import find_head, heads_here, locate, read
from orchestrator.model.machines import Machine
from orchestrator.model.masking import MaskedStream, hide, masked, without_assignments
from orchestrator.model.text import shown_command, slug
from orchestrator.providers.registry import connect, plugin_of
from orchestrator.remote.calls import decode
from orchestrator.remote.jobs_api import ray_logs
from orchestrator.remote.session import Session, on_each
from orchestrator.remote.transfer.download import Download, find

_SHORTEST_SECRET = 8
_VARIABLES = """
for file in {"$HOME/.rayfleet","/var/tmp/rayfleet-$UID"}/clusters/*/nodes/*/variables; do get "$file"; done
"""


@dataclass(frozen=True)
class Wanted:
    """The command's options: from which machines to collect, and what."""

    file: str | None
    cluster_name: str | None
    hosts: list[str]
    ssh_user: str | None
    ssh_key: str | None
    docker: str | None  # The container's name.
    local: bool
    logs: bool
    debug_state: bool
    pip: bool
    processes: bool
    processes_verbose: bool  # Otherwise only Ray's.


def dump(wanted: Wanted, output: Path | None, scratch: str | None, warn: Callable[[str], None]) -> Path:
    """Gives the archive. Temporary files are kept beside `scratch`."""
    head, sessions = _sources(wanted)
    title = slug(head.spec.name) if head else "collected_logs"
    output = output or Path(f"{title}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.tar.gz")
    target = output.expanduser()
    parent = scratch and str(Path(scratch).expanduser().absolute().parent)
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        secrets = set[bytes]()
        if head:
            head.hide_secrets()  # First, as a line that is cut short would keep half of one.

        def collect(session: Session) -> None:
            (place := folder / slug(session.host.id)).mkdir()
            if head is None:
                _hide_variables_of(session.inside)
            secrets.add((session.inside.get("~/.ray/auth_token") or b"").strip())
            _collect(session.inside, place, wanted)

        for session, error in on_each(sessions, lambda each: each, collect):
            warn(f"{session.host.id} is missing from the dump: {error}")
            (folder / slug(session.host.id) / "error.txt").write_text(str(error))
        if head:
            secrets |= _collect_ours(head, folder / "rayfleet")
        hide(os.fsdecode(secret) for secret in secrets if len(secret) >= _SHORTEST_SECRET)
        _blank_out(folder)
        with (
            open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file,
            tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive,
        ):
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)
    return output


def _sources(wanted: Wanted) -> tuple[Head | None, list[Session]]:
    hosts = [] if wanted.file else wanted.hosts
    listed = {"type": "local", "head_ip": "this-machine.invalid", "worker_ips": hosts}
    bare = _overridden(read({"cluster_name": "dump", "provider": listed}).spec, wanted)
    here = Session.here(bare, Machine("local", bare.head_node_type, "").host)
    if head := _head(wanted):
        return head, _nodes(head, wanted.hosts) + [here] * (wanted.local and not head.is_here)
    sessions = [open_session(bare, machine.host, 0) for machine in _machines(bare) if not machine.is_head]
    return None, sessions + [here] * (wanted.local or not sessions)


def _head(wanted: Wanted) -> Head | None:
    if wanted.file is None:
        return find_head(None, wanted.cluster_name) if not wanted.hosts and heads_here() else None
    cluster = locate(wanted.file, wanted.cluster_name)
    spec = _overridden(cluster.spec, wanted)
    if head := cluster.own_head or Head.find(spec):
        return head
    raise LaunchError(f"{spec.name} is not running")


def _nodes(head: Head, hosts: list[str]) -> list[Session]:
    """A dump is most wanted when the coordinator does not answer."""
    if status := head.ask("status"):
        nodes = [node_called(name, status) for name in hosts] or status.nodes
        return [head.reach_node(node) for node in nodes if node.machine]
    chosen = [m for m in _machines(head.spec) if not hosts or {m.id, m.ip, m.public_ip} & set(hosts)]
    return [head.reach(host) for machine in chosen if machine.phase == "up" for host in machine.hosts]


def _overridden(spec: ClusterSpec, wanted: Wanted) -> ClusterSpec:
    given = {"ssh_user": wanted.ssh_user, "ssh_private_key": wanted.ssh_key}
    auth = spec.auth.model_copy(update={key: value for key, value in given.items() if value})
    commands = spec.head_commands
    if wanted.docker:
        engine = commands.container.engine if commands.container else "docker"
        commands = commands.model_copy(update={"container": Container(name=wanted.docker, engine=engine)})
    return spec.model_copy(update={"auth": auth, "head_commands": commands})


def _machines(spec: ClusterSpec) -> list[Machine]:
    client = connect(spec)
    listed = client.resolve().worker_hosts if spec.traits.fixed_hosts else ()
    return client.machines() + list(map(Machine.listed, listed))


def _collect(session: Session, place: Path, wanted: Wanted) -> None:
    logs = ray_logs(session.spec)
    if (wanted.logs or wanted.debug_state) and find(session, logs)[0].kind == "directory":
        rules = ["+ debug_state*" if wanted.debug_state else "- debug_state*"]
        Download(Selection(rules if wanted.logs else [*rules, "*"])).run(session, logs, f"{place}/logs/")
    if wanted.pip:
        packages = session.login_output("python -m pip freeze 2>&1").decode(errors="replace").splitlines()
        (place / "pip_packages.txt").write_text("".join(f"{shown_command(line)}\n" for line in packages))
    if wanted.processes:
        replies = session.script("list_commands /proc/[0-9]*; list_ray")
        ray = {reply[1] for reply in replies if reply[0] == "ray"}
        shown = [r for r in replies if r[0] == "command" and (wanted.processes_verbose or r[1] in ray)]
        shown.sort(key=lambda r: int(r[1]))
        (place / "processes.txt").write_text("".join(f"{r[1]} {shown_command(r[2])}\n" for r in shown))


def _hide_variables_of(session: Session) -> None:
    """With no head to say which are secrets, all of them."""
    for _, content, _ in session.script(_VARIABLES):
        with contextlib.suppress(ValueError):
            values = (word.partition("=")[2] for word in shlex.split(os.fsdecode(decode(content))))
            hide(value for value in values if len(value) >= _SHORTEST_SECRET)


def _collect_ours(head: Head, place: Path) -> set[bytes]:
    """Gives the secrets that the head holds."""
    if head.deployment() is None:
        return set()
    only_logs = Selection(
        ["+ /logs/***", "+ /coordinator.log*", "+ /events.jsonl*", "+ /history.jsonl*", "*"]
    )
    Download(only_logs).run(head.session, f"{head.files.root}/", f"{place}/")
    status = head.ask("status")
    (place / "status.json").write_text(status.model_dump_json(indent=2) if status else "null")
    texts = [text for spec in (head.spec, head.deployed().spec) for text in plugin_of(spec).secrets(spec)]
    return {
        *(head.read(path) or b"" for path in (head.files.token, head.files.ssh_key)),
        *map(os.fsencode, texts),
    }


def _blank_out(folder: Path) -> None:
    """The user's own commands may have printed them."""
    for path in [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]:
        with path.open("rb") as original, tempfile.NamedTemporaryFile(dir=folder, delete=False) as clean:
            stream = MaskedStream()
            while lines := original.readlines(2**20):
                clean.write(
                    stream.feed(os.fsencode(without_assignments(masked(os.fsdecode(b"".join(lines))))))
                )
            clean.write(stream.flush())
        shutil.copystat(path, clean.name)
        os.replace(clean.name, path)

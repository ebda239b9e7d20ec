"""`cluster-dump`: logs and process lists of every node in one archive, without the cluster's secrets."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.ray_start import only_ray_start
from orchestrator.jobs.inspect import shown_command
from orchestrator.launcher.head import Head
from orchestrator.model.failures import NodeError
from orchestrator.model.text import slug
from orchestrator.providers.registry import plugin_of
from orchestrator.remote.calls import CallFailed, decode
from orchestrator.remote.session import Session, problem_text
from orchestrator.remote.transfer import download, listing
from orchestrator.remote.trees import Selection

_AT_ONCE = 8
_SHORTEST_SECRET = 8
_PIP = r"""printf '\n@rf\tpip\t%s\n' "$(python -m pip freeze 2>&1 | base64 | tr -d '\n')" """
_PROCESSES = "list_commands /proc/[0-9]*; list_ray"


@dataclass(frozen=True)
class Contents:
    logs: bool = True
    debug_state: bool = True
    pip: bool = True
    processes: bool = True
    all_processes: bool = True  # Otherwise only Ray's.


def dump(
    sessions: list[Session],
    head: Head | None,
    contents: Contents,
    output: Path,
    scratch: str | None,
    warn: Callable[[str], None],
) -> None:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        secrets = set()

        def collect(session: Session) -> None:
            place = folder / slug(session.host.id)
            place.mkdir()
            try:
                secrets.add(
                    (session.inside.retrying(lambda caller: caller.get("~/.ray/auth_token")) or b"").strip()
                )
                _collect(session.inside, place, contents)
            except (NodeError, CallFailed) as error:
                warn(f"{session.host.id} is missing from the dump: {problem_text(error)}")
                (place / "error.txt").write_text(problem_text(error))

        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(collect, sessions))
        if head:
            secrets |= _collect_ours(head, folder / "rayfleet")
        _blank_out(folder, [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET])
        with (
            open(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file,
            tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive,
        ):
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)


def _collect(session: Session, place: Path, contents: Contents) -> None:
    logs = _ray_logs(session)
    if logs and (contents.logs or contents.debug_state):
        rules = [
            "+ debug_state*" if contents.debug_state else "- debug_state*",
            *([] if contents.logs else ["*"]),
        ]
        download(session, logs, f"{place}/logs/", Selection(rules))
    if contents.pip:
        frozen = b"".join(decode(reply[1]) for reply in session.call("in_login_shell", _PIP))
        (place / "pip_packages.txt").write_text(
            "".join(f"{shown_command(line)}\n" for line in frozen.decode(errors="replace").splitlines())
        )
    if contents.processes:
        replies = session.retrying(lambda caller: caller.script(_PROCESSES))
        ray = {reply[1] for reply in replies if reply[0] == "ray"}
        shown = (r for r in replies if r[0] == "command" and (contents.all_processes or r[1] in ray))
        (place / "processes.txt").write_text(
            "".join(f"{r[1]} {shown_command(r[2])}\n" for r in sorted(shown, key=lambda r: int(r[1])))
        )


def _ray_logs(session: Session) -> str | None:
    start = only_ray_start(session.spec.head_commands.start)
    chosen = "~" if session.spec.traits.shares_our_machine else start and start.literal("--temp-dir")
    path = f"{chosen or '/tmp/ray'}/session_latest/logs/"
    return path if listing(session, path) else None


def _collect_ours(head: Head, place: Path) -> set[bytes]:
    """Gives the secrets that the head holds."""
    if head.deployment() is None:
        return set()
    only_logs = Selection(["+ /logs/***", "+ /coordinator.log*", "+ /events.jsonl*", "*"])
    download(head.session, f"{head.files.root}/", f"{place}/", only_logs)
    status = head.ask("status")
    (place / "status.json").write_text(status.model_dump_json(indent=2) if status else "null")
    texts = plugin_of(head.spec).secrets(head.spec)
    key_lines = (line for line in (head.read(head.files.ssh_key) or b"").splitlines() if b"-----" not in line)
    return {(head.read(head.files.token) or b"").strip(), *key_lines, *(text.encode() for text in texts)}


def _blank_out(folder: Path, secrets: list[bytes]) -> None:
    """The user's own commands may have printed them."""
    for path in [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]:
        with path.open("rb") as original, tempfile.NamedTemporaryFile(dir=folder, delete=False) as clean:
            for line in original:
                for secret in secrets:
                    line = line.replace(secret, b"***")
                clean.write(line)
        shutil.copystat(path, clean.name)
        os.replace(clean.name, path)

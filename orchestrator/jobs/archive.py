"""`rayfleet internal archive`: on the head, copies what would be lost with the cluster to its bucket.

It is a process of its own, since it takes the cluster's variables, and they may hold other credentials.
"""

import contextlib
import json
import os
import posixpath
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.config.team_checks import output_name
from orchestrator.content.snapshot import shown
from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.gcs.endpoint import hints_for, locate
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import WORKDIR_PATH, Deployment
from orchestrator.model.failures import HostError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import ProviderError
from orchestrator.model.masking import hide_secrets_of, masked, masked_bytes
from orchestrator.model.text import amount, counted, one_line, slug
from orchestrator.providers.archives import LATEST, Archive
from orchestrator.providers.registry import take_login_settings
from orchestrator.remote.calls import NoContainer
from orchestrator.remote.jobs_api import JobsApi, dashboard_port
from orchestrator.remote.session import Session
from orchestrator.remote.transfer.download import Download, find

_AT_ONCE = 8
_BEAT_SECONDS = 5.0


def keep_results(session: Session, files: HeadFiles, audience: Audience, *flags: str) -> str:
    """Has the head do it, and gives what went wrong."""
    words = str(files.program), "internal", "archive", str(files.root), *flags
    tell = {"say": audience.say, "warn": audience.warn, "progress": audience.progress}
    try:
        session.retrying(lambda caller: [tell[kind](text) for kind, text in caller.follow(*words)])
    except HostError as error:
        return str(error)
    return ""


def main(files: HeadFiles, flags: list[str]) -> int:
    """With `probe` it only writes one small object."""
    deployment = Deployment.parse(files.deployment.read_bytes())
    if deployment is None or deployment.spec.settings.archive is None:
        return 0
    spec, secrets = deployment.spec, files.secrets_by_epoch()
    threading.Thread(target=_show_life, daemon=True).start()
    hide_secrets_of(spec, secrets)
    archive = Archive(deployment.spec.settings.archive, spec)
    take_login_settings(archive.plugin, spec, files, deployment.head)
    with contextlib.suppress(KeyError):
        given = deployment.variables_with(secrets).items()
        os.environ.update(
            (name, value) for name, value in given if name.startswith(archive.plugin.variable_prefixes)
        )
    try:
        if "probe" in flags:
            archive.put("probe", b"")
        else:
            _Keeping(deployment, files, archive, Session.here(spec, deployment.head.host)).run()
    except (ProviderError, HostError, OSError) as error:
        print(f"\n{archive.url} cannot be written: {masked(str(error))}", flush=True)
        return 1
    return 0


@dataclass
class _Keeping:
    deployment: Deployment
    files: HeadFiles
    archive: Archive
    session: Session
    count: int = 0
    size: int = 0

    def __post_init__(self) -> None:
        self._run = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self.deployment.began_at))

    def run(self) -> None:
        """What is small and tells why comes first, and can be read even if an output then fails."""
        files, spec = self.files, self.deployment.spec
        _reply("say", f"keeping the results in {self.archive.url}/{self._run}")
        self._keep_jobs(dashboard_port(spec, self._dashboard()))
        self._put("history.jsonl", masked_bytes(files.whole_history()))
        for path in (files.coordinator_log, files.event_log, *sorted(files.root.glob("logs/*.log"))):
            if path.exists():
                self._put(str(path.relative_to(files.root)), masked_bytes(path.read_bytes()))
        self._put(
            "cluster.json", json.dumps({"cluster": spec.name, "head": self.deployment.head.id}).encode()
        )
        self.archive.put(LATEST, self._run.encode())
        for output in spec.settings.outputs:
            self._keep_output(output)
        files.archived.write_text(self.deployment.id)

    def _put(self, name: str, content: bytes) -> None:
        self.archive.put(f"{self._run}/{name}", content)

    def _dashboard(self) -> str:
        """Its port may have been moved."""
        with contextlib.suppress(GcsError, OSError):
            if endpoint := locate(hints_for(self.deployment, self.files)):
                return GcsClient(endpoint).dashboard()
        return ""

    def _keep_jobs(self, port: int) -> None:
        """Ray's list goes with Ray, so a second try does not write over the first's."""
        api = JobsApi(self.session, port, self.files.auth_token())
        try:
            jobs = [job for job in api.jobs() if job.is_submitted]
        except HostError as error:
            if b'"kind":"job"' in self.files.whole_history():
                _reply("warn", f"the jobs' logs are not kept, as Ray does not give them: {error}")
            return
        for job in jobs:
            try:
                self._put(f"jobs/{slug(job.id)}.log", masked(api.log(job.id)).encode(errors="replace"))
            except HostError as error:  # It may have run on a worker node.
                _reply("warn", f"the log of job {job.id} is not kept: {error}")
        self._put("jobs.json", json.dumps(list(map(asdict, jobs)), indent=1).encode())

    def _keep_output(self, output: str) -> None:
        base = WORKDIR_PATH if self.deployment.spec.settings.workdir else "~"
        path = output if output.startswith(("/", "~/")) else posixpath.join(base, output)
        self.count = self.size = 0
        with self._readable(path) as here, ThreadPoolExecutor(_AT_ONCE) as threads:
            if here is None:
                _reply("warn", f"{path} is not on the head, so nothing of it is kept")
                return
            top = f"{self._run}/outputs/{output_name(output)}"
            try:
                for size in threads.map(lambda found: self._keep_file(top, *found), self._files_in(here)):
                    self.count, self.size = self.count + 1, self.size + size
                    if self.count % 100 == 0:
                        _reply("progress", f"{path}: {counted(self.count, 'file')}, {amount(self.size)}")
            finally:
                threads.shutdown(cancel_futures=True)
        _reply("say", f"kept {path}: {counted(self.count, 'file')}, {amount(self.size)}")

    def _keep_file(self, top: str, path: Path, name: str) -> int:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:  # A job may still be at work.
            size = os.fstat(file.fileno()).st_size
            self.archive.put(f"{top}/{shown(name)}".removesuffix("/."), file)
            return size
        return 0

    def _files_in(self, top: Path) -> Iterator[tuple[Path, str]]:
        """A link to a file counts as that file. Our own folder holds keys, and is left out."""

        def fail(error: OSError) -> None:
            raise error

        ours = self.files.root.resolve().parents[2]
        if top.is_file():
            yield top, "."
        for folder, folders, names in os.walk(top, onerror=fail) if top.is_dir() else ():
            for path in (Path(folder, name) for name in (*folders, *names)):
                if path.is_file() and not path.resolve().is_relative_to(ours):
                    yield path, str(path.relative_to(top))
                elif path.is_symlink():
                    _reply("warn", f"{path} is a link, and is not kept")

    @contextlib.contextmanager
    def _readable(self, path: str) -> Iterator[Path | None]:
        """What lies in the container is copied out first."""
        inside = self.session.inside
        try:
            ((kind, full_path),) = find(inside, path)
        except NoContainer:
            kind, full_path = "missing", ""
        if kind == "missing" or inside.container is None:
            yield None if kind == "missing" else Path(full_path)
            return
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            Download().run(inside, full_path + "/" * (kind == "directory"), f"{folder}/copy")
            yield Path(folder, "copy")


def _reply(kind: str, text: str) -> None:
    print(f"\n@rf\t{kind}\t{one_line(text, 1000)}\n", end="", flush=True)


def _show_life() -> None:
    """Every call to the bucket has a time limit of its own."""
    while True:
        time.sleep(_BEAT_SECONDS)
        print("\n@rf\talive\n", end="", flush=True)

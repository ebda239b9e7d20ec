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
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.config.spec import ClusterSpec
from orchestrator.config.team_checks import output_name
from orchestrator.content.snapshot import shown
from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.gcs.endpoint import hints_for, locate
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import WORKDIR_PATH, Deployment
from orchestrator.model.failures import HostError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.history import entries_in, jobs_in
from orchestrator.model.machines import ProviderError
from orchestrator.model.masking import hide_secrets_of, masked, masked_bytes
from orchestrator.model.text import amount, counted, one_line, slug
from orchestrator.providers.archives import LATEST, Archive
from orchestrator.providers.registry import take_login_settings
from orchestrator.remote.calls import NoContainer
from orchestrator.remote.jobs_api import JobsApi, dashboard_port, ray_logs
from orchestrator.remote.session import Session
from orchestrator.remote.transfer.download import Download, find

_AT_ONCE = 8
_BEAT_SECONDS = 5.0


@dataclass(frozen=True)
class Wanted:
    """By a cluster file, which may have changed since the last `up`."""

    archive: str | None = None
    outputs: Sequence[str] = ()
    is_probe: bool = False  # Then only one small object is written.

    @classmethod
    def by(cls, spec: ClusterSpec) -> "Wanted":
        base = WORKDIR_PATH if spec.settings.workdir else "~"
        paths = (
            each if each.startswith("~/") else posixpath.join(base, each) for each in spec.settings.outputs
        )
        return cls(spec.settings.archive, list(map(posixpath.normpath, paths)))


def keep_results(session: Session, files: HeadFiles, audience: Audience, also: Wanted) -> str:
    """Has the head do it, and gives what went wrong."""
    words = str(files.program), "internal", "archive", str(files.root), json.dumps(asdict(also))
    tell = {"say": audience.say, "warn": audience.warn, "progress": audience.progress}
    try:
        session.retrying(lambda caller: [tell[kind](text) for kind, text in caller.follow(*words)])
    except HostError as error:
        return str(error)
    return ""


def main(files: HeadFiles, request: str) -> int:
    """The deployment's archive comes first, and the outputs of both are kept."""
    if (deployment := Deployment.parse(files.deployment.read_bytes())) is None:
        return 0
    spec, secrets, problem = deployment.spec, files.secrets_by_epoch(), ""
    own, also = Wanted.by(spec), Wanted(**json.loads(request))
    threading.Thread(target=_show_life, args=(files,), daemon=True).start()
    hide_secrets_of(spec, secrets)
    for url in dict.fromkeys(filter(None, (own.archive, also.archive))):
        if problem:
            _reply("warn", problem)
        archive = _opened(url, deployment, files)
        try:
            if also.is_probe:
                archive.put("probe", b"")
            else:
                session = Session.here(spec, deployment.head.host)
                _Keeping(deployment, files, archive, session).run([*own.outputs, *also.outputs])
        except (ProviderError, HostError, OSError) as error:
            problem = f"{archive.url} cannot be written: {masked(str(error))}"
        else:
            return 0
    print(f"\n{problem}", flush=True)
    return int(bool(problem))


def _opened(url: str, deployment: Deployment, files: HeadFiles) -> Archive:
    plugin = (archive := Archive(url, deployment.spec)).plugin
    take_login_settings(plugin, deployment.spec, files, deployment.head)
    with contextlib.suppress(KeyError):
        given = deployment.variables_with(files.secrets_by_epoch()).items()
        os.environ.update((name, value) for name, value in given if name.startswith(plugin.variable_prefixes))
    return archive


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
        self._history, self._names = entries_in(self.files.whole_history()), set[str]()

    def run(self, outputs: Sequence[str]) -> None:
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
        for output in dict.fromkeys(outputs):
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
        """Where Ray has died, the history has the jobs, and its folder their logs."""
        api = JobsApi(self.session, port, self.files.auth_token())
        log_of: Callable[[str], str] = self._log_on_disk
        try:
            jobs, log_of = [job for job in api.jobs() if job.is_submitted], api.log
        except HostError:
            jobs = jobs_in(self._history)
        for job in jobs:
            try:
                self._put(f"jobs/{slug(job.id)}.log", masked(log_of(job.id)).encode(errors="replace"))
            except HostError as error:  # It may have run on a worker node.
                _reply("warn", f"the log of job {job.id} is not kept: {error}")
        self._put("jobs.json", json.dumps(list(map(asdict, jobs)), indent=1).encode())

    def _log_on_disk(self, job_id: str) -> str:
        inside = self.session.inside
        if (content := inside.get(f"{ray_logs(inside.spec)}job-driver-{job_id}.log")) is None:
            raise HostError("Ray does not answer, and has no file of it")
        return content.decode(errors="replace")

    def _keep_output(self, path: str) -> None:
        self.count = self.size = 0
        with self._readable(path) as here, ThreadPoolExecutor(_AT_ONCE) as threads:
            if here is None:
                _reply("warn", f"{path} is not on the head, so nothing of it is kept")
                return
            self._names.add(name := slug(path) if output_name(path) in self._names else output_name(path))
            top = f"{self._run}/outputs/{name}"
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
            if any(entry.state == "ready" for entry in self._history):  # It may lie in a volume.
                raise
            kind, full_path = "missing", ""
        if kind == "missing" or inside.container is None:
            yield None if kind == "missing" else Path(full_path)
            return
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            Download().run(inside, full_path + "/" * (kind == "directory"), f"{folder}/copy")
            yield Path(folder, "copy")


def _reply(kind: str, text: str) -> None:
    print(f"\n@rf\t{kind}\t{one_line(text, 1000)}\n", end="", flush=True)


def _show_life(files: HeadFiles) -> None:
    """Every call to the bucket has a time limit of its own."""
    while True:
        time.sleep(_BEAT_SECONDS)
        with contextlib.suppress(OSError):
            files.archiving.touch()
        print("\n@rf\talive\n", end="", flush=True)

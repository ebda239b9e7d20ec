"""The coordinator process: wires the engine to the pool, the GCS, the control socket and the clock."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from orchestrator import __version__
from orchestrator.coordinator import control
from orchestrator.coordinator.dispatch import Job
from orchestrator.coordinator.engine import Engine, Observation
from orchestrator.coordinator.event_log import EventLog
from orchestrator.coordinator.journal import Journal
from orchestrator.coordinator.pace import Pace
from orchestrator.coordinator.status import describe
from orchestrator.coordinator.usage import usage
from orchestrator.gcs.client import GcsError
from orchestrator.gcs.endpoint import Hints, join_address
from orchestrator.gcs.prober import Prober
from orchestrator.gcs.reporter import Reporter
from orchestrator.gcs.watcher import GcsWatcher
from orchestrator.model.deployment import Deployment
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import Drain, OnNode
from orchestrator.model.machines import node_marker
from orchestrator.model.nodes import State
from orchestrator.model.report import Notice
from orchestrator.policy.node.health import probe_targets
from orchestrator.policy.preview import preview
from orchestrator.policy.report import report
from procs.messages import Done, Failed, ProcessLost
from procs.pool import Pool

_REPORT_SECONDS = 0.25
_MOST_EVENTS = 2000


class Server:
    def __init__(self, files: HeadFiles) -> None:
        self._files = files
        self._inbox: queue.SimpleQueue[Observation | control.Request] = queue.SimpleQueue()
        self._pace = Pace(self._inbox)
        self._epoch = time.time() - time.monotonic()
        self._deployment = Deployment.parse(files.deployment.read_bytes())
        journal = Journal(files.journal)
        self._size = size = self._deployment.spec.settings.process_count
        self._pool = Pool(
            "orchestrator.jobs.handler:Handler", (str(files.root),), size=size, on_event=self._inbox.put
        )
        self._watcher = GcsWatcher(self._hints(), self.now)
        self._prober = Prober(lambda: self._watcher.client, self.now, self._inbox.put)
        self._reporter = Reporter(lambda: self._watcher.client)
        self._reported_at = 0.0
        self._wants_restart = False
        journal.listeners.append(EventLog(files.event_log))
        self._metrics = self._serve_metrics(journal)
        self._last_before_start = journal.last_event()
        journal.record(self.now(), f"coordinator {os.getpid()} started")
        self._engine = Engine(self._deployment, journal, self, self._watcher.look(), self.now())

    def now(self) -> float:
        """Reads like the wall clock, but never jumps."""
        return self._epoch + time.monotonic()

    def run(self, keep_going: Callable[[], bool]) -> None:
        stop = threading.Event()
        threads = [
            threading.Thread(target=self._watcher.run, args=(self._inbox.put, stop), daemon=True),
            threading.Thread(target=self._prober.run, args=(stop,), daemon=True),
            threading.Thread(target=self._reporter.run, args=(stop,), daemon=True),
        ]
        for thread in threads:
            thread.start()
        control.listen(self._files.socket, self._post_request)
        try:
            self._engine.decide(self.now())
            while keep_going() and not self._wants_restart:
                if not (self._pool.is_running() and all(thread.is_alive() for thread in threads)):
                    raise RuntimeError("one of the coordinator's threads died")
                self._turn()
        finally:
            stop.set()
            self._pool.close()

    def submit(self, job_id: str, job: Job, key: str | None, timeout: float | None) -> None:
        if isinstance(job, OnNode) and isinstance(job.job, Drain):
            threading.Thread(target=self._drain, args=(job_id, job.job), daemon=True).start()
        else:
            self._pool.submit(job_id, (self._deployment, job), key=key, timeout=timeout)

    def cancel(self, job_id: str) -> None:
        self._pool.cancel(job_id)

    def forget(self, key: str) -> None:
        self._pool.forget(key)

    def announce(self, notice: Notice) -> None:
        self._reporter.notices.put(notice)

    def _serve_metrics(self, journal: Journal) -> dict[str, str] | None:
        settings = self._deployment.spec.settings
        if settings.metrics_port is None:
            return None
        from orchestrator.coordinator.metrics import Metrics  # Most clusters never pay for the import.

        def status() -> dict[str, Any]:
            self._inbox.put(request := control.Request({"op": "status"}))
            return request.reply.result()

        metrics = Metrics(self._deployment.head.id, status)
        journal.listeners.append(metrics.count)
        address = join_address(settings.metrics_host, settings.metrics_port)
        try:
            metrics.serve(settings.metrics_host, settings.metrics_port)
        except OSError as error:
            return {"address": address, "error": f"metrics cannot be served at {address}: {error.strerror}"}
        return {"address": address, "error": ""}

    def _drain(self, job_id: str, job: Drain) -> None:
        client = self._watcher.client
        try:
            self._inbox.put(Done(job_id, client.drain(job) if client else None))
        except GcsError as error:
            self._inbox.put(Failed(job_id, "raised", f"the drain call failed: {error}"))

    def _post_request(self, request: control.Request) -> None:
        """On the control socket's thread, which may wait for the GCS where the loop may not."""
        client = self._watcher.client
        if request.fields.get("op") == "why" and client:
            with contextlib.suppress(GcsError):  # The names only add to the reasons.
                request.fields["actors"] = client.actors()
        self._inbox.put(request)

    def _turn(self) -> None:
        requests = []
        for item in self._pace.next_batch(is_at_rest=not self._watcher.is_awaited):
            if isinstance(item, control.Request):
                requests.append(item)
            elif not (isinstance(item, ProcessLost) and self._files.stopped.exists()):  # A stop ends all.
                self._engine.observe(item, self.now())
        self._engine.decide(self.now())
        for request in requests:
            try:
                request.reply.set_result(self._answer(request.fields))
            except (ValueError, TypeError, OSError) as error:
                request.reply.set_exception(error)
        view = self._engine.view
        self._prober.targets = probe_targets(view)
        self._watcher.is_awaited = bool(view.intents) or any(
            node.state is not State.READY or node.job for node in view.nodes.values()
        )
        if self.now() - self._reported_at >= _REPORT_SECONDS:
            self._reporter.report = report(view, self._engine.plan, self.now())
            self._reported_at = self.now()

    def _answer(self, fields: dict[str, Any]) -> dict[str, Any]:
        after = None if fields.get("after") is None else int(fields["after"])
        if fields.get("op") == "apply":
            after = self._last_before_start if after is None else after
            self._wants_restart = not self._engine.journal.is_on_disk  # The disk has just taken a deployment.
            self._deployment = Deployment.parse(self._files.deployment.read_bytes())
            self._watcher.hints = self._hints()
            self._engine.apply(self._deployment, self.now())
            self._engine.decide(self.now())
        elif fields.get("op") == "shed":
            self._deployment = Deployment.parse(self._files.deployment.read_bytes())
            self._engine.shed(self._deployment, self.now())
        elif fields.get("op") == "plan":
            changes = preview(self._engine.view, Deployment.model_validate(fields["deployment"]))
            return {"changes": list(map(asdict, changes))}
        elif fields.get("op") not in ("status", "why"):
            raise ValueError(f"unknown request {fields.get('op')!r}")
        events = self._engine.journal.events(after, 20 if after is None else _MOST_EVENTS)
        status = describe(self._engine.view, self._engine.plan, self.now())
        for node in status["nodes"] if "actors" in fields else ():
            node["actors"] = fields["actors"].get(node["ray_node_id"], [])
        return status | {
            "coordinator": {
                "pid": os.getpid(),
                "version": __version__,
                "processes": [asdict(each) | usage(each.pid) for each in self._pool.processes()],
                "process_limit": self._size,
                "metrics": self._metrics,
                **usage(os.getpid()),
            },
            "events": list(map(asdict, events)),
            "last_event": events[-1].seq if events else self._engine.journal.last_event(),
        }

    def _hints(self) -> Hints:
        deployment = self._deployment
        marker = node_marker(deployment.spec.name, deployment.head)
        host, files = deployment.gcs_host or deployment.head.ip, self._files
        return Hints(host, deployment.gcs_port, marker, files.auth_token(), files.borrowed_environment)

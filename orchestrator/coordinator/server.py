"""The coordinator process: wires the engine to the pool, the GCS, the control socket and the clock."""

import os
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import cast

from orchestrator import __version__
from orchestrator.coordinator import control
from orchestrator.coordinator.engine import Engine, Observation
from orchestrator.coordinator.journal import Journal, Unwritable, event_log, history_log
from orchestrator.coordinator.outlook import Outlook
from orchestrator.coordinator.pace import Pace
from orchestrator.coordinator.records import Records
from orchestrator.coordinator.status import Rows, describe, usage
from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.gcs.endpoint import hints_for, join_address, listener_address
from orchestrator.gcs.prober import Prober
from orchestrator.gcs.reporter import Reporter
from orchestrator.gcs.watcher import GcsWatcher
from orchestrator.gcs.work import JobWatcher
from orchestrator.model.control import (
    Ask,
    AskPlan,
    AskStop,
    AskStopAfterJob,
    AskSync,
    AskTrials,
    Changes,
    CoordinatorRow,
    GivePrices,
    Request,
    Status,
)
from orchestrator.model.deployment import Deployment
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import Drain, Job, ListRayWork, OnNode
from orchestrator.model.masking import hide_secrets_of
from orchestrator.policy.preview import preview
from procs.memory import AfterWork
from procs.messages import Done, Failed, ProcessLost, Shared
from procs.pool import Pool

_DEPLOYMENT = Shared("deployment")
_SYNC_REPLY_SECONDS = 0.5
_MOST_EVENTS = 2000


class Server:
    def __init__(
        self, files: HeadFiles, pool: Pool, inbox: "queue.SimpleQueue[Observation | control.Call]"
    ) -> None:
        """The pool posts to the inbox."""
        self._files, self._pool, self._inbox = files, pool, inbox
        self._pace, self._memory = Pace(self._inbox), AfterWork()
        self._epoch = time.time() - time.monotonic()
        self._load_deployment()
        journal = Journal(files.journal)
        self._size = self._deployment.spec.settings.process_count
        pool.grow(self._size)
        self._watcher = GcsWatcher(hints_for(self._deployment, self._files), self.now)
        self._prober = Prober(lambda: self._watcher.client, self.now, self._inbox.put)
        self._jobs = JobWatcher(lambda: self._watcher.client, self._inbox.put)
        self._metrics = self._serve_metrics(journal)
        self._reporter = Reporter(lambda: self._watcher.client, self._metrics_target())
        self.cancel, self.forget = self._pool.cancel, self._pool.forget
        self.announce = self._reporter.notices.put
        self._rows: Rows = {}
        self._plans: list[tuple[control.Call, Deployment, Records]] = []
        self._syncs: list[tuple[control.Call, float]] = []
        journal.listeners.append(event_log(files.event_log))
        journal.history_listeners.append(history_log(files.history))
        self._last_before_start = journal.last_event()
        journal.record(self.now(), f"coordinator {os.getpid()} started")
        self._engine = Engine(self._deployment, journal, self, self._watcher.look(), self.now())
        self._outlook = Outlook(self._engine)

    def now(self) -> float:
        """Reads like the wall clock, but never jumps."""
        return self._epoch + time.monotonic()

    def run(self, keep_going: Callable[[], bool]) -> bool:
        """True once it has taken the cluster down."""
        stop, engine = threading.Event(), self._engine
        loops = (partial(self._watcher.run, self._inbox.put), self._reporter.run, self._jobs.run)
        prober = threading.Thread(target=self._prober.run, daemon=True)
        threads = [prober, *(threading.Thread(target=loop, args=(stop,), daemon=True) for loop in loops)]
        for thread in threads:
            thread.start()
        control.listen(self._files.socket, self._post_request)
        try:
            self._engine.decide(self.now())
            while keep_going() and not (engine.closing.is_finished or engine.journal.can_move_to_disk()):
                if not (self._pool.is_running() and all(thread.is_alive() for thread in threads)):
                    raise RuntimeError("one of the coordinator's threads died")
                self._turn()
        finally:
            stop.set()
            self._prober.stop()
            prober.join(1)
        return self._engine.closing.is_finished

    def submit(self, job_id: str, job: Job, key: str | None, timeout: float | None) -> None:
        if isinstance(job, OnNode) and isinstance(job.job, Drain):
            self._ask_gcs(job_id, "drain", partial(GcsClient.drain, job=job.job))
        elif isinstance(job, ListRayWork):
            self._ask_gcs(job_id, "listing", GcsClient.work)
        else:
            self._pool.submit(job_id, (_DEPLOYMENT, job), key=key, timeout=timeout)

    def _serve_metrics(self, journal: Journal) -> dict[str, str] | None:
        settings = self._deployment.spec.settings
        if settings.metrics_port is None:
            return None
        from orchestrator.coordinator.metrics import Metrics  # Most clusters never pay for the import.

        def status() -> Status:
            return cast(Status, self._post_request(Ask(op="status")).reply.result())

        metrics = Metrics(self._deployment.head.id, status)
        journal.listeners.append(metrics.count)
        address = join_address(settings.metrics_host, settings.metrics_port)
        try:
            metrics.serve(settings.metrics_host, settings.metrics_port)
        except OSError as error:
            return {"address": address, "error": f"metrics cannot be served at {address}: {error.strerror}"}
        return {"address": address, "error": ""}

    def _metrics_target(self) -> str:
        """Where Prometheus finds them. Empty if they are not served."""
        settings = self._deployment.spec.settings
        if settings.metrics_port is None or (self._metrics and self._metrics["error"]):
            return ""
        return listener_address(settings.metrics_host, settings.metrics_port, self._deployment.head.ip)

    def _ask_gcs(self, job_id: str, what: str, call: Callable[[GcsClient], object]) -> None:
        def ask(client: GcsClient | None) -> None:
            try:
                self._inbox.put(Done(job_id, call(client) if client else None))
            except GcsError as error:
                self._inbox.put(Failed(job_id, "raised", f"the {what} call failed: {error}"))

        threading.Thread(target=ask, args=(self._watcher.client,), daemon=True).start()

    def _post_request(self, request: Request) -> control.Call:
        """On the control socket's thread, which may wait for the GCS where the loop may not."""
        wanted = "all" if request.op in ("why", "plan") else request.names if isinstance(request, Ask) else ""
        self._inbox.put(call := control.Call(request, self._jobs.named(wanted == "all") if wanted else None))
        return call

    def _turn(self) -> None:
        calls = []
        for item in self._pace.next_batch(
            len(self._engine.view.nodes), is_at_rest=not self._watcher.is_awaited
        ):
            if isinstance(item, control.Call):
                calls.append(item)
            elif not (isinstance(item, ProcessLost) and self._files.stopped.exists()):  # A stop ends all.
                self._engine.observe(item, self.now())
        self._engine.decide(self.now())
        for call in calls:
            try:
                self._answer(call)
            except (ValueError, OSError, Unwritable) as error:
                call.reply.set_exception(error)
        view = self._engine.view
        for call, deployment, records in (each for each in self._plans if not each[2].awaited):
            changes = preview(replace(view, named=call.named), deployment, records.found)
            call.reply.set_result(Changes(changes=changes))
        self._plans = [each for each in self._plans if each[2].awaited]
        self._answer_syncs()
        self._prober.aim(self._outlook.new_targets())
        self._watcher.is_awaited = self._outlook.is_moving()
        self._memory.note(self._watcher.is_awaited, self.now())
        if report := self._outlook.report(self.now()):
            self._reporter.report = report

    def _answer_syncs(self) -> None:
        state, now = self._engine.workdir.state() if self._syncs else None, self.now()
        for call, due_at in self._syncs:
            if state and (now >= due_at or not state.waiting):
                call.reply.set_result(state)
        self._syncs = [each for each in self._syncs if not each[0].reply.done()]

    def _answer(self, call: control.Call) -> None:
        engine = self._engine
        after = call.request.after if isinstance(call.request, Ask | AskTrials | GivePrices) else None
        match call.request:
            case AskPlan(deployment=deployment):
                self._plans.append((call, deployment, engine.read_records()))
                return
            case AskSync(step=step):
                engine.workdir.ask(step, self.now())
                self._syncs.append((call, self.now() + _SYNC_REPLY_SECONDS * (step != "look")))
                return
            case AskStop(command=command):
                engine.closing.stop_after(command)
            case AskStopAfterJob(job=job, grace=grace):
                engine.closing.stop_after_job(job, grace, self.now())
            case AskTrials(node_types=node_types):
                engine.trials.ask(node_types, self.now())
                engine.decide(self.now())
            case GivePrices(prices=prices, keys=keys):
                engine.prices.take(prices, keys)
            case Ask(op="apply"):
                after = self._last_before_start if after is None else after
                self._load_deployment()
                self._watcher.hints = hints_for(self._deployment, self._files)
                engine.apply(self._deployment, self.now())
                engine.decide(self.now())
            case Ask(op="shed"):
                self._load_deployment()
                engine.shed(self._deployment, self.now())
            case Ask(op="images"):
                engine.view.images.look_again(self.now())
            case Ask(op="close", who=who):
                engine.closing.close_for(who, self.now())
        events = engine.journal.events(after, 20 if after is None else _MOST_EVENTS)
        engine.view.named = call.named
        status = describe(engine, self.now(), self._own_row(), call.request.op == "cost", self._rows)
        engine.view.named = None
        last_event = events[-1].seq if events else engine.journal.last_event()
        call.reply.set_result(status.model_copy(update={"events": tuple(events), "last_event": last_event}))

    def _own_row(self) -> CoordinatorRow:
        about = {"version": __version__, "process_limit": self._size, "metrics": self._metrics}
        processes = [asdict(each) | usage(each.pid) for each in self._pool.processes()]
        return CoordinatorRow.model_validate(about | usage(os.getpid()) | {"processes": processes})

    def _load_deployment(self) -> None:
        deployment = Deployment.parse(self._files.deployment.read_bytes())
        if deployment is None:
            raise FileNotFoundError(f"{self._files.deployment} is damaged; `rayfleet up` writes it again")
        hide_secrets_of(deployment.spec, self._files.secrets_by_epoch())
        self._deployment = deployment
        self._pool.share(_DEPLOYMENT.key, deployment)

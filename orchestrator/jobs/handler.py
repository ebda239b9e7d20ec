"""The entry point of a worker process: it owns the provider clients and the connections."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.jobs.borrow import borrow
from orchestrator.jobs.diagnose import explain
from orchestrator.jobs.head_copy import HeadCopy
from orchestrator.jobs.idle_clients import IdleClients
from orchestrator.jobs.images import list_images
from orchestrator.jobs.inspect import inspect, measure
from orchestrator.jobs.mounts import NodeFiles, snapshots_on_head
from orchestrator.jobs.people import find_use
from orchestrator.jobs.prepare import Preparation
from orchestrator.jobs.record import Opened, read_record
from orchestrator.jobs.slivers import hold_slivers
from orchestrator.jobs.sources import Sources
from orchestrator.jobs.start import start
from orchestrator.jobs.steps import NodeLog, tail
from orchestrator.jobs.sweepers import keep_fresh
from orchestrator.jobs.teardown import OwnHosts, Teardown
from orchestrator.jobs.vacate import PATIENCE, vacate
from orchestrator.jobs.watchdog import give_word
from orchestrator.model import jobs
from orchestrator.model.audience import Clock
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Host, LaunchRequest, ProviderError, Refusal
from orchestrator.model.masking import hide_secrets_of
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect, plugin_of
from orchestrator.remote.calls import CallFailed, NoContainer
from orchestrator.remote.session import Line, Session
from procs.memory import give_back_memory
from procs.worker import JobContext

_IDLE_LINE_SECONDS = 20.0  # An open connection costs a thread here, and three processes there.
_WAITING_LINE_SECONDS = 300.0  # For a node that is prepared before the head, and has logged in for its start.
_LINES_WORTH_A_COLLECTION = 5
_LAST_LINES = 200


class Handler:
    def __init__(self, head_directory: str) -> None:
        self._files = HeadFiles(Path(head_directory))
        self._lock = threading.Lock()
        self._hidden_for = ""
        self._idle_clients = IdleClients()
        self._idle_lines: dict[tuple[object, ...], tuple[Line, float]] = {}
        threading.Thread(target=self._watch_what_is_idle, daemon=True).start()

    def __call__(self, order: tuple[Deployment, jobs.Job], context: JobContext) -> object:
        deployment, job = order
        if deployment.id != self._hidden_for:
            hide_secrets_of(deployment.spec, self._files.secrets_by_epoch())
            self._hidden_for = deployment.id
        if isinstance(job, jobs.ListRayWork):
            raise TypeError("that is a call to the GCS, which the coordinator makes")
        if isinstance(job, jobs.OnNode):
            return self._on_node(deployment, job, context)
        try:
            if isinstance(job, jobs.TearDown):
                return self._tear_down(deployment, job, context)
            return self._ask(deployment, job)
        except ProviderError as error:
            return jobs.ProviderReply(error=error)

    def _tear_down(self, deployment: Deployment, job: jobs.TearDown, context: JobContext) -> jobs.Ending:
        def reach(host: Host) -> Session:
            line, keys = self._new_line(deployment, host), job.host_keys.get(host.id, ())
            return Session(deployment.spec, host, line, keys, patience=PATIENCE * (not host.is_head))

        hosts = OwnHosts(deployment, self._files, reach, context.report)
        client = connect(deployment.spec, self._files, deployment.head)
        clock = Clock(sleep=context.sleep)
        return Teardown(client, client.machines, hosts, hosts, clock).run_on_head(job)

    def _on_node(self, deployment: Deployment, order: jobs.OnNode, context: JobContext) -> object:
        is_brief = isinstance(order.job, jobs.Vacate | jobs.ReadRecord | jobs.SyncWorkdir | jobs.FindUse)
        patience = PATIENCE if is_brief else None
        with self._line(deployment, order.host, _idle_seconds_after(order.job)) as line:
            session = Session(deployment.spec, order.host, line, order.host_keys, context, patience)
            try:
                return self._run(deployment, session, order.job)
            except NodeError as error:
                return error.failure
            except NoContainer as error:
                return Failure(Cause.SETUP, str(error))
            except CallFailed as error:
                return Failure(Cause.SETUP, "rayfleet cannot work on this node", output=str(error))

    def _run(self, deployment: Deployment, session: Session, job: jobs.NodeJob) -> object:
        files, head_copy = self._files, HeadCopy(deployment, self._files)
        log = NodeLog(files.node_log(session.host.id))
        sources = Sources(files.sources, partial(self._reach_briefly, deployment, session.context))
        snapshots = partial(snapshots_on_head, files, deployment)
        node_files = NodeFiles(
            session, deployment, snapshots, log, sources, isinstance(job, jobs.Prepare) and not job.is_ready
        )
        match job:
            case jobs.Prepare():
                preparation = Preparation(
                    session, deployment, job, node_files, log, head_copy, files, files.secrets_by_epoch()
                )
                return self._borrowing(session, preparation.run())
            case jobs.Inspect():
                return inspect(session)
            case jobs.StopRay(unmarked_too):
                log.heading("stopping the Ray that was left here")
                session.inside.call("stop_ray", "node", *(["unmarked"] if unmarked_too else []))
                return inspect(session)
            case jobs.Start():
                return self._borrowing(session, start(session, job, files, log, node_files))
            case jobs.Diagnose(symptom, head_versions):
                return explain(session, Failure(Cause.START, symptom), head_versions)
            case jobs.Measure():
                return measure(session)
            case jobs.Vacate():
                sources.forget(session.host)
                try:
                    failure, spec = vacate(session, deployment.head.ip, log), deployment.spec
                    if spec.traits.lends_hosts:
                        session.call("leave_host")
                    elif spec.traits.fixed_hosts and all(h.id != session.host.id for h in spec.worker_hosts):
                        session.call("keep_team_keys")  # No `down` will come here.
                    return failure
                finally:
                    session.line.hang_up()  # Its shell would stay on a host that is no longer ours.
            case jobs.Drain():
                raise TypeError("a drain is a call to the GCS, which the coordinator makes")
            case _:
                return _run_beside(node_files, job, head_copy)

    def _reach_briefly(
        self, deployment: Deployment, of: JobContext, host: Host, keys: tuple[str, ...]
    ) -> Session:
        """Another node than the job's own, whose progress is not the job's."""
        return Session(
            deployment.spec, host, self._new_line(deployment, host), keys, of, 0, is_announced=True
        )

    def _borrowing(self, session: Session, result: object) -> object:
        if session.host.is_head:
            with contextlib.suppress(NoContainer):
                borrow(session, self._files)
        return result

    def _ask(self, deployment: Deployment, job: jobs.ProviderJob) -> jobs.ProviderReply:
        """Lends a client to this thread. Another is made when all are out, so a slow call holds up none."""
        provider = self._idle_clients.take(deployment.id)
        provider = provider or connect(deployment.spec, self._files, deployment.head)
        reply = call_provider(provider, job)
        if isinstance(job, jobs.ListMachines) and job.with_images and not reply.error:
            reply = replace(reply, images=list_images(provider, deployment, self._files.secrets_by_epoch()))
        # After a fatal error it is dropped, so that the next one looks for new credentials.
        if reply.error is None or reply.error.refusal is not Refusal.FATAL:
            self._idle_clients.put(deployment.id, provider, time.monotonic())
        return reply

    def _new_line(self, deployment: Deployment, host: Host) -> Line:
        spec = deployment.spec
        return Line(lambda keys: plugin_of(spec).shell(spec, host, keys, self._files, None))

    @contextlib.contextmanager
    def _line(self, deployment: Deployment, host: Host, kept_for: float) -> Iterator[Line]:
        key = deployment.id, host.id, host.machine.token, host.ip  # A listing changes other fields.
        with self._lock:
            line, _ = self._idle_lines.pop(key, (None, 0))
        line = line or self._new_line(deployment, host)
        try:
            yield line
        finally:
            with self._lock:
                spare = key in self._idle_lines  # A cancelled job can end after its successor.
                self._idle_lines.setdefault(key, (line, time.monotonic() + kept_for))
            if spare:
                line.hang_up()

    def _watch_what_is_idle(self) -> None:
        while True:
            time.sleep(_IDLE_LINE_SECONDS / 4)
            self.close_what_is_idle(time.monotonic())

    def close_what_is_idle(self, now: float) -> None:
        with self._lock:
            stale = [key for key, (_, kept_until) in self._idle_lines.items() if kept_until < now]
            lines = [self._idle_lines.pop(key)[0] for key in stale]
        for line in lines:
            line.hang_up()
        if self._idle_clients.drop_spares(now) or len(lines) >= _LINES_WORTH_A_COLLECTION:
            give_back_memory()


def _idle_seconds_after(job: jobs.NodeJob) -> float:
    is_new = (
        isinstance(job, jobs.Prepare) and job.ahead_of_head and not (job.only_if_recorded or job.is_ready)
    )
    return _WAITING_LINE_SECONDS if is_new else _IDLE_LINE_SECONDS


def _run_beside(files: NodeFiles, job: jobs.SideJob, head_copy: HeadCopy) -> object:
    session = files.session
    match job:
        case jobs.ReadRecord(recipe):
            return read_record(session, recipe)
        case jobs.HasEnded(flag, on_host):
            return _ending(session if on_host else session.inside, flag)
        case jobs.GiveWord():
            return give_word(session)
        case jobs.FindUse():
            return find_use(session)
        case jobs.HoldSlivers():
            hold_slivers(session, job)
            return None
        case jobs.KeepFresh():
            keep_fresh(session)
            return None
        case jobs.Survey():
            return head_copy.stamp()
        case jobs.Sync() | jobs.SyncWorkdir():
            host = Opened(session.call("claim_home", files.deployment.id, session.host.id))
            if isinstance(job, jobs.Sync):
                head_copy.send(files, host)
            else:
                files.send_workdir(host, inside=False)
                files.send_workdir(host, inside=True)
            return None


def _ending(session: Session, flag: str) -> jobs.Ended | None:
    """The flag holds the command's exit status, and then what its terminal last showed."""
    if not session.call("is_ours", flag):
        return None
    status, _, screen = (session.get(flag) or b"").partition(b"\n")
    return jobs.Ended(int(status) if status.isdigit() else None, tail(screen, _LAST_LINES))


def call_provider(provider: Client, job: jobs.ProviderJob) -> jobs.ProviderReply:
    try:
        match job:
            case jobs.ListMachines(expected):
                return jobs.ProviderReply(tuple(provider.current_machines(expected)))
            case LaunchRequest():
                return provider.launch(job)
            case jobs.LookUpPrices(node_types):
                return jobs.ProviderReply(prices=provider.prices(node_types))
            case jobs.Release(machines, disk):
                return jobs.ProviderReply(outcomes=provider.release(machines, disk))
    except ProviderError as error:
        return jobs.ProviderReply(error=error)

"""The pool: assigns jobs to worker processes, and replaces those that die or hang.

One manager thread owns all state. The public methods only post to it or read, so they never block.
A job may run more than once, since a process can die after the work and before the report.
"""

import itertools
import pickle
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from procs.child import Child
from procs.messages import Cancel, Done, Event, Failed, ProcessInfo, ProcessLost, Progress, Report, Run, Share

_TICK_SECONDS = 0.2
_IDLE_TICK_SECONDS = 1.0
_STABLE_SECONDS = 10.0
_CRASH_LOOP = 4  # Quick deaths in a row.


@dataclass(frozen=True)
class Limits:
    silence: float = 20.0  # A process that sends no heartbeat for this long is hung.
    startup: float = 60.0  # The same, before its first heartbeat.
    cancel_grace: float = 60.0  # So is one that holds on to a cancelled job.
    sends: int = 5  # A job that was on this many dying processes may be what kills them.
    longest_backoff: float = 10.0


@dataclass
class _Job:
    id: str
    pickled: bytes
    shares: tuple[Share, ...]
    slot: "_Slot"
    deadline: float | None
    attempt: int | None = None
    sends: int = 0


@dataclass(eq=False)
class _Slot:
    """A place in the pool. It keeps its jobs and affinity keys when its process is replaced."""

    child: Child | None = None
    jobs: dict[str, _Job] = field(default_factory=dict)
    attempts: dict[int, _Job] = field(default_factory=dict)
    abandoned_at: dict[int, float] = field(default_factory=dict)
    keys: set[str] = field(default_factory=set)
    is_needed: bool = False  # Its process starts with its first job.
    restarts: int = 0
    quick_deaths: int = 0
    spawn_at: float = 0.0


class Pool:
    """`factory` is a "module:name" called with `arguments` once in each process; it returns the job handler.

    `on_event` is called on the manager thread and must not block.
    """

    def __init__(
        self,
        factory: str,
        arguments: tuple[object, ...] = (),
        *,
        size: int,
        on_event: Callable[[Event], None],
        limits: Limits | None = None,
    ) -> None:
        if size < 1:
            raise ValueError(f"a pool needs at least one process, not {size}")
        self._factory, self._arguments, self._emit = factory, arguments, on_event
        self._limits = limits or Limits()
        self._slots = [_Slot() for _ in range(size)]
        self._jobs: dict[str, _Job] = {}
        self._shares: dict[str, Share] = {}
        self._attempt_tokens = itertools.count(1)
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._manager = threading.Thread(target=self._manage, name="pool", daemon=True)
        self._manager.start()

    def submit(
        self, job_id: str, job: object, *, key: str | None = None, timeout: float | None = None
    ) -> None:
        """Jobs with the same `key` go to the same process. A job replaces an earlier one of its id."""
        deadline = None if timeout is None else time.monotonic() + timeout
        self._calls.put(partial(self._add, job_id, pickle.dumps(job), key, deadline))

    def share(self, key: str, value: object) -> None:
        """For `Shared(key)` in the jobs that follow. A process gets it once, and no job may change it."""
        self._calls.put(partial(self._shares.__setitem__, key, Share(key, pickle.dumps(value))))

    def start_early(self) -> None:
        """Starts the first process now, and not with its first job."""
        self._calls.put(partial(self._need, self._slots[0]))

    def grow(self, size: int) -> None:
        self._calls.put(lambda: self._slots.extend([_Slot() for _ in range(size - len(self._slots))]))

    def cancel(self, job_id: str) -> None:
        self._calls.put(partial(self._drop, job_id))

    def forget(self, key: str) -> None:
        self._calls.put(partial(self._forget, key))

    def processes(self) -> tuple[ProcessInfo, ...]:
        places = [(slot, slot.child) for slot in self._slots]  # The manager may take a child away meanwhile.
        return tuple(ProcessInfo(child.pid, len(slot.jobs), slot.restarts) for slot, child in places if child)

    def is_running(self) -> bool:
        return self._manager.is_alive()

    def close(self) -> None:
        self._calls.put(None)
        self._manager.join()

    def _manage(self) -> None:
        checked_at = time.monotonic() - _TICK_SECONDS
        idle_tick = min(_IDLE_TICK_SECONDS, self._limits.silence / 5)
        try:
            while True:
                now = time.monotonic()
                if now - checked_at >= _TICK_SECONDS:
                    self._check(now, stalled=now - checked_at > self._limits.silence / 2)
                    checked_at = now
                try:
                    call = self._calls.get(timeout=_TICK_SECONDS if self._is_busy() else idle_tick)
                except queue.Empty:
                    continue
                if call is None:
                    return
                call()
        finally:
            children = [slot.child for slot in self._slots if slot.child]
            for child in children:
                child.kill()
            for child in children:
                child.reap()

    def _is_busy(self) -> bool:
        return any(
            slot.jobs or slot.abandoned_at or (slot.is_needed and not slot.child) for slot in self._slots
        )

    def _add(self, job_id: str, pickled: bytes, key: str | None, deadline: float | None) -> None:
        self._drop(job_id)
        slot = self._slot_for(key)
        job = _Job(job_id, pickled, tuple(self._shares.values()), slot, deadline)
        self._jobs[job_id] = slot.jobs[job_id] = job
        if slot.child:
            self._send(job)
        else:
            self._need(slot)

    def _need(self, slot: _Slot) -> None:
        slot.is_needed = True
        if slot.child is None:
            self._spawn(slot, time.monotonic())

    def _slot_for(self, key: str | None) -> _Slot:
        if key is None:  # Kept together, so that only one process loads what they need.
            return min(self._slots, key=lambda slot: slot.quick_deaths >= _CRASH_LOOP)
        slot = next((slot for slot in self._slots if key in slot.keys), None)
        slot = slot or min(self._slots, key=lambda slot: (len(slot.keys), not slot.is_needed))
        slot.keys.add(key)
        return slot

    def _forget(self, key: str) -> None:
        for slot in self._slots:
            slot.keys.discard(key)

    def _send(self, job: _Job) -> None:
        if child := job.slot.child:
            for share in (each for each in job.shares if child.shares.get(each.key) is not each):
                child.shares[share.key] = share
                child.send(share)
            job.attempt = next(self._attempt_tokens)
            job.sends += 1
            job.slot.attempts[job.attempt] = job
            child.send(Run(job.attempt, job.pickled))

    def _drop(self, job_id: str) -> None:
        job = self._jobs.pop(job_id, None)
        if job is None:
            return
        slot = job.slot
        del slot.jobs[job_id]
        if slot.child and job.attempt is not None and slot.attempts.pop(job.attempt, None):
            slot.abandoned_at[job.attempt] = time.monotonic()
            slot.child.send(Cancel(job.attempt))

    def _deliver(self, slot: _Slot, child: Child, report: Report | None) -> None:
        self._calls.put(partial(self._take, slot, report) if report else partial(self._bury, slot, child))

    def _take(self, slot: _Slot, report: Report) -> None:
        job = slot.attempts.get(report.attempt)
        if report.kind != "progress":
            slot.attempts.pop(report.attempt, None)
            slot.abandoned_at.pop(report.attempt, None)
        if job is None:
            return
        event = _event(job.id, report)
        if not isinstance(event, Progress):
            self._drop(job.id)
        self._emit(event)

    def _bury(self, slot: _Slot, child: Child) -> None:
        """Runs after the process's last complete report, so finished jobs are never sent again."""
        how = child.reap()
        now = time.monotonic()
        slot.child = None
        slot.attempts.clear()
        slot.abandoned_at.clear()
        slot.restarts += 1
        slot.quick_deaths = slot.quick_deaths + 1 if now - child.started_at < _STABLE_SECONDS else 0
        self._back_off(slot, now)
        self._emit(ProcessLost(child.pid, how, len(slot.jobs)))
        for job in [job for job in slot.jobs.values() if job.sends >= self._limits.sends]:
            self._drop(job.id)
            detail = f"its worker process died {job.sends} times; the last one {how}"
            self._emit(Failed(job.id, "lost", detail))

    def _back_off(self, slot: _Slot, now: float) -> None:
        slot.spawn_at = now + min(0.05 * 2 ** min(slot.quick_deaths, 16), self._limits.longest_backoff)

    def _check(self, now: float, stalled: bool) -> None:
        for job in [job for job in self._jobs.values() if job.deadline is not None and now > job.deadline]:
            self._drop(job.id)
            self._emit(Failed(job.id, "deadline", "it did not finish in time"))
        for slot in self._slots:
            if slot.child is None:
                self._spawn(slot, now)
            elif stalled:  # This process was the frozen one: the heartbeats are still in the pipe.
                slot.child.heard_at = now
            else:
                self._kill_if_hung(slot, slot.child, now)

    def _spawn(self, slot: _Slot, now: float) -> None:
        if now < slot.spawn_at or not slot.is_needed:
            return
        try:
            heartbeat_every = min(1.0, self._limits.silence / 5)
            slot.child = Child(self._factory, self._arguments, heartbeat_every, partial(self._deliver, slot))
        except OSError as error:
            slot.quick_deaths += 1
            self._back_off(slot, now)
            self._emit(ProcessLost(0, f"could not be started: {error}", len(slot.jobs)))
            return
        for job in slot.jobs.values():
            self._send(job)

    def _kill_if_hung(self, slot: _Slot, child: Child, now: float) -> None:
        allowed = self._limits.startup if child.heard_at is None else self._limits.silence
        if not child.is_alive():
            child.kill()  # A child of its own may still hold the pipe open.
        elif now - (child.heard_at or child.started_at) > allowed:
            child.kill(f"was silent for {allowed:g} s")
        elif any(now - since > self._limits.cancel_grace for since in slot.abandoned_at.values()):
            child.kill("did not give up a cancelled job")


def _event(job_id: str, report: Report) -> Progress | Done | Failed:
    try:
        value = pickle.loads(report.value)
    except Exception as error:  # noqa: BLE001 - unpickling can raise anything
        return Failed(job_id, "raised", f"its report could not be read: {error!r}")
    if report.kind == "raised":
        return Failed(job_id, "raised", value)
    return Done(job_id, value) if report.kind == "done" else Progress(job_id, value)

"""What a job's progress, its result, or a new deployment means for a node."""

from dataclasses import replace

from orchestrator.model import jobs
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Inspection, Record, Sample, StartRecord
from orchestrator.model.machines import Host, Machine, ProviderError
from orchestrator.model.nodes import LEAVING, Joined, Lease, Node, State, Trouble
from orchestrator.model.recipes import setup_recipe
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.leaving import quiet
from orchestrator.policy.node.health import Health, health, live_raylet, was_started_by_ray
from orchestrator.policy.node.transitions import drain, fail, follow, release, start_over

NOT_CLEANED_UP = "it goes without being cleaned up in full"
_TURN_DELAY_SECONDS = 1.0
_MISSING_SECONDS = 8.0  # So that one faulty listing costs no machine.


def arrival(view: View, host: Host, lease: Lease, now: float) -> Node:
    """On a machine that we just launched, or on one that was there before this coordinator."""
    machine, intent = host.machine, view.intents.get(host.machine.token)
    node = Node(host, lease, State.REQUESTED, "", since=intent.since if intent else now)
    # Ray's launcher had not finished it.
    is_half_made = not (machine.token or machine.is_head or was_started_by_ray(view, node))
    if not (lease.is_unused or is_half_made) and view.ray and (raylet := live_raylet(view, node)):
        joined = Joined(raylet.id, min(raylet.started_ms / 1000 or now, now), {})
        node = replace(node, adopted=True, cluster_id=view.ray.cluster_id, joined=joined)
        node = node.moved(State.READY, "found alive in Ray", now)
    else:
        node = node.moved(State.BOOTING, "waiting for it to answer", now)
    return follow(node, lease, now)


def after_progress(node: Node, progress: jobs.JobProgress, now: float) -> Node:
    match progress:
        case jobs.Reached(host_key):
            return replace(node, reached=True, host_key=host_key)
        case jobs.Watched(obstacle):
            return replace(node, cannot_power_off=obstacle)
        case jobs.Output(line):
            return replace(node, output=line)
        case jobs.Phase(state, reason):
            return replace(node.moved(State(state), reason, now), output="")


def after_result(view: View, node: Node, result: object, now: float) -> Node:
    job, node = node.job, replace(node, job=None, output="", result_at=now)
    if isinstance(job, jobs.Vacate):
        notes = (f"{NOT_CLEANED_UP}: {result}",) if result else node.notes
        return replace(node, notes=notes).with_trip(vacated=True)
    if isinstance(job, jobs.Measure) and isinstance(result, Sample | Failure):
        return replace(node, activity=quiet.after_sample(view, node.activity, result, now))
    if isinstance(job, jobs.Drain):
        return _after_drain(node, job, result, now)
    match result:
        case Failure():
            return _after_failure(view, node, job, result, now)
        case Record():
            return _after_prepare(node, result, now)
        case jobs.SharedHome(is_busy=is_busy):  # A step that outlived the last coordinator keeps its turn.
            delay = 0 if is_busy else _TURN_DELAY_SECONDS
            return node.with_trip(home=result).with_trouble(retry_at=now + delay)
        case Inspection():
            return node.with_trip(inspection=result)
        case StartRecord():
            record = node.record and replace(node.record, start=result)
            return replace(node, record=record).with_trip(started_at=now)
    raise TypeError(f"{job} gave {result!r}")


def _after_drain(node: Node, job: jobs.Drain, result: object, now: float) -> Node:
    if isinstance(result, jobs.DrainReply) and not result.accepted and node.lease.only_if_idle:
        state, reason = State.READY, f"Ray refused to drain it: {result.refusal or 'it is busy again'}"
        if node.trouble.failure and node.record is None and node.trouble.retry_at == backoff.NEVER:
            state, reason = State.FAILED, str(node.trouble.failure)
        return node.moved(state, reason, now, activity=None).with_lease(reason="", is_paced=False)
    if isinstance(result, jobs.DrainReply) and result.accepted:
        node = node.with_trip(drain_deadline=job.deadline)
    # Accepted, or not known. It is asked again if the raylet neither drains nor goes.
    return node.with_trip(drain_again_at=now + 2)


def _after_prepare(node: Node, record: Record, now: float) -> Node:
    seen, record = record.seen, replace(record, seen=None)
    node = replace(node, record=record, record_at=now, has_had_record=record.prepared, adopted=False)
    node = node.with_trip(waits_for_head=False, home=None)
    if record.start:
        node = replace(node, notes=record.start.notes)
    if node.state is State.READY:
        return node.with_trouble(failure=None, attempts=0)
    return node.moved(State.STARTING, "its setup is done", now).with_trip(inspection=seen)


def _after_failure(view: View, node: Node, job: object, failure: Failure, now: float) -> Node:
    if node.state is State.READY:
        # We only could not read its record. Ray runs there, and is not disturbed for that.
        attempts = node.trouble.attempts + 1
        retry_at = now + backoff.exponential(5, attempts, 300)
        return node.with_trouble(failure=failure, attempts=attempts, retry_at=retry_at)
    if isinstance(job, jobs.Prepare) and job.ahead_of_head and failure.cause is Cause.SETUP:
        reason = f"{failure}; to be tried again once the head is up"
        return node.because(reason).with_trip(waits_for_head=True)
    if failure.cause is Cause.START and not node.is_head and _has_lost_its_gcs(view, node):
        return start_over(node, "the head's Ray went away during its start; joining again", now)
    if failure.cause is Cause.UNREACHABLE:
        node = replace(node, reached=False)
    return fail(node, failure, now)


def _has_lost_its_gcs(view: View, node: Node) -> bool:
    return view.ray is None or node.trip.joining not in (None, view.ray.cluster_id)


def after_up(view: View, node: Node, now: float) -> Node:
    """`up` reads every node's record again, and gives failed nodes a fresh set of attempts."""
    if node.state is State.DRAINING and not node.trouble.failure:  # It may be kept after all.
        return replace(node, record=None)
    if node.state in LEAVING or node.machine.node_type not in view.spec.node_types:
        return node
    node = replace(node, trouble=Trouble(), record=None, adopted=False)
    if node.state is State.FAILED:
        return start_over(node, "trying again", now)
    wanted = setup_recipe(view.deployment, node.machine)
    job = node.job  # One for a running Ray may have sent older files, and no start follows to check them.
    if isinstance(job, jobs.Prepare) and (job.recipe != wanted or job.only_if_recorded or job.is_ready):
        return replace(node, job=None).with_trip(home=None)
    return node


def after_release(node: Node, refusal: ProviderError | None, now: float) -> Node:
    if refusal is None:
        return node.moved(State.GONE, node.reason, now)
    attempts = node.trouble.attempts + 1
    trouble = Trouble(refusal=refusal, attempts=attempts, retry_at=now + backoff.exponential(1, attempts, 30))
    return replace(node, output=str(refusal), trouble=trouble)


def after_listing(view: View, listed: Machine | None, asked_at: float, now: float, node: Node) -> Node:
    lease, lag = node.lease, view.spec.traits.longest_lag
    is_launching = (intent := view.intents.get(lease.token)) and intent.withdrawn_at is None
    if is_launching and node.machine.making and not (listed and listed.phase == "up"):
        return node  # The reply to its launch will say why, and where to ask next.
    # A stopped machine that we start again may still be listed as stopped. No spot machine is reused.
    is_fresh = lease.listed_at is None and asked_at <= lease.created_at + lag
    if listed and not (is_fresh and listed.phase == "stopped" and not listed.is_spot):
        node = replace(node, host=listed.with_hosts_of(node.machine).host).with_lease(listed_at=now)
    machine, verdict = node.machine, health(view, node)
    is_missing = listed is None and not is_fresh and asked_at > (lease.listed_at or 0) + _MISSING_SECONDS
    has_ended = machine.phase in ("ending", "gone")
    if node.state is State.RELEASING:  # However its release was answered, a listing shows when it is over.
        is_over = node.trouble.refusal and (has_ended or is_missing)
        return node.moved(State.GONE, node.reason, now) if is_over else node
    if has_ended or (machine.phase != "up" and verdict is not Health.HEALTHY):
        reason = machine.fault or f"the cloud lists it as {machine.phase}"
        reason = "preempted" if machine.is_preempted else reason
        return release(node, reason, now, is_lost=True, is_replaced=bool(machine.fault))
    if machine.is_preempted and not lease.is_doomed:
        return drain(node, "the cloud is about to take it back", now, is_doomed=True)
    if is_missing and verdict is Health.DEAD:
        return release(node, "the provider no longer lists it", now, is_lost=True)
    return node

"""What a job's progress, its result, or a new deployment means for a node."""

from dataclasses import replace

from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Inspection, Record, Sample, StartRecord
from orchestrator.model.jobs import (
    Drain,
    DrainReply,
    JobProgress,
    Measure,
    Output,
    Phase,
    Prepare,
    Reached,
    SharedHome,
    Vacate,
)
from orchestrator.model.machines import Machine
from orchestrator.model.nodes import LEAVING, Node, State
from orchestrator.model.recipes import setup_recipe
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.leaving import quiet
from orchestrator.policy.node.health import Health, health, live_raylet, was_started_by_ray
from orchestrator.policy.node.transitions import fail, release, start_over

LISTING_LAG_SECONDS = 120.0  # How long a cloud's listing may lack a new machine, or still show an old one.
_TURN_DELAY_SECONDS = 1.0
_MISSING_SECONDS = 8.0  # So that one faulty listing costs no machine.


def arrival(view: View, machine: Machine, now: float, launched: bool) -> Node:
    """A machine that we just launched, or one that was there before this coordinator."""
    intent = view.intents.get(machine.token)
    node = Node(
        machine, State.REQUESTED, "", since=intent.since if intent else now, created_at=now, is_new=launched
    )
    # Ray's launcher had not finished it.
    is_half_made = not (machine.token or machine.is_head or was_started_by_ray(view, node))
    if not (launched or is_half_made) and view.ray and live_raylet(view, node):
        reason = "found alive in Ray"
        return node.moved(State.READY, reason, now, adopted=True, cluster_id=view.ray.cluster_id)
    node = node.moved(State.BOOTING, "waiting for it to answer", now)
    farewell = view.farewells.get(machine.id)
    if launched or view.ray is None or farewell is None or farewell.token != machine.token:
        return node
    if farewell.is_draining:
        return node.moved(State.DRAINING, farewell.reason, now, only_if_idle=farewell.only_if_idle)
    return replace(release(node, farewell.reason, now), is_replaced=farewell.is_replaced)


def after_progress(node: Node, progress: JobProgress, now: float) -> Node:
    match progress:
        case Reached(host_key):
            return replace(node, reached=True, host_key=host_key)
        case Output(line):
            return replace(node, output=line)
        case Phase(state, reason):
            return replace(node.moved(State(state), reason, now), output="")


def after_result(view: View, node: Node, result: object, now: float) -> Node:
    job, node = node.job, replace(node, job=None, output="")
    if isinstance(job, Vacate):
        return replace(node, vacated=True, notes=(str(result),) if result else node.notes)
    if isinstance(job, Measure) and isinstance(result, Sample | Failure):
        return replace(node, activity=quiet.after_sample(view, node.activity, result, now))
    if isinstance(job, Drain):
        return _after_drain(node, result, now)
    match result:
        case Failure():
            return _after_failure(view, node, job, result, now)
        case Record():
            return _after_prepare(node, result, now)
        case SharedHome(is_busy=is_busy):  # A step that outlived the last coordinator keeps its turn.
            return replace(node, home=result, retry_at=now if is_busy else now + _TURN_DELAY_SECONDS)
        case Inspection():
            return replace(node, inspection=result, inspected_at=now)
        case StartRecord():
            record = node.record and replace(node.record, start=result)
            return replace(node, record=record, started_at=now)
    raise TypeError(f"{job} gave {result!r}")


def _after_drain(node: Node, result: object, now: float) -> Node:
    if isinstance(result, DrainReply) and not result.accepted and node.only_if_idle:
        state, reason = State.READY, f"Ray refused to drain it: {result.refusal or 'it is busy again'}"
        if node.failure and node.record is None and node.retry_at == backoff.NEVER:
            state, reason = State.FAILED, str(node.failure)
        return node.moved(state, reason, now, activity=None, is_paced=False)
    # Accepted, or not known. It is asked again if the raylet neither drains nor goes.
    return replace(node, drain_again_at=now + 2)


def _after_prepare(node: Node, record: Record, now: float) -> Node:
    node = replace(
        node,
        record=record,
        record_at=now,
        has_had_record=record.prepared,
        waits_for_head=False,
        adopted=False,
        home=None,
    )
    if record.start:
        node = replace(node, notes=record.start.notes)
    if node.state is State.READY:
        return replace(node, failure=None, attempts=0)
    return node.moved(State.STARTING, "its setup is done", now)


def _after_failure(view: View, node: Node, job: object, failure: Failure, now: float) -> Node:
    if node.state is State.READY:
        # We only could not read its record. Ray runs there, and is not disturbed for that.
        attempts = node.attempts + 1
        return replace(
            node, failure=failure, attempts=attempts, retry_at=now + backoff.exponential(5, attempts, 300)
        )
    if isinstance(job, Prepare) and job.ahead_of_head and failure.cause is Cause.SETUP:
        reason = f"{failure}; to be tried again once the head is up"
        return replace(node, reason=reason, waits_for_head=True)
    if failure.cause is Cause.START and not node.is_head and _has_lost_its_gcs(view, node):
        return start_over(node, "the head's Ray went away during its start; joining again", now)
    if failure.cause is Cause.UNREACHABLE:
        node = replace(node, reached=False)
    return fail(node, failure, now)


def _has_lost_its_gcs(view: View, node: Node) -> bool:
    return view.ray is None or node.joining not in (None, view.ray.cluster_id)


def after_up(view: View, node: Node, now: float) -> Node:
    """`up` reads every node's record again, and gives failed nodes a fresh set of attempts."""
    if node.state in LEAVING or node.machine.node_type not in view.spec.node_types:
        return node
    node = replace(node, failure=None, attempts=0, restarts=0, retry_at=0.0, record=None, adopted=False)
    if node.state is State.FAILED:
        return start_over(node, "trying again", now)
    wanted = setup_recipe(view.deployment, node.machine)
    if isinstance(node.job, Prepare) and (node.job.recipe != wanted or node.job.only_if_recorded):
        return replace(node, job=None, home=None)
    return node


def after_listing(view: View, node: Node, listed: Machine | None, asked_at: float, now: float) -> Node:
    if listed and not _is_old_news(node, listed, asked_at):
        node = replace(node, machine=listed, listed_at=now)
    if node.state is State.RELEASING:
        return node
    machine, verdict = node.machine, health(view, node)
    if machine.phase != "up" and (verdict is not Health.HEALTHY or machine.phase in ("ending", "gone")):
        reason = (
            "preempted" if machine.is_preempted else machine.fault or f"the cloud lists it as {machine.phase}"
        )
        return replace(release(node, reason, now, vacated=True), is_replaced=bool(machine.fault))
    if machine.is_preempted and not node.is_doomed:
        reason = "the cloud is about to take it back"
        return node.moved(State.DRAINING, reason, now, job=None, only_if_idle=False, is_doomed=True)
    due = (
        node.created_at + LISTING_LAG_SECONDS if node.listed_at is None else node.listed_at + _MISSING_SECONDS
    )
    if listed is None and asked_at > due and verdict is Health.DEAD:
        return release(node, "the provider no longer lists it", now, vacated=True)
    return node


def _is_old_news(node: Node, listed: Machine, asked_at: float) -> bool:
    """A stopped machine that we start again may still be listed as stopped. No spot machine is reused."""
    is_fresh = node.listed_at is None and asked_at < node.created_at + LISTING_LAG_SECONDS
    return is_fresh and listed.phase == "stopped" and not listed.is_spot

"""What node jobs do, on model instances. A job is a generator that yields the seconds that it waits."""

from dataclasses import replace

from orchestrator.model import jobs
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.inspection import Inspection, ProcessUse, Record, Sample, StartRecord, Use

START_SECONDS = 3
GIVE_UP_SECONDS = 20  # `ray start` keeps trying a GCS that is not there.


def run_job(world, order, report):
    instance = world.cloud.find(order.host)
    patience = 5 if isinstance(order.job, jobs.Vacate) else world.spec.traits.boot_seconds
    deadline = world.now + patience
    while not answers(world, instance):
        if world.now > deadline:
            return Failure(Cause.UNREACHABLE, "no answer on its SSH port 22")
        yield 1
    report(jobs.Reached(None))
    if (instance.host.id, type(order.job)) in world.failing_jobs:
        return Failure(Cause.SETUP, "No space left on device")
    return (yield from _do(world, instance, order, report))


def _do(world, instance, order, report):
    match order.job:
        case jobs.Prepare() as job:
            return (yield from _prepare(world, instance, job, report))
        case jobs.Start() as job:
            return (yield from _start(world, instance, job, report))
        case jobs.Measure() | jobs.FindUse() as job:
            process = ProcessUse(7, "python train.py", instance.cpu_seconds(world.now))
            sample = Sample(
                world.now,
                {"7@1": process},
                has_raylet=bool(instance.raylet and instance.raylet.condition == "serving"),
            )
            return (
                sample
                if isinstance(job, jobs.Measure)
                else Use(sample, instance.people, str(instance.visits))
            )
        case jobs.GiveWord():
            instance.words.append(world.now)
            return jobs.Watched()
        case jobs.KeepFresh():
            instance.touches += 1
            return None
        case jobs.SyncWorkdir():
            instance.synced_at = world.now
            return None
        case jobs.Diagnose(symptom):
            return Failure(Cause.START, symptom)
        case jobs.ReadRecord(recipe):
            return Record(instance.setup is not None and instance.setup[0] == recipe.digest, instance.start)
        case jobs.HasEnded(flag):
            return jobs.Ended(7, "its last line") if flag in world.ended_commands else None
        case jobs.StopRay() | jobs.Vacate():
            if isinstance(order.job, jobs.Vacate):
                yield from [world.release_seconds] * bool(world.release_seconds)
                instance.vacated_at = world.now
            world.check_not_busy(instance, "stopped", processes_too=isinstance(order.job, jobs.Vacate))
            world.ray.end(instance.raylet, "killed")
    runs = instance.raylet and instance.raylet.condition in ("serving", "silent")
    return None if isinstance(order.job, jobs.Vacate) else Inspection((), {1: "node"} if runs else {}, 2)


def answers(world, instance):
    is_up = max(instance.booted_at, instance.cut_off_until) <= world.now < instance.ended_at
    return is_up and instance.machine.id not in world.dead_hosts


def _prepare(world, instance, job, report):
    digest, (recorded, _, failed_in) = job.recipe.digest, instance.setup or (None, 0, None)
    instance.checks += not job.leaves_files
    if recorded is None and job.only_if_recorded:
        return Record(prepared=False)
    is_over = instance.setup and world.now >= instance.setup[1]
    if recorded != digest or (is_over and failed_in not in (None, job.attempt)):
        is_broken = bool({instance.machine.node_type, instance.machine.id, instance.host.id} & world.broken)
        instance.setup = digest, world.now + world.setup_seconds, job.attempt if is_broken else None
        instance.setup_runs[digest] += not is_broken
        instance.start = instance.start if world.head.disk and world.deployment.keeps_ray else None
    if world.now < instance.setup[1]:
        report(jobs.Phase("setting-up", "setup command 1/1"))
        yield instance.setup[1] - world.now
        if not answers(world, instance) or instance.setup is None:
            return (yield from run_job(world, jobs.OnNode(instance.host, (), job), report))
    if instance.setup[2]:
        return Failure(Cause.SETUP, "setup command 1/1 exited with status 1")
    return Record(True, instance.start)


def _is_set_up(world, instance):
    return instance.setup is not None and world.now >= instance.setup[1] and not instance.setup[2]


def _start(world, instance, job, report):
    digest, ends_at, failed_in = instance.setup or (None, 0, None)
    is_prepared = digest == job.setup.digest and world.now >= ends_at and not failed_in
    if instance.setup is None and instance.vacated_at <= world.now and world.commands:
        return Failure(Cause.SETUP, "its record no longer shows its setup as done")  # A `down` has wiped it.
    assert is_prepared, f"{instance.machine.id} was told to start unprepared"
    if instance.start is None or instance.start.token != job.token:
        first = world.cloud.find(instance.machine.host)
        unprepared = [e for e in (first, *first.more) if not e.starts and not _is_set_up(world, e)]
        assert not unprepared or world.commands, (
            f"{instance.host.id} was told to start beside an unprepared host"
        )
        instance.start = StartRecord(job.recipe.digest, job.token, "running", {})
        instance.starts += 1
        instance.start_began = world.now
        world.at(START_SECONDS, lambda: _launch_raylet(world, instance, job.token))
    report(jobs.Phase("starting", "start command 1/1"))
    yield START_SECONDS + 0.1
    if not instance.start or instance.start.token != job.token:
        return Failure(Cause.SETUP, "its record no longer shows its setup as done")
    succeeded = instance.raylet is not None and instance.raylet.started_at >= instance.start_began
    instance.start = record = replace(instance.start, state="done" if succeeded else "failed")
    if not succeeded:
        yield GIVE_UP_SECONDS
    return record if succeeded else Failure(Cause.START, "start command 1/1 exited with status 1")


def _launch_raylet(world, instance, token):
    if world.failing_starts[instance.machine.id] > 0:
        world.failing_starts[instance.machine.id] -= 1
    elif instance.start and instance.start.token == token and world.now < instance.ended_at:
        world.check_not_busy(instance, "restarted", processes_too=False)
        world.ray.end(instance.raylet, "killed")
        world.ray.start_raylet(instance)

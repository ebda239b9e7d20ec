"""Reads from the GCS which jobs there are, and whose the actors and placement groups are."""

import contextlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.gcs.codec import actor_name, is_housekeeping
from orchestrator.model.text import shown_command
from orchestrator.model.work import Holding, Named, RayJob, Submitted

_POLL_SECONDS = 2.0
_JOBS_A_SECOND = 500  # Each look lists them all.
_JOB_KEY, _SUPERVISOR = b"_ray_internal_job_info_", "_ray_internal_job_actor_"
_ALIVE_ACTOR, _REMOVED_GROUP = 2, 3


class JobWatcher:
    def __init__(self, client: Callable[[], GcsClient | None], post: Callable[[Submitted], None]) -> None:
        self._client, self._post = client, post
        self._lock = threading.Lock()
        self._last: tuple[GcsClient | None, dict[str, RayJob]] = None, {}

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(max(_POLL_SECONDS, len(self._last[1]) / _JOBS_A_SECOND)):
            with contextlib.suppress(GcsError):  # The other watcher tells of that.
                if client := self._client():
                    self._look(client)

    def named(self, with_holdings: bool) -> Named | None:
        """It waits for the GCS."""
        with contextlib.suppress(GcsError):
            if client := self._client():
                return _named(client, self._look(client), with_holdings)
        return None

    def _look(self, client: GcsClient) -> dict[str, RayJob]:
        with self._lock:
            jobs, known = {}, self._last[1] if client is self._last[0] else {}
            for key in client.keys(_JOB_KEY, b"job"):
                job_id = key.removeprefix(_JOB_KEY).decode(errors="replace")
                with contextlib.suppress(
                    ValueError, KeyError, TypeError, AttributeError
                ):  # Anyone can write it.
                    job = known.get(job_id)
                    is_final = job and job.has_ended
                    jobs[job_id] = (
                        job
                        if job and is_final
                        else RayJob.of(job_id, json.loads(client.get(key, b"job") or ""))
                    )
            if (client, jobs) != self._last:
                self._last = client, jobs
                self._post(Submitted(jobs))
            return jobs


def _named(client: GcsClient, submitted: Mapping[str, RayJob], with_holdings: bool) -> Named:
    jobs, job_ids = [job for job in submitted.values() if not job.has_ended], {}
    for driver in client.drivers():
        own_id = driver.id.hex()
        given = (each.value for each in driver.config.metadata if each.key == "job_submission_id")
        job_ids[own_id] = next(given, own_id)
        if job_ids[own_id] == own_id and not (
            driver.is_dead or driver.config.namespace.startswith("_ray_internal")
        ):
            command = shown_command(driver.entrypoint)
            jobs.append(RayJob(own_id, "RUNNING", command, driver.started_ms / 1000, is_submitted=False))
    named = Named(tuple(sorted(jobs, key=lambda job: job.started_at)), dashboard=client.dashboard())
    return _with_holdings(named, client, job_ids) if with_holdings else named


def _with_holdings(named: Named, client: GcsClient, job_ids: Mapping[str, str]) -> Named:
    holdings, supervisors, actors = defaultdict(list), defaultdict(list), defaultdict(list)

    def facts(each: Any, since: float) -> tuple[str, str, str, float, bool]:
        return each.name, each.namespace, job_ids.get(each.job.hex(), each.job.hex()), since, each.detached

    for group in (each for each in client.placement_groups() if each.state != _REMOVED_GROUP):
        holding = Holding("placement group", group.id.hex()[:8], *facts(group, group.times.asked_ns / 1e9))
        for raylet in {bundle.node_id.hex() for bundle in group.bundles}:
            holdings[raylet].append(holding)
    for actor in sorted(client.actors(), key=lambda each: not each.detached):
        if actor.state == _ALIVE_ACTOR:
            actors[raylet := actor.address.node_id.hex()].append(actor_name(actor))
            if actor.name.startswith(_SUPERVISOR):
                supervisors[raylet].append(actor.name.removeprefix(_SUPERVISOR))
            elif not is_housekeeping(actor):
                holdings[raylet].append(
                    Holding("actor", actor.class_name, *facts(actor, actor.started_ms / 1000))
                )
    return replace(named, holdings=holdings, supervisors=supervisors, actors=actors)

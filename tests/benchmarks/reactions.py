"""Reaction times with real Ray and real sshd."""

import contextlib
import statistics
import time

from tests.lab.cluster import Cluster
from tests.lab.hosts import Lab, why_unavailable
from tests.waiting import until

RUNS = 5
# A second reader of the GCS, 20 times as eager as the coordinator, notes when the demand first shows.
SUBMIT_AND_WATCH = """
import json, time, ray
from ray._raylet import GcsClient
from ray.autoscaler.v2.sdk import get_cluster_resource_state
client = GcsClient(ray.init().address_info["gcs_address"])
task = ray.remote(lambda: None).remote()
while not get_cluster_resource_state(client).pending_resource_requests:
    time.sleep(0.01)
seen = time.time()
ray.get(task)
print(json.dumps([seen]))
"""


def first_event(cluster, since, words):
    """By the journal's own time, so that how often we ask does not count."""

    def find():
        events = cluster.peek()["events"]
        return next(
            (e["at"] for e in events if e["at"] > since and words in f"{e['state']}: {e['text']}"), None
        )

    return until(find)


def launch_after_demand(cluster):
    until(lambda: not cluster.workers_now())
    began = time.time()
    (seen,) = cluster.python(SUBMIT_AND_WATCH)
    return first_event(cluster, began, "launching") - seen


def raylet_after_kill(cluster):
    cluster.up()
    worker = cluster.workers[0]
    raylet, began = worker.raylet(), time.time()
    worker.signal("KILL", raylet)
    until(lambda: worker.raylet() not in (None, raylet))
    runs_at = time.time()
    ready_at = first_event(cluster, began, "ready: ")
    return first_event(cluster, began, "start command 1") - began, runs_at - began, ready_at - began


def coordinator_after_kill(cluster):
    pid, began = cluster.status()["coordinator"]["pid"], time.time()
    cluster.head.signal("KILL", pid)
    return first_event(cluster, began, "ready: found alive") - began


def timed(action):
    began = time.time()
    action()
    return time.time() - began


def show(what, seconds):
    print(
        f"{what}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s of {len(seconds)}",
        flush=True,
    )


def with_rays_own_commands(lab, workers, **keys):
    cluster = Cluster(lab, workers, **keys)
    cluster.edit(
        **{key: ["ray stop", value[-1]] for key, value in cluster.config.items() if "start_ray" in key}
    )
    return cluster


def main():
    if reason := why_unavailable():
        raise SystemExit(reason)
    with contextlib.closing(Lab(eases_ray=False)) as lab:
        cluster = with_rays_own_commands(lab, 1, min_workers=0, idle_timeout_minutes=0.05)
        cluster.up()
        show("demand in the GCS to launch", [launch_after_demand(cluster) for _ in range(RUNS)])
        cluster.edit(min_workers=1)
        marks = zip(*(raylet_after_kill(cluster) for _ in range(RUNS)), strict=True)
        for what, seconds in zip(("its start commands", "a new raylet", "ready"), marks, strict=True):
            show(f"raylet killed to {what}", seconds)
        show("coordinator killed to watching again", [coordinator_after_kill(cluster) for _ in range(RUNS)])
    with contextlib.closing(Lab(eases_ray=False)) as lab:
        cluster = with_rays_own_commands(lab, 3, min_workers=48, max_workers=48)
        squatter = cluster.head.listen(6379)
        show("up with the GCS port taken, to exit 1", [timed(lambda: cluster.up(expect=1))])
        cluster.head.signal("KILL", squatter)
        cluster.workers[0].power_off()
        show("up with one of 3 hosts dead, to exit 3", [timed(lambda: cluster.up(expect=3))])

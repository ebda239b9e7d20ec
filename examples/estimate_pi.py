"""Estimates pi on three nodes. Asking for them is what makes the cluster grow."""

import random
import signal
import subprocess

signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it quietly, also during Ray's slow import.

import ray  # noqa: E402
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy  # noqa: E402

NODES = 3
DARTS = 500_000


@ray.remote
def throw_darts():
    hits = sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(DARTS))
    return ray.util.get_node_ip_address(), hits


ray.init(logging_level="warning")
group = ray.util.placement_group([{"CPU": 1}] * NODES, strategy="STRICT_SPREAD")
places = [PlacementGroupSchedulingStrategy(group, index) for index in range(NODES)]
results = ray.get([throw_darts.options(scheduling_strategy=place).remote() for place in places])
for address, hits in sorted(results):
    print(f"{address}: {hits:,} of {DARTS:,} darts hit")
print(f"pi is about {4 * sum(hits for _, hits in results) / (DARTS * NODES):.4f}\n", flush=True)
subprocess.run(["rayfleet", "status"], check=True)  # The group holds its nodes until this script ends.

"""Estimates pi with a task on every node of the cluster."""

import random

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

DARTS = 500_000


@ray.remote
def throw_darts():
    hits = sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(DARTS))
    return ray.util.get_node_ip_address(), hits


ray.init(logging_level="warning")
nodes = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
results = ray.get([throw_darts.options(scheduling_strategy=node).remote() for node in nodes])
for address, hits in sorted(results):
    print(f"{address}: {hits:,} of {DARTS:,} darts hit")
print(
    f"pi is about {4 * sum(hits for _, hits in results) / (DARTS * len(results)):.4f}, from {len(results)} nodes"
)

"""CPU time and memory for each node, as the simulator launches a cluster, watches it and releases it."""

import time
import tracemalloc

from tests.simulator.clusters import kind, types
from tests.simulator.world import World


def life(nodes):
    world = World(
        batches=True, max_workers=nodes, idle_timeout_minutes=0.5, **types(worker=kind(nodes, CPU=1))
    )
    world.ray.floor = [{"CPU": 1}] * nodes
    world.run_until(lambda: world.states() == {"ready": nodes})
    world.run(30)
    world.ray.floor = []
    world.run_until(lambda: not world.cloud.running)
    assert len(world.cloud.instances) == nodes


def main():
    for nodes in (200, 2000):
        began = time.process_time()
        for _ in range(runs := 2000 // nodes):
            life(nodes)
        seconds = (time.process_time() - began) / runs
        tracemalloc.start()
        life(nodes)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{nodes} simulated nodes: "
            f"{seconds / nodes * 1000:.1f} ms and {peak / nodes / 1024:.1f} KB a node",
            flush=True,
        )

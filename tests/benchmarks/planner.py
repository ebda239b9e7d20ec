"""CPU time to plan 10,000 pending requests over 1,000 nodes of 20 types."""

import random
import statistics
import time
from dataclasses import replace

from orchestrator.model.demand import Demand, Request
from orchestrator.policy.scaling import planner
from tests.simulator.clusters import kind, started, types

NODES, TYPES, REQUESTS, RUNS = 1000, 20, 10_000, 7


def cluster():
    sizes = {
        f"type-{n}": kind(
            10_000, NODES // TYPES, CPU=4 * (1 + n % 5), memory=(16 + 8 * n) * 2**30, GPU=n // 15
        )
        for n in range(TYPES)
    }
    world = started(batches=True, max_workers=20_000, idle_timeout_minutes=60, **types(**sizes))
    world.run(10)
    return world


def demand(shapes):
    """Ray merges equal requests, so the work grows with the number of different ones."""
    draw, found = random.Random(0), set()
    while len(found) < shapes:
        memory, gpus = draw.randint(1, 64) * 2**27, draw.random() < 0.1
        found.add(Request.of({"CPU": draw.randint(1, 16) / 4, "memory": memory, "GPU": gpus}))
    return Demand(tuple((request, REQUESTS // shapes) for request in sorted(found, key=str)))


def passes(world, shapes, is_full):
    view = replace(world.coordinator.engine.view)
    nodes = tuple(replace(n, available={}, idle_since=None) if is_full else n for n in view.ray.nodes)
    for _ in range(RUNS):
        view.ray = replace(view.ray, nodes=nodes, demand=demand(shapes))
        began = time.process_time()
        plan = planner.plan(view, world.now)
        yield time.process_time() - began, sum(order.count for order in plan.orders)
        assert sum(each.count for each in plan.pending) == REQUESTS


def main():
    world = cluster()
    for shapes in (1, 20, 100, 1000):
        for is_full in (False, True):
            seconds, launched = zip(*passes(world, shapes, is_full), strict=True)
            print(
                f"planning {REQUESTS} requests of {shapes} shapes over {NODES} "
                f"{'full' if is_full else 'empty'} nodes: "
                f"median {statistics.median(seconds) * 1000:.0f} ms, {launched[0]} launches",
                flush=True,
            )

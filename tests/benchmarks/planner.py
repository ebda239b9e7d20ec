"""The planner's choices beside an exact solver's and Ray's, and the CPU time of a large pass."""

import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from orchestrator.model.demand import Demand, Request
from orchestrator.policy.scaling import planner
from tests.planning import optimum, verdicts
from tests.simulator.clusters import kind, started, types

CASES = int(os.environ.get("RAYFLEET_BENCHMARK_CASES", "1000"))
NODES, TYPES, REQUESTS, RUNS = 1000, 20, 10_000, 7
FIRST_RELEASE = "f07c194"


def beside_ray(seed):
    """With Ray's cost if its nodes could hold all that we serve, and whether they could hold everything."""
    from tests.planning.rays_scheduler import bought_by_ray

    logging.disable(logging.CRITICAL)
    case = verdicts.case_for(seed)
    verdict, rays = verdicts.judge(case), bought_by_ray(case)
    serves_as_much = optimum.Program(case, rays, verdict.waiting).is_feasible()
    return verdict, case.cost(rays) if serves_as_much else None, optimum.Program(case, rays).is_feasible()


def choices():
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(beside_ray, range(CASES), chunksize=4))
    judged = [verdict for verdict, *_ in results]
    assert all(each.is_true for each in judged)
    ratios = [each.cost / each.least for each in judged if each.least]
    both = [(verdict.cost, rays) for verdict, rays, _ in results if rays is not None]
    ours, rays = map(sum, zip(*both, strict=True))
    short, seconds = [each for each in judged if each.waiting], sorted(each.seconds for each in judged)
    over = sum(each.cost for each in judged) / sum(each.least or each.cost for each in judged) - 1
    yield f"{CASES} cases; in {len(short)} of them the limits or the rule on GPUs leave work waiting"
    yield f"against the optimum for the same work: {over:+.2%} in sum, and {max(ratios) - 1:+.0%} at worst"
    yield f"  equal to it in {sum(ratio < 1.0001 for ratio in ratios)} of {len(ratios)} that buy something"
    yield f"against Ray, in the {len(both)} where its nodes hold as much: {ours / rays - 1:+.1%} in sum"
    yield f"  over 10% dearer in {sum(a > 1.1 * b + 1e-9 for a, b in both)}, over 10% cheaper in " + str(
        sum(a < 0.9 * b for a, b in both)
    )
    yield f"  we serve all and its nodes cannot in {sum(not (v.waiting or all_) for v, _, all_ in results)}"
    yield f"  its nodes can and we do not in {sum(bool(v.waiting and whole) for v, _, whole in results)}"
    yield f"work waits though all could be served: {sum(each.could_serve_all for each in short)}"
    yield f"not all could, but one more request could: {sum(each.could_serve_more for each in short)}"
    yield f"a second pass bought more: {sum(each.purchases > 1 for each in judged)}"
    yield f"CPU a case: median {statistics.median(seconds) * 1000:.0f} ms, most {seconds[-1] * 1000:.0f} ms"


def first_release():
    """Its own benchmark, on its own code."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", FIRST_RELEASE], capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        program = "from tests.benchmarks import planner; planner.main()"
        subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)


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
    print(*choices(), f"At {FIRST_RELEASE}:", sep="\n", flush=True)
    first_release()
    print("Now:")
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

"""Cluster files for the simulator."""

from tests.simulator.world import World

CPU = {"CPU": 1}
FOREVER = 10**9


def types(**workers):
    return {"available_node_types": {"ray.head.default": {}, **workers}}


def kind(max_workers=20, min_workers=0, options=None, **resources):
    return {"resources": resources, "max_workers": max_workers, "min_workers": min_workers, **(options or {})}


def slices(accelerator, max_workers=20, min_workers=0):
    config = {"acceleratorType": accelerator, "runtimeVersion": "any"}
    return kind(max_workers, min_workers, {"node_config": config}, CPU=1)


def hosts(count):
    return {
        "provider": {"type": "local", "head_ip": "head", "worker_ips": [f"h{n + 1}" for n in range(count)]}
    }


def started(max_workers=20, idle_timeout_minutes=1, **options):
    world = World(max_workers=max_workers, idle_timeout_minutes=idle_timeout_minutes, **options)
    world.run_until(lambda: world.status()["rollout"] != "working")
    return world


def run_all(world, *works):
    return world.run_until(lambda: all(work.ends_at or work.done for group in works for work in group))

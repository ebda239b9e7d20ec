"""Work that Ray has queued on a node whose free GPUs add up to enough, though no one device has the room.

Ray keeps it there even when another node is free. It moves on only if that sum falls short for a moment.
"""

from collections.abc import Iterator

from orchestrator.model.demand import Need, Request
from orchestrator.model.jobs import Slivers
from orchestrator.model.plan import Plan
from orchestrator.model.view import View
from orchestrator.policy.scaling.bins import SETTLING_SECONDS, is_stuck
from orchestrator.policy.scaling.packing import SLACK

_SMALLEST = 0.0001  # That Ray counts.


def in_the_way(view: View, plan: Plan, now: float) -> Iterator[Slivers]:
    """Of every node that may hold such work, while there is room for it on another."""
    placeable = (
        each.what for each in plan.pending if each.wait.on == "ray" and isinstance(each.what, Request)
    )
    overdue = (each for each in placeable if now - view.pending_since.get(each, now) > SETTLING_SECONDS)
    asked = {pair for request in overdue for pair in Need.of(request).accelerators}
    for raylet in view.ray.nodes if view.ray and asked else ():
        fitting = [
            (amount, name) for name, amount in asked if amount <= raylet.available.get(name, 0) + SLACK
        ]
        if fitting and is_stuck(view, raylet, now):
            amount, name = min(fitting)
            # Small enough that what the devices cannot give of it adds up to less than the request.
            size = max(int(amount / (raylet.total[name] + 1) / _SMALLEST), 1) * _SMALLEST
            count = int((raylet.available[name] - amount + SLACK) / size) + 1
            yield Slivers(raylet.ip, name, round(size, 4), count)

"""The nodes that work can be counted on: those that run, and those on their way."""

from dataclasses import dataclass, replace
from typing import cast

from orchestrator.model.demand import ACCELERATORS
from orchestrator.model.failures import Cause
from orchestrator.model.machines import host_id
from orchestrator.model.nodes import LEAVING, PIPELINE, Node, State
from orchestrator.model.ray_state import RayNode
from orchestrator.model.view import View
from orchestrator.policy import backoff
from orchestrator.policy.node.health import Health, health, is_shut_out, live_raylet
from orchestrator.policy.scaling.packing import Room
from orchestrator.policy.scaling.shapes import Expectation, Shapes
from orchestrator.policy.scaling.weights import cheapest_first

# Ray goes on listing work as pending for a moment after a node has taken it.
SETTLING_SECONDS = 4.0
JUST_ORDERED = "being launched"


@dataclass(eq=False, slots=True)
class Bin:
    """Pending work is counted on `free`, and request_resources on `size`. Neither is ever changed."""

    name: str
    node_type: str
    free: Room
    size: Room
    coming: str | None = None  # What it is doing, until it is in Ray.
    expectation: Expectation | None = None
    is_named: bool = True  # Otherwise it has no machine yet.
    is_idle: bool = False
    is_stuck: bool = False
    is_ordered: bool = False  # By this plan. Such a bin stands for all the `nodes` that have the same load.
    nodes: int = 1
    host_number: int = 0

    @classmethod
    def expected(
        cls, node_type: str, expectation: Expectation, coming: str, number: int, node: Node | None = None
    ) -> "Bin":
        """`node` is on the same machine."""
        shape = expectation.on_host(number, node.machine.id if node else "")
        own = {f"node:{node.host.ip}": 1.0} if node and node.host.ip else {}
        room = Room({**shape.resources, **own}, shape.labels)
        name = host_id(node.machine.id, number) if node else f"a new {node_type} node"
        return cls(name, node_type, room, room, coming, expectation, node is not None, host_number=number)

    @classmethod
    def of_new_machine(
        cls, node_type: str, expectation: Expectation, coming: str, first: Node | None = None
    ) -> list["Bin"]:
        numbers = range(expectation.layout.hosts)
        return [cls.expected(node_type, expectation, coming, number, first) for number in numbers]

    def apart(self) -> list["Bin"]:
        return [replace(self, nodes=1) for _ in range(self.nodes)]


def is_on_its_way(view: View, node: Node) -> bool:
    """A node whose setup will be tried again counts, or each failure would buy another node."""
    if node.state is State.FAILED and node.trouble.failure:
        will_retry = node.trouble.retry_at != backoff.NEVER
        return will_retry and not (is_shut_out(view, node) or node.trouble.failure.cause is Cause.PORT)
    return node.state in PIPELINE


def bins(view: View, shapes: Shapes, now: float) -> list[Bin]:
    """The head and busy nodes come first and then the cheap, which leaves dear idle ones free to go."""
    busy: list[tuple[Node | None, RayNode]] = []
    idle: list[tuple[Node, RayNode]] = []
    coming: list[Bin] = []
    ours, types = set(), view.spec.node_types
    for node in view.nodes.values():
        raylet, node_type = live_raylet(view, node), node.machine.node_type
        ours.add(raylet.id if raylet else None)
        if node.state in LEAVING or (raylet and raylet.draining):
            continue
        if raylet and health(view, node) is not Health.DEAD:
            (busy if raylet.idle_since is None or node.is_head else idle).append((node, raylet))
        elif is_on_its_way(view, node) and not node.is_head and node_type in types:
            expected = node_type, shapes.expect(node_type, node.id), node.state.value
            if node.host.ip:
                coming.append(Bin.expected(*expected, node.host.number, node))
            else:  # Its other hosts become nodes once they have addresses.
                coming += Bin.of_new_machine(*expected, node)
    if view.ray:
        strangers = (n for n in view.ray.nodes if not n.instance_id and n.id not in ours)
        busy += [(None, n) for n in strangers if n.alive and not n.draining]
    for intent in view.intents.values():
        request = intent.request
        hosts = [host for host in request.hosts if host not in intent.arrived]
        for n in range(intent.outstanding if request.node_type in types else 0):
            expectation = shapes.expect(request.node_type, hosts[n] if n < len(hosts) else None)
            doing = f"requested; {intent.error}" if intent.error else "requested"
            coming += Bin.of_new_machine(request.node_type, expectation, doing)
    running = [_running(view, *each, now) for each in sorted(busy, key=lambda each: not each[1].is_head)]
    return running + [_running(view, *each, now) for each in cheapest_first(view, idle)] + coming


def _running(view: View, node: Node | None, raylet: RayNode, now: float) -> Bin:
    available, total = cast(dict[str, float], raylet.available), cast(dict[str, float], raylet.total)
    name, node_type = (node.id, node.machine.node_type) if node else (raylet.ip, "")
    found = Bin(name, node_type, Room(available, raylet.labels, raylet.marks), Room(total, raylet.labels))
    found.host_number = node.host.number if node else 0
    found.is_idle = raylet.idle_since is not None and not raylet.is_head
    found.is_stuck = is_stuck(view, raylet, now)
    return found


def is_stuck(view: View, raylet: RayNode, now: float) -> bool:
    """Some of its accelerators are in use, and Ray has had time to use the rest."""
    steady, total = view.steady_since.get(raylet.id), raylet.total
    if steady is None or now - steady[1] <= SETTLING_SECONDS:
        return False
    return any(raylet.available.get(name, 0) < total[name] for name in ACCELERATORS.intersection(total))

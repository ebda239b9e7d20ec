from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.bindings import bindings
from orchestrator.model.inspection import Inspection, Socket
from orchestrator.policy.node.ports import Clear, Rules, StopLeftover, Taken, Wait, check_ports, with_moves

WORKER = ("ray start --object-manager-port=8076",)


def listener(port, pid=7):
    return Socket(port, True, "me", pid, "nginx")


def verdict(*sockets, commands=WORKER, ray=None, may_move=True, owns_machine=True, patient=True):
    return check_ports(
        commands, Inspection(sockets, ray or {}, cpus=2), Rules(may_move, owns_machine, patient)
    )


def test_free_ports_change_nothing():
    assert verdict(listener(22), listener(10002)) == Clear({})


def test_a_move_skips_ports_that_are_taken_or_needed():
    commands = (f"{WORKER[0]} --node-manager-port=8078",)
    assert verdict(listener(8076), listener(8077), commands=commands).moves == {"--object-manager-port": 8079}


def test_a_passing_connection_is_waited_for_but_not_for_ever():
    passing = Socket(52365, False, "me", 7, "curl")
    assert isinstance(verdict(passing), Wait)
    assert "PID 7 (curl)" in verdict(passing, patient=False).reason


def test_only_this_nodes_ray_is_ever_stopped():
    assert verdict(ray={7: "node"}) == StopLeftover(unmarked_too=False)
    assert verdict(listener(8076), ray={7: "unmarked"}) == StopLeftover(unmarked_too=True)
    assert verdict(ray={7: "unmarked"}) == Clear({})
    assert verdict(listener(8076), ray={7: "other"}).moves
    assert verdict(listener(8076), ray={7: "unmarked"}, owns_machine=False).moves


def test_what_cannot_be_moved_is_refused():
    assert isinstance(verdict(listener(8076), may_move=False), Taken)
    assert isinstance(verdict(listener(52365)), Taken)
    assert isinstance(verdict(listener(6379), commands=("ray start --head --port=6379",)), Taken)
    assert "9998 of the 9998 worker ports" in verdict(*map(listener, range(10002, 20000))).reason


@given(st.sets(st.integers(8070, 8110), max_size=35))
def test_after_any_moves_the_check_finds_nothing_to_do(taken):
    commands = (f"{WORKER[0]} --node-manager-port 8077 --min-worker-port=8080 --max-worker-port=8085",)
    sockets = list(map(listener, taken))
    moved = with_moves(commands, verdict(*sockets, commands=commands).moves)
    assert verdict(*sockets, commands=moved) == Clear({})
    bound = bindings(moved)
    every = [port.number for port in bound.fixed] + list(bound.worker_ports)
    assert len(every) == len(set(every)) == 9

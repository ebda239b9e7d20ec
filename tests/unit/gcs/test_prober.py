"""Against gRPC's own server, on loopback."""

import queue
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from orchestrator.gcs import prober
from orchestrator.gcs.endpoint import Endpoint
from orchestrator.model.ray_state import Answer, ProbeTarget
from tests.waiting import until


class Raylets:
    """One server that answers for any id. The id says how."""

    def __init__(self):
        self.asked, self.thawed = Counter(), threading.Event()
        health = {"Check": grpc.unary_unary_rpc_method_handler(self._check)}
        handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", health)
        self.server = grpc.server(ThreadPoolExecutor(2), [handler])
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        self.server.start()

    def target(self, name, *moved_ports):
        return ProbeTarget(name, name, "127.0.0.1", self.port, moved_ports)

    def _check(self, request, context):
        name = request[2:].decode()
        self.asked[name] += 1
        if name == "replaced":
            context.abort(grpc.StatusCode.NOT_FOUND, "")
        if name == "frozen":
            self.thawed.wait(60)
        return b"\xff" if name == "garbled" else b"\x08\x01"


@pytest.fixture
def raylets():
    yield (made := Raylets())
    made.thawed.set()
    made.server.stop(None).wait()


@pytest.fixture
def start(monkeypatch):
    running = []

    def start(interval, *targets, timeout=60, while_serving=None):
        monkeypatch.setattr(prober, "_OTHERWISE", (interval, interval, 1))
        monkeypatch.setattr(prober, "_WHILE_SERVING", (while_serving or interval,) * 3)
        monkeypatch.setattr(prober, "_TIMEOUT_SECONDS", timeout)
        posted, client = queue.SimpleQueue(), SimpleNamespace(endpoint=Endpoint("127.0.0.1", 1))
        made = prober.Prober(lambda: client, time.time, posted.put)
        running.append((made, run := ThreadPoolExecutor(1).submit(made.run)))
        made.aim({each.node_id: each for each in targets})

        def answers(count):
            return {(each := posted.get(timeout=60)).target.node_id: each.answer for _ in range(count)}

        return SimpleNamespace(aim=made.aim, answers=answers, posted=posted, run=run)

    yield start
    for made, run in running:
        made.stop()
        run.exception(60)


def test_each_raylet_gets_its_own_verdict_and_a_silent_one_holds_up_no_other(raylets, start):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as opened:
        closed.bind(("127.0.0.1", 0))
        closed_port, open_port = closed.getsockname()[1], opened.getsockname()[1]
        moved = raylets.target("moved", open_port), raylets.target("walled", open_port, closed_port)
        dead = ProbeTarget("dead", "dead", "127.0.0.1", closed_port)
        probes = start(600, *map(raylets.target, ("frozen", "well", "replaced")), *moved, dead)
        assert probes.answers(5) == {
            **dict.fromkeys(("well", "moved"), Answer.SERVING),
            **dict.fromkeys(("replaced", "dead"), Answer.REFUSED),
            "walled": Answer.WALLED_OFF,
        }


def test_a_frozen_raylet_is_silent_until_it_answers_again(raylets, start):
    probes = start(0.05, raylets.target("frozen"), timeout=0.2, while_serving=600)
    assert probes.answers(1) == {"frozen": Answer.SILENT}
    raylets.thawed.set()
    assert probes.answers(1) == {"frozen": Answer.SERVING}


def test_a_raylet_that_ends_is_asked_without_waiting_for_the_next_round(raylets, start):
    probes = start(600, raylets.target("well"))
    assert probes.answers(1) == {"well": Answer.SERVING}
    raylets.server.stop(None).wait()
    assert probes.answers(1) == {"well": Answer.REFUSED}


def test_many_raylets_take_no_more_threads_than_one_and_an_old_answer_is_not_posted(raylets, start):
    def threads():
        return {
            each for each in threading.enumerate() if each not in raylets.server._state.thread_pool._threads
        }

    probes = start(0.05, raylets.target("first"))
    probes.answers(1)
    before, names = threads(), [f"n{n}" for n in range(100)]
    probes.aim({name: raylets.target(name) for name in names})
    assert probes.answers(100) == dict.fromkeys(names, Answer.SERVING)
    until(lambda: min(raylets.asked.values()) >= 3)
    assert threads() <= before
    assert probes.posted.empty()

    probes.aim(dict.fromkeys(names) | {"first": raylets.target("first")})
    assert probes.answers(1) == {"first": Answer.SERVING}  # It was aimed at anew.
    rounds = raylets.asked["first"]
    until(lambda: raylets.asked["first"] > rounds + 2)
    asked = raylets.asked.copy()
    until(lambda: raylets.asked["first"] > asked["first"] + 2)
    assert (raylets.asked - asked).keys() == {"first"}


def test_a_fault_of_ours_ends_the_prober(raylets, start):
    assert "HealthReply" in str(start(600, raylets.target("garbled")).run.exception(60))

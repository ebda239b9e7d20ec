"""In the seeded runs, whatever a pass leaves out is worked out after all, and must change nothing."""

import pytest

from orchestrator.coordinator.engine import Engine
from orchestrator.coordinator.planning import Planning
from orchestrator.policy import census
from orchestrator.policy.leaving import retirement
from orchestrator.policy.node import lifecycle
from orchestrator.policy.scaling import planner


class WronglySpared(BaseException):
    """Not an AssertionError, which the tests that break a guard expect."""


def _must_be(found, wanted, what):
    if found != wanted:
        raise WronglySpared(f"{what}:\n{found}\nand not\n{wanted}")


def _check_the_resting(agenda, now, decide):
    """Those that the next walk would pass over."""
    view = agenda._view
    view._catch_up()
    terms = agenda._terms(view)
    for node_id, (left_under, until) in agenda._rests.items():
        if left_under == terms and now < until and node_id not in agenda._changes.ids:
            node = view.nodes[node_id]
            _must_be(node, decide(node, terms), f"{node_id} rests at {now}")


def _steer_all(engine, now, real=Engine._steer_all):
    real(engine, now)
    _check_the_resting(engine._steering, now, lambda node, _: lifecycle.steer(engine.view, node, now))


def _retire(engine, now, real=Engine._retire):
    real(engine, now)
    view = engine.view
    _check_the_resting(
        engine._retiring,
        now,
        lambda node, terms: node if node.is_head else retirement.retire(view, engine.plan, node, terms, now),
    )
    kinds = {node_id: kind for kind, ids in census.census(view).ids.items() for node_id in ids}
    _must_be(kinds, {node.id: census._kind_of(view, node) for node in view.workers}, "the census")


def _plan_after(planning, earlier, now, real=Planning.after):
    plan = real(planning, earlier, now)
    if plan is earlier:
        _must_be(plan, planner.plan(planning._view, now, earlier), f"the plan is kept at {now}")
    return plan


@pytest.fixture(autouse=True)
def _nothing_is_wrongly_spared(request, monkeypatch):
    if "seed" in request.fixturenames:
        monkeypatch.setattr(Engine, "_steer_all", _steer_all)
        monkeypatch.setattr(Engine, "_retire", _retire)
        monkeypatch.setattr(Planning, "after", _plan_after)

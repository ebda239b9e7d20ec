"""`coordinator_address`, against Ray's own server."""

import pytest

from orchestrator.config.diagnostics import Severity
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import LaunchRequest, Machine, Refusal
from orchestrator.model.recipes import setup_recipe
from orchestrator.providers.registry import connect
from tests.clouds.files import HEAD, WORKER, cluster_file, resolved
from tests.contract.coordinator import Coordinator, ids
from tests.reading import read, said


@pytest.fixture
def kind():
    return "pool"


@pytest.fixture
def pool(bare_cloud):
    return bare_cloud


def borrow(client, token, count, **more):
    return client.launch(LaunchRequest(token, WORKER, count, **more))


def test_a_late_release_frees_no_host_that_another_cluster_has_by_now(pool):
    one, two = (resolved(cluster_file(pool, cluster_name=name)) for name in ("one", "two"))
    (old,) = borrow(one, "a", 1).machines
    one.release([old])
    (new,) = borrow(two, "a", 1).machines
    one.release([old])
    one.tag(old, {"rayfleet-closing": "1"})
    assert (new.id, two.machines()) == (old.id, [new])


def test_a_short_pool_gives_what_it_has_and_is_asked_again_soon_however_long_it_was_full(pool):
    other = resolved(cluster_file(pool, cluster_name="other"))
    held = borrow(other, "a", 10).machines
    coordinator = Coordinator(pool, min_workers=3)
    coordinator.run(250)
    assert len(coordinator.nodes()) == 2
    assert "every host of the pool at 10.77.0.1:7000 is in use" in coordinator.engine.view.bars[WORKER].reason
    other.release(held[:1])
    coordinator.run(32)
    assert len(coordinator.nodes()) == 3


def test_a_host_that_has_failed_is_passed_over_while_there_is_another_and_is_not_held(pool):
    client = resolved(cluster_file(pool))
    (first,) = borrow(client, "a", 1).machines
    client.release([first])
    others = borrow(client, "b", 11, avoid=(first.id,)).machines
    assert (first.id in ids(others), ids(pool.instances())) == (False, ids(others))
    assert ids(borrow(client, "c", 1, avoid=(first.id,)).machines) == {first.id}


def test_each_loan_of_a_host_has_its_setup_run_again(pool):
    deployment = Deployment(id="d", spec=resolved(cluster_file(pool)).spec, head=Machine("h", HEAD, "h"))
    first, second = (setup_recipe(deployment, Machine("a", WORKER, "a", token=token)) for token in "12")
    assert first.digest != second.digest


def test_a_server_that_is_away_is_waited_for_and_another_kind_is_named(pool):
    away = connect(read(provider={"type": "local", "coordinator_address": "127.0.0.1:1"}).spec)
    assert ([each.result for each in away.check()], borrow(away, "a", 1).error.refusal) == (
        ["failed"],
        Refusal.RETRY,
    )
    client = resolved(cluster_file(pool))
    assert client.check()[0].detail == "the pool at 10.77.0.1:7000 answers, and has lent 0 hosts"
    pool.nonsense[pool.list_call] = b"<html>"
    assert "is not Ray's coordinator server" in str(borrow(client, "a", 1).error)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"coordinator_address": "COORDINATOR_HOST:COORDINATOR_PORT"}, "expected a host and a port"),
        ({"coordinator_address": "http://host:7000"}, "expected a host and a port"),
        ({"coordinator_address": "10.77.0..1:7000"}, "expected a host and a port"),
        ({"coordinator_address": "10.77.0.1 :7000"}, "expected a host and a port"),
        ({"coordinator_address": "host:7000", "head_ip": "a"}, "every host comes from the pool"),
    ],
)
def test_a_wrong_section_is_named(keys, words):
    assert words in said(read(provider={"type": "local", **keys}), Severity.BLOCKER)

"""What the coordinator relies on, from every provider."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import Expected, LaunchRequest, Outcome
from orchestrator.providers.registry import connect
from orchestrator.providers.sandbox import plugin as sandbox
from tests.clouds.files import WORKER, cluster_file, resolved
from tests.clouds.fixtures import EMULATED
from tests.reading import LOCAL, read


@pytest.fixture(
    params=[
        "local",
        "sandbox",
        *(pytest.param(each, marks=pytest.mark.lab) for each in EMULATED),
    ]
)
def kind(request):
    return request.param


@pytest.fixture
def new_client(kind, request, tmp_path, monkeypatch):
    """Each call gives another client, as another worker process would have."""
    monkeypatch.setattr(sandbox, "sandbox_root", lambda cluster: tmp_path / "private" / cluster)

    def make(cluster="one"):
        if kind in EMULATED:
            cloud = request.getfixturevalue("bare_cloud")
            return resolved(
                cluster_file(cloud, cluster_name=cluster, provider={"cache_stopped_nodes": False})
            )
        provider = LOCAL if kind == "local" else {"type": "sandbox"}
        types = {"head_node_type": "head", "available_node_types": {"head": {}, WORKER: {}}}
        (tmp_path / cluster).mkdir(exist_ok=True)
        return connect(
            read(cluster_name=cluster, provider=provider, **types).spec, HeadFiles(tmp_path / cluster)
        )

    return make


def launch(provider, token, count, first_host=0):
    hosts = tuple(itertools.islice(LOCAL["worker_ips"], first_host, first_host + count))
    reply = provider.launch(LaunchRequest(token, WORKER, count, hosts=hosts))
    assert reply.error is None
    return reply.machines


def running(provider):
    return {
        (m.id, m.token, m.node_type, m.is_head, bool(m.ip))
        for m in provider.machines()
        if m.phase == "up" and not m.is_head
    }


def test_another_client_lists_what_was_launched_and_another_cluster_does_not(new_client):
    machines = launch(new_client(), "a", 2)
    assert running(new_client()) == {(machine.id, "a", WORKER, False, True) for machine in machines}
    assert (len(machines), running(new_client("one*")), running(new_client("two"))) == (2, set(), set())


def test_a_token_never_launches_twice_even_at_the_same_time(new_client):
    clients = [new_client() for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        results = list(
            threads.map(lambda client: {machine.id for machine in launch(client, "a", 2)}, clients)
        )
    assert results == [{entry[0] for entry in running(clients[0])}] * 3
    assert len(results[0]) == 2


def test_a_current_listing_lacks_only_what_is_gone_and_not_expected(new_client):
    provider = new_client()
    known, unanswered, _ = (launch(provider, token, 1, n)[0] for n, token in enumerate("abc"))
    provider.release([known, unanswered], "discard")
    listed = provider.current_machines(Expected(frozenset({known.id}), {"b": 1}))
    assert sorted(listed, key=repr) == sorted(provider.machines(), key=repr)


def test_a_release_touches_only_its_machines_and_can_be_repeated(new_client):
    provider = new_client()
    first, second = launch(provider, "a", 2)
    provider.release([first])
    (third,) = launch(
        provider,
        "b",
        1,
        first_host=2 if first.id not in LOCAL["worker_ips"] else LOCAL["worker_ips"].index(first.id),
    )
    provider.release([first])
    assert {entry[:2] for entry in running(provider)} == {(second.id, "a"), (third.id, "b")}
    outcomes = provider.release([first, second, third])
    assert outcomes == dict.fromkeys({first.id, second.id, third.id}, Outcome())
    assert running(provider) == set()

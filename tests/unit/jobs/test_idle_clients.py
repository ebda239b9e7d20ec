from orchestrator.jobs.idle_clients import IdleClients


def after_a_burst(*names):
    clients = IdleClients()
    for name in names:
        clients.put("first", name, now=0)
    return clients


def left_in(clients, deployment="first"):
    return list(iter(lambda: clients.take(deployment), None))


def test_three_clients_are_kept_and_none_for_another_deployment():
    assert left_in(after_a_burst(*"abcd")) == ["d", "c", "b"]
    assert left_in(after_a_burst(*"ab"), "second") == []


def test_steady_listings_keep_one_client_of_a_burst():
    clients, dropped = after_a_burst(*"abc"), []
    for now in (10, 30, 50):
        clients.put("first", clients.take("first"), now)
        dropped.append(clients.drop_spares(now))
    assert dropped == [False, True, False]
    assert not clients.drop_spares(10_000)
    assert left_in(clients) == ["c"]

"""A class for Ray's NodeProvider interface, in a real child with real Ray."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from orchestrator.config.diagnostics import Severity
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.machines import LaunchRequest, ProviderError, Refusal
from orchestrator.model.masking import hide_secrets_of, masked
from orchestrator.providers.external import link
from orchestrator.providers.registry import connect
from tests.clouds.files import HEAD, WORKER, cluster_file, resolved
from tests.clouds.shop import MODULE
from tests.contract.coordinator import Coordinator, ids
from tests.reading import read, said
from tests.waiting import until


@pytest.fixture
def kind():
    return "external"


@pytest.fixture
def shop(bare_cloud):
    return bare_cloud


def client_of(shop, **provider):
    return connect(read(**cluster_file(shop, provider=provider)).spec)


def test_what_the_class_fills_in_is_used_and_later_commands_ask_it_no_more(shop, tmp_path):
    launcher = resolved(cluster_file(shop))
    (head,) = launcher.launch(LaunchRequest("h", HEAD, 1, is_head=True)).machines
    workers = launcher.launch(LaunchRequest("w", WORKER, 7)).machines
    assert [shop.machines[m.id]["config"].get("role") for m in (head, workers[0])] == ["may-launch", None]
    assert (len(workers), launcher.spec.node_types[WORKER].all_resources) == (7, {"CPU": 2})
    later = client_of(shop)
    assert (len(later.machines()), later.for_head(head).auth.ssh_private_key) == (8, f"{tmp_path}/shop-key")
    assert (shop.calls["bootstrap"], shop.accounts, len(shop.pids)) == (1, {"shopper"}, 1)


def test_our_own_process_never_imports_ray(shop, tmp_path):
    program = (
        "import sys; from tests.clouds.files import resolved; "
        f"resolved({cluster_file(shop)!r}).machines(); assert 'ray' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert shop.calls["list"] == 1


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("shop_provider.WithRunner", "has a command runner of its own"),
        ("shop_provider.WithoutUpdaters", "sets `disable_node_updaters`"),
        ("ray.autoscaler.batching_node_provider.BatchingNodeProvider", "start Ray by themselves"),
        ("json.JSONDecoder", "is no NodeProvider: it lacks non_terminated_nodes"),
        ("not_installed.Provider", "cannot load not_installed.Provider .*No module named 'not_installed'"),
    ],
)
def test_a_class_that_cannot_be_used_is_refused_before_anything_is_made(shop, module, words):
    with pytest.raises(ProviderError, match=words) as raised:
        client_of(shop, module=module).resolve()
    assert (raised.value.refusal, shop.calls) == (Refusal.FATAL, {})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "must name a class"),
        ({"module": "a.B", "disable_node_updaters": True}, "start Ray by themselves"),
    ],
)
def test_the_file_alone_shows_some_of_that(keys, words):
    reading = read(provider={"type": "external", "its_own_key": 1, **keys})
    assert (words in said(reading, Severity.BLOCKER), "its_own_key" in said(reading)) == (True, False)


def test_its_secrets_are_masked():
    provider = {
        "type": "external",
        "module": "a.B",
        "api_key": "abcd-1234",
        "login": {"password": "wxyz-5678"},
    }
    hide_secrets_of(read(provider=provider).spec, {})
    assert masked("a.B: abcd-1234, wxyz-5678") == "a.B: ***, ***"


def test_with_no_key_for_the_head_nothing_is_launched(shop):
    with pytest.raises(ProviderError, match=r"set `auth\.ssh_private_key`"):
        client_of(shop, module="shop_provider.WithoutKey").resolve()


def test_check_loads_the_class_and_calls_nothing(shop):
    assert [each.result for each in client_of(shop).check()] == ["ok", "unknown"]
    assert [each.result for each in client_of(shop, module="shop_provider.WithRunner").check()] == ["failed"]
    assert shop.calls == {}


def test_commands_that_the_class_adds_run_and_what_is_not_taken_is_named(shop):
    client = resolved(
        cluster_file(shop, provider={"module": "shop_provider.AddsToSetup"}, setup_commands=["own"])
    )
    assert client.spec.node_types[WORKER].commands.setup == ("own", "mount the shop's disk")
    assert client.warnings == [
        "the provider's changes to `file_mounts` have no effect; make them in the file"
    ]


def test_calls_never_overlap_and_a_blocking_create_is_neither_given_up_nor_repeated(shop, monkeypatch):
    client, request, go = resolved(cluster_file(shop)), LaunchRequest("a", WORKER, 1), threading.Event()
    client.machines()
    shop.hooks["create"].append(go.wait)
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.5)
    until(lambda: client.launch(request).error.is_awaited and shop.calls["create"])
    before = shop.calls.total()
    with ThreadPoolExecutor() as threads, pytest.raises(ProviderError, match="its `create` has not returned"):
        threads.submit(connect(client.spec).machines).result()
    assert shop.calls.total() == before
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 60)
    go.set()
    assert (ids(client.launch(replace(request, attempt=1)).machines), shop.calls["create"]) == (
        set(shop.machines),
        1,
    )


def test_a_child_that_dies_in_a_create_is_replaced_and_listings_settle_the_launch(shop):
    coordinator = Coordinator(shop, min_workers=2)
    coordinator.run(1, until=lambda: True)
    shop.late_listings = 3
    shop.hooks["create"].append(lambda: subprocess.run(["kill", "-KILL", *map(str, shop.pids)], check=True))
    coordinator.restart()
    coordinator.run(60)
    assert (shop.calls["create"], len(shop.pids), coordinator.nodes()) == (1, 2, set(shop.machines))


def test_a_launch_that_another_machine_may_have_sent_waits_for_listings_first(shop, tmp_path):
    launcher, request = resolved(cluster_file(shop)), LaunchRequest("eager", WORKER, 1)
    shop.late_listings = 3
    assert launcher.launch(request).error.refusal is Refusal.RETRY
    on_head = connect(launcher.spec, HeadFiles(tmp_path / "head"))
    replies = [on_head.launch(replace(request, attempt=n)) for n in (1, 2, 3)]
    assert ([len(each.machines) for each in replies], shop.calls["create"]) == ([0, 0, 1], 1)
    assert "shopper-on-head" in shop.accounts


def test_a_silent_partial_fill_and_a_refusal_are_settled_and_the_rest_comes_later(shop):
    coordinator = Coordinator(shop, min_workers=4)
    shop.quota = 3
    coordinator.run(80)
    assert (len(coordinator.nodes()), shop.calls["create"]) == (3, 2)
    assert coordinator.engine.view.bars[WORKER].reason.endswith("quota: the shop has none for you")
    shop.quota = None
    coordinator.run(40)
    assert len(shop.machines) == len(coordinator.nodes()) == 4


def test_a_machine_that_goes_during_a_listing_is_left_out_but_no_other_failure_hides_one(shop):
    client = resolved(cluster_file(shop, provider={"asks": True}))
    gone, staying = client.launch(LaunchRequest("a", WORKER, 2)).machines
    shop.hooks["list"].append(lambda: shop.machines.pop(gone.id, None))
    assert client.machines() == [staying]
    shop.denied.add("get")
    with pytest.raises(ProviderError, match="HTTP Error 403"):
        client.machines()


def test_one_refused_release_holds_up_no_other_and_no_disk_is_lost_unasked(shop):
    client = resolved(cluster_file(shop))
    machines = client.launch(LaunchRequest("a", WORKER, 3)).machines
    assert "cannot stop a machine" in str(client.release(machines[:1], "keep")[machines[0].id].error)
    shop.protected.add(machines[0].id)
    assert [bool(each.error) for each in client.release(machines).values()] == [True, False, False]
    assert list(shop.machines) == [machines[0].id]


def test_ids_go_back_to_the_class_as_it_gave_them(shop):
    client = resolved(cluster_file(shop, provider={"module": "shop_provider.WithNumbers"}))
    (machine,) = client.launch(LaunchRequest("a", WORKER, 1)).machines
    client.tag(machine, {"rayfleet-launch": "b"})
    (tagged,) = client.machines()
    assert (tagged.token, client.release([tagged])[machine.id].error, shop.instances()) == ("b", None, [])


def test_a_module_that_is_installed_again_is_loaded_again(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(shutil.copytree(MODULE, tmp_path / "site")))
    client = resolved(cluster_file(shop))
    client.machines()
    file = tmp_path / "site/shop_provider.py"
    file.write_text(file.read_text().replace("account=self.account", "account='new'"))
    client.machines()
    assert shop.accounts == {"shopper", "new"}

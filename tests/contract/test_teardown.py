"""`down` and the head's launch, with the real SDKs against faulty clouds, no hosts, and waits skipped."""

import re
import time

import pytest

from orchestrator.coordinator.intents import Intents
from orchestrator.coordinator.journal import Journal
from orchestrator.launcher.bill import Bill
from orchestrator.launcher.down import take_down
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head_launch import HeadLaunch, launch_journal
from orchestrator.model.audience import Audience, Clock
from orchestrator.model.machines import LaunchRequest, Outcome, Refusal
from orchestrator.providers.cloud import STOPPED_MACHINES
from tests.clouds.files import HEAD, WORKER, cluster_file, resolved
from tests.clouds.fixtures import EMULATED
from tests.contract.coordinator import Coordinator

CACHING = {"provider": {"cache_stopped_nodes": True}}


class User(Audience):
    """With logins that always work."""

    def __init__(self, config):
        self.bill, self.said, self.waited = Bill(resolved(config)), [], 0
        self.say = self.warn = self.said.append
        self.clock = Clock(lambda: time.time() + self.waited, self._skip)

    def _skip(self, seconds):
        self.waited += seconds

    def stop_launches(self, head):
        return (), True

    def vacate(self, machines):
        return {}

    def keep_results(self):
        return ""

    def forget_head(self, head):
        pass

    def up(self, workers=0, **node):
        client = self.bill.client
        intents = Intents(launch_journal(client.spec), client.spec.traits.longest_lag)
        head = HeadLaunch(self.bill, intents, self, self.clock).acquire()
        request = LaunchRequest("workers", WORKER, workers, tried=(STOPPED_MACHINES,))
        return head, *(client.launch(request).machines if workers else ())

    def down(self, terminate=False):
        take_down(self.bill, self, Journal(None), self, self.clock, terminate)


@pytest.fixture(autouse=True)
def _no_pauses_between_quick_tries(monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", type("Time", (), {"sleep": staticmethod(lambda seconds: None)}))


def states(cloud):
    return {vm.id: vm.state for vm in cloud.instances()}


def test_one_refusal_keeps_no_other_machine_from_being_stopped_or_terminated(bare_cloud):
    user = User(cluster_file(bare_cloud, spot=True, **CACHING))
    head, protected, other = user.up(2)
    bare_cloud.protected.add(protected.id)
    outcomes = user.bill.client.release([head, protected, other])
    assert outcomes.pop(protected.id).error.refusal is Refusal.FATAL
    assert outcomes == {head.id: Outcome(is_kept=True), other.id: Outcome()}
    assert states(bare_cloud) == {head.id: "stopped", protected.id: "running"}


@pytest.mark.parametrize("kind", EMULATED)
def test_down_leaves_nothing_on_any_provider_though_replies_are_lost(bare_cloud):
    user = User(cluster_file(bare_cloud))
    user.up(3)
    bare_cloud.drop_chance = 0.1
    user.down(terminate=True)
    assert (bare_cloud.instances(), getattr(bare_cloud, "parts", list)()) == ([], [])


def test_down_releases_the_rest_names_the_one_and_finishes_when_it_is_run_again(bare_cloud):
    user = User(cluster_file(bare_cloud))
    _, protected, _ = user.up(2)
    bare_cloud.protected.add(protected.id)
    with pytest.raises(
        LaunchError, match=rf"1 machine could not be removed; run `down` again:\n  {protected.id}: "
    ):
        user.down(terminate=True)
    assert states(bare_cloud) == {protected.id: "running"}
    assert (
        f"1 machine still running: {protected.id}. That costs money until `rayfleet down f`"
        in user.bill.text("f")
    )
    bare_cloud.protected.clear()
    user.down(terminate=True)
    assert (states(bare_cloud), "still running" in user.bill.text("f")) == ({}, False)


@pytest.mark.parametrize("kind", ["gcp"])
def test_down_waits_out_the_limit_on_concurrent_operations(bare_cloud):
    user = User(cluster_file(bare_cloud))
    user.up(2)
    bare_cloud.has_too_many_operations, bare_cloud.throttled["instances.delete"] = True, 30
    user.down()
    assert states(bare_cloud) == {}


@pytest.mark.parametrize("kind", ["gcp"])
def test_down_works_while_a_zone_elsewhere_is_down_and_says_where_it_could_not_look(bare_cloud):
    User(cluster_file(bare_cloud)).up(2)
    bare_cloud.zones_down, user = {"asia-east1-a"}, User(cluster_file(bare_cloud))
    user.down()
    assert (states(bare_cloud), "other zones" in user.said[-1]) == ({}, True)


class Declined(Exception):
    pass


def decline(question):
    raise Declined(question)


def test_a_stopped_head_that_cannot_be_started_is_replaced_only_on_a_yes(bare_cloud):
    config = cluster_file(bare_cloud, **CACHING)
    (old,) = (user := User(config)).up()
    user.down()
    bare_cloud.capacity[old.zone], user = 0, User(config)
    user.confirm = decline
    with pytest.raises(Declined):
        user.up()
    assert states(bare_cloud) == {old.id: "stopped"}
    assert re.search(
        f"{old.id} cannot be started.*(InsufficientInstanceCapacity|POOL_EXHAUSTED)", user.said[-1]
    )

    time.sleep(1)  # EC2 gives launch times in whole seconds.
    (new,) = (user := User(config)).up()
    user.down()
    bare_cloud.capacity.clear()
    assert (new.id != old.id, User(config).up()[0].id) == (True, new.id)


@pytest.mark.parametrize("kind", ["aws"])
def test_only_machines_that_our_key_opens_are_started_again(bare_cloud, tmp_path, monkeypatch):
    config = cluster_file(bare_cloud, **CACHING)
    old_head, old_worker = (user := User(config)).up(1)
    user.down()
    monkeypatch.setenv("HOME", str(tmp_path / "second laptop"))
    (head,) = (user := User(config)).up()
    assert (head.key_name, states(bare_cloud)[old_head.id]) == ("ray-autoscaler_1_us-west-2", "stopped")
    assert any(f"{old_head.id} has the key pair {old_head.key_name}" in line for line in user.said)
    assert user.bill.client.launch(LaunchRequest("a", WORKER, 1)).machines == ()
    user.down()
    monkeypatch.setenv("HOME", str(tmp_path))
    user = User(config)
    assert user.up()[0].id == old_head.id
    assert [m.id for m in user.bill.client.launch(LaunchRequest("b", WORKER, 1)).machines] == [old_worker.id]


def test_up_and_down_wait_out_listings_that_are_throttled_for_longer_than_the_quick_tries(bare_cloud):
    user = User(cluster_file(bare_cloud))
    bare_cloud.throttled[bare_cloud.list_call] = 20
    user.up(1)
    user.stop_launches = lambda head: (bare_cloud.throttled.update({bare_cloud.list_call: 60}) or (), True)
    user.down(terminate=True)
    assert (states(bare_cloud), user.waited > 30) == ({}, True)


def test_a_head_whose_successor_is_over_quota_keeps_its_disk_and_can_be_had_back(bare_cloud):
    config = cluster_file(bare_cloud, provider={"cache_stopped_nodes": False})
    old, worker = User(config).up(1)
    larger = cluster_file(bare_cloud, provider={"cache_stopped_nodes": False})
    larger["available_node_types"][HEAD]["node_config"] = bare_cloud.node_config(size=1)
    bare_cloud.quota, user = 1, User(larger)
    with pytest.raises(LaunchError, match="over quota"):
        user.up()
    assert states(bare_cloud) == {old.id: "stopped", worker.id: "running"}
    disks, machines = user.bill.text("f").splitlines()
    assert (old.id in disks, worker.id in machines) == (True, True)

    bare_cloud.quota = None
    assert User(config).up()[0].id == old.id
    (new,) = User(larger).up()
    assert states(bare_cloud) == {new.id: "running", worker.id: "running"}


def test_an_up_that_died_before_the_reply_leads_the_next_to_the_same_head_though_listings_lag(bare_cloud):
    first = User(cluster_file(bare_cloud, provider={"cache_stopped_nodes": False}))
    launch = first.bill.client.launch

    def interrupted(request):
        launch(request)
        raise KeyboardInterrupt

    bare_cloud.late_listings, first.bill.client.launch = 5, interrupted
    with pytest.raises(KeyboardInterrupt):
        first.up()
    assert "a launch was under way" in first.bill.text("f")
    (head,) = User(cluster_file(bare_cloud, provider={"cache_stopped_nodes": False})).up()
    assert (
        list(states(bare_cloud)),
        bare_cloud.calls["TerminateInstances"] + bare_cloud.calls["instances.delete"],
    ) == ([head.id], 0)


def test_stopped_machines_are_shown_and_removed_once_their_node_config_has_changed(bare_cloud):
    first = Coordinator(bare_cloud, min_workers=2, **CACHING)
    first.run(7)
    first.provider.release([node.machine for node in first.engine.view.workers])
    same = Coordinator(bare_cloud, **CACHING)
    same.run(7)
    assert {machine.id for machine in same.engine.view.stopped} == first.nodes() == set(states(bare_cloud))
    Coordinator(bare_cloud, **CACHING, worker=bare_cloud.node_config(size=1)).run(7)
    assert states(bare_cloud) == {}

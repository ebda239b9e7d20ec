"""`eager_launch`, and the reads before a launch, with the real SDKs against faulty clouds and no hosts."""

import threading
from collections import Counter

import pytest

from orchestrator.launcher.eager_launch import EagerLaunch
from orchestrator.launcher.head_launch import HeadLaunch, head_intents, launch_journal
from orchestrator.launcher.plan import plan
from orchestrator.launcher.update import Update
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import ProviderError
from orchestrator.providers import tags
from orchestrator.providers.registry import connect
from tests.clouds.files import cluster_file, resolved
from tests.contract.coordinator import Coordinator
from tests.contract.test_teardown import User
from tests.reading import read
from tests.waiting import until


class EagerUser(User):
    def launch(self):
        """Until every launch is settled."""
        spec = self.bill.client.spec
        self.workers = EagerLaunch(self.bill, journal := launch_journal(spec), self, self.clock, True)
        launch = HeadLaunch(self.bill, head_intents(spec, journal), self, self.clock, workers=self.workers)
        self.head = launch.acquire()
        until(lambda: self.clock.sleep(0.2) or not self.workers.advance())
        return self


def eager_file(cloud, count, caches=False):
    return cluster_file(cloud, count, provider={"cache_stopped_nodes": caches})


def workers_of(cloud):
    return {vm.id: vm for vm in cloud.running() if vm.tags["ray-node-type"] == "worker"}


def adopt(cloud, user, count):
    coordinator = Coordinator(cloud, min_workers=count, provider={"cache_stopped_nodes": False})
    handed = {"eager_orders": user.workers.hand_over(user.head)}
    stored = coordinator.deployment.model_copy(update=handed).model_dump_json()
    coordinator.deployment = Deployment.parse(stored.encode())
    coordinator.restart()
    coordinator.engine.view.ray = None  # As on a new head.
    coordinator.engine.decide(coordinator.now)
    return coordinator


def test_a_lost_reply_and_a_full_zone_give_one_minimum_which_the_coordinator_adopts_unlisted(bare_cloud):
    cloud, user = bare_cloud, EagerUser(eager_file(bare_cloud, 4))
    user.say = lambda text: "beside the head" in text and cloud.lost.update(_bulk_call(cloud))
    cloud.capacity = {cloud.zones[0]: 3}
    user.launch()
    workers = workers_of(cloud)
    assert (sorted(Counter(vm.zone for vm in workers.values()).values()), +cloud.lost) == ([2, 2], {})
    if cloud.kind == "gcp":
        assert {vm.tags["rayfleet-home"] for vm in workers.values()} == {user.head.zone}
    cloud.late_listings = 100
    for name in workers:
        cloud.hide(name)
    coordinator = adopt(cloud, user, 4)
    assert [node.lease.is_unused for node in coordinator.engine.view.workers] == [True] * 4
    coordinator.restart()
    coordinator.run(15)
    assert workers_of(cloud).keys() == workers.keys()


def _bulk_call(cloud):
    return ["instances.bulkInsert" if cloud.kind == "gcp" else cloud.create_call]


@pytest.mark.parametrize("kind", ["tpu", "azure", "external"])
def test_the_coordinator_adopts_the_minimum_on_the_other_providers_too(bare_cloud):
    user = EagerUser(eager_file(bare_cloud, 3)).launch()
    bought, coordinator = set(workers_of(bare_cloud)), adopt(bare_cloud, user, 3)
    coordinator.run(30)
    assert (len(bought), coordinator.nodes(), set(workers_of(bare_cloud))) == (3, bought, bought)


def test_a_quota_gives_what_fits_and_the_coordinator_buys_the_rest_when_it_can(bare_cloud):
    bare_cloud.quota, bare_cloud.fills_quota = 3, False
    user = EagerUser(eager_file(bare_cloud, 4)).launch()
    first, bare_cloud.quota = workers_of(bare_cloud).keys(), None
    coordinator = adopt(bare_cloud, user, 4)
    coordinator.run(7)
    assert (len(first), len(workers_of(bare_cloud)), first < coordinator.nodes()) == (2, 4, True)


def test_giving_back_stops_those_that_were_stopped_and_terminates_the_new(bare_cloud):
    (user := User(eager_file(bare_cloud, 0, caches=True))).up(1)
    (old,) = workers_of(bare_cloud)
    user.down()
    user = EagerUser(eager_file(bare_cloud, 2, caches=True)).launch()
    assert (len(workers_of(bare_cloud)), old in workers_of(bare_cloud)) == (2, True)
    user.workers.give_back()
    assert {vm.id: vm.state for vm in bare_cloud.instances()} == {user.head.id: "running", old: "stopped"}
    assert launch_journal(user.bill.client.spec).launches() == []


def test_none_is_given_back_once_another_up_has_got_through(bare_cloud):
    user = EagerUser(eager_file(bare_cloud, 1)).launch()
    user.bill.client.tag(user.head, {tags.STATUS: tags.UP_TO_DATE})
    user.bill.machines()
    user.workers.give_back()
    assert len(workers_of(bare_cloud)) == 1


@pytest.mark.parametrize("kind", ["aws"])
def test_plan_says_when_they_are_bought_and_the_flag_wins_over_the_file(bare_cloud):
    spec = read(**cluster_file(bare_cloud, 2, rayfleet={"eager_launch": True})).spec
    reasons = [plan(spec, Update(eager=flag)).changes[1].reason for flag in (None, False)]
    assert reasons == ["its minimum is 2 nodes, bought together with the head", "its minimum is 2 nodes"]
    assert not Update(eager=True).is_eager(read().spec)  # Private hosts are not bought.


def calls_of(cloud, action):
    cloud.calls.clear()
    result = action()
    return result, Counter({name: count for name, count in cloud.calls.items() if name != "token"})


def test_reading_ahead_makes_the_same_calls_side_by_side_and_gives_the_same_spec(bare_cloud):
    config = cluster_file(bare_cloud, 1)
    resolved(config)  # It sets the account up.
    client = connect(read(**config).spec)
    spec, in_series = calls_of(bare_cloud, client.resolve)
    first = set(in_series) - {"DescribeSecurityGroups"}  # That needs the subnets' answer.
    all_at_once, waiting = threading.Barrier(len(first)), set(first)

    def meet(name):
        with bare_cloud.lock:
            is_first = name in waiting
            waiting.discard(name)
        if is_first:
            all_at_once.wait(60)

    for name in first:
        bare_cloud.hooks[name].append(lambda name=name: meet(name))
    client = connect(read(**config).spec)
    assert calls_of(bare_cloud, lambda: client.look_ahead() or client.resolve()) == (spec, in_series)
    assert not all_at_once.broken


def test_reading_ahead_creates_nothing_and_leaves_the_error_to_resolve(bare_cloud):
    denied = {"aws": "DescribeSubnets", "gcp": "subnetworks.list"}[bare_cloud.kind]
    bare_cloud.denied.add(denied)
    client = connect(read(**cluster_file(bare_cloud)).spec)
    client.look_ahead()
    with pytest.raises(ProviderError, match=denied):
        client.resolve()
    assert all(
        name.startswith(("Describe", "Get")) or ".get" in name or "list" in name.lower() or name == "token"
        for name in bare_cloud.calls
    )

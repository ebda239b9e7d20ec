"""Each cloud's prices, through its real SDK."""

import json
import threading
from types import SimpleNamespace

import boto3
import pytest
import tenacity

from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.prices import PriceLookup
from orchestrator.model.machines import Machine
from orchestrator.providers.aws.api import Api as AwsApi
from orchestrator.providers.gcp import api as google_api
from orchestrator.providers.registry import connect
from tests.clouds.files import HEAD, WORKER, cluster_file, on_head, resolved
from tests.clouds.google_prices import CORE, RAM, SPOT_SHARE, T4, sku
from tests.reading import read
from tests.waiting import until

pytestmark = pytest.mark.lab
only_aws, only_gcp = (pytest.mark.parametrize("kind", [name]) for name in ("aws", "gcp"))
N1_STANDARD_2 = 2 * CORE + 7.5 * RAM
ON_DEMAND = {"aws": 0.096, "gcp": pytest.approx(N1_STANDARD_2)}


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    for api in (AwsApi, google_api.Api):
        monkeypatch.setattr(api.call.retry, "wait", tenacity.wait_none())


def spec_of(cloud, settings=None, **configs):
    configs = configs or {"plain": cloud.node_config(), "spot": cloud.node_config(spot=True)}
    types = {
        name: {"node_config": each, "min_workers": 1, "max_workers": 2} for name, each in configs.items()
    }
    keys = {"available_node_types": types, "head_node_type": next(iter(types)), "max_workers": 40}
    return read(provider=cloud.provider(), rayfleet=settings or {}, **keys).spec


def prices_of(cloud, **configs):
    spec = spec_of(cloud, **configs)
    return connect(spec).prices(list(spec.node_types))


@pytest.mark.parametrize("page", [1, 5000])
def test_on_demand_and_spot_prices_are_found_on_any_page_and_nothing_is_made(bare_cloud, kind, page):
    bare_cloud.price_page = page
    prices = prices_of(bare_cloud)
    plain, spot = prices.found["plain"], prices.found["spot"]
    assert (plain.hourly, plain.is_spot, prices.why_unknown) == (ON_DEMAND[kind], False, {})
    assert (spot.hourly, spot.is_spot) == (0.04, True)  # Of the dearer of the file's two zones.
    assert spot.by_zone[bare_cloud.zones[0]] == {"aws": 0.03, "gcp": 0.04}[kind]
    assert (bare_cloud.calls[bare_cloud.price_call] > 1) == (page == 1)
    assert set(bare_cloud.calls) <= {bare_cloud.price_call, bare_cloud.spot_call, "token", "machineTypes.get"}


def test_the_heads_own_identity_may_refresh_spot_prices(bare_cloud, kind, monkeypatch):
    head = on_head(
        bare_cloud,
        resolved(cluster_file(bare_cloud, spot=True, provider={"cache_stopped_nodes": False})),
        monkeypatch,
    )
    bare_cloud.set_spot_price(0.07)
    prices = head.prices([HEAD, WORKER])
    assert prices.found[WORKER].hourly == 0.07
    assert (HEAD in prices.why_unknown) == (kind == "aws")  # Its role has no right to the Price List.


def test_a_refusal_is_the_reason_and_is_not_asked_for_again(bare_cloud):
    bare_cloud.denied.add(bare_cloud.price_call)
    configs = {
        "a": bare_cloud.node_config(0),
        "b": bare_cloud.node_config(1),
        "spot": bare_cloud.node_config(spot=True),
    }
    prices = prices_of(bare_cloud, **configs)
    assert (list(prices.found), bare_cloud.calls[bare_cloud.price_call]) == (["spot"], 1)
    assert all(bare_cloud.price_call in prices.why_unknown[name] for name in "ab")


def test_throttling_and_a_lost_reply_are_waited_out(bare_cloud, kind):
    bare_cloud.throttled[bare_cloud.price_call], bare_cloud.lost[bare_cloud.spot_call] = 2, 1
    found = prices_of(bare_cloud).found
    assert (found["plain"].hourly, found["spot"].hourly) == (ON_DEMAND[kind], 0.04)


def test_nonsense_is_never_a_price(bare_cloud, kind):
    from tests.clouds.aws_prices import product

    def listed(*dollars):
        if kind == "aws":
            return {"PriceList": [product({"instanceType": "m5.large"}, each) for each in dollars]}
        rows = [
            sku(f"N1 Predefined Instance {p} running in Americas", 1)
            for p in ("Core", "Ram")
            for _ in dollars
        ]
        for row, each in zip(rows, dollars * 2, strict=True):
            row["pricingInfo"][-1]["pricingExpression"]["tieredRates"][0]["unitPrice"]["units"] = each
        return {"skus": rows}

    endless = {"PriceList": [], "NextToken": "again", "nextPageToken": "again"}
    replies = [b"<html>Please log in</html>", b"", b"[1]", {"PriceList": ["{"], "skus": [None]}, {}, endless]
    replies += [
        listed(*each) for each in (["0"], ["-1"], ["NaN"], ["Infinity"], ["free"], [None], ["1", "2"])
    ]
    client = connect(spec_of(bare_cloud))
    for reply in replies:
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        bare_cloud.nonsense = dict.fromkeys((bare_cloud.price_call, bare_cloud.spot_call), body)
        prices = (client if kind == "aws" else connect(client.spec)).prices(["plain", "spot"])
        assert (prices.found, set(prices.why_unknown)) == ({}, {"plain", "spot"}), reply
    bare_cloud.nonsense = {bare_cloud.price_call: json.dumps(listed("1")).encode()}
    assert prices_of(bare_cloud).found["plain"].hourly == {"aws": 1, "gcp": 9.5}[kind]


@only_aws
def test_aws_prices_follow_the_template_the_tenancy_and_the_subnets(bare_cloud):
    client = boto3.session.Session().client("ec2", "us-west-2")
    client.create_launch_template(LaunchTemplateName="big", LaunchTemplateData={"InstanceType": "m5.xlarge"})
    prices = prices_of(
        bare_cloud,
        template={"LaunchTemplate": {"LaunchTemplateName": "big", "Version": 1}},
        dedicated={"InstanceType": "m5.large", "Placement": {"Tenancy": "dedicated"}},
        metal={"InstanceType": "m5.metal"},
        anywhere=bare_cloud.node_config(spot=True) | {"SubnetIds": ["subnet-1"]},
        host={"InstanceType": "m5.large", "Placement": {"Tenancy": "host"}},
        unlisted={"InstanceType": "m9.large"},
    )
    hourly = {name: each.hourly for name, each in prices.found.items()}
    assert hourly == {"template": 0.192, "dedicated": 0.1056, "metal": 4.608, "anywhere": 0.09}
    assert prices.why_unknown == {
        "host": "a dedicated host or a capacity block has no price by the hour",
        "unlisted": "the cloud lists no price for m9.large",
    }


@only_gcp
def test_a_google_machine_costs_its_cores_its_memory_and_its_gpus(bare_cloud):
    def with_gpus(model, **more):
        return bare_cloud.node_config(**more) | {
            "guestAccelerators": [{"acceleratorType": model, "acceleratorCount": 2}]
        }

    named = {
        name: {"machineType": name}
        for name in ("n2d-standard-2", "c2-standard-4", "e2-small", "t2a-standard-2")
    }
    gpus = {
        "gpu": with_gpus("nvidia-tesla-t4"),
        "spot": with_gpus("nvidia-tesla-t4", spot=True),
        "new": with_gpus("nvidia-x9"),
    }
    prices = prices_of(bare_cloud, **named, **gpus)
    assert {name: each.hourly for name, each in prices.found.items()} == pytest.approx(
        {
            "n2d-standard-2": 2 * 0.027502 + 7.5 * 0.003686,
            "c2-standard-4": 4 * 0.03398 + 15 * 0.00455,
            "e2-small": 0.5 * 0.021811 + 7.5 * 0.002923,
            "gpu": N1_STANDARD_2 + 2 * T4,
            "spot": (N1_STANDARD_2 + 2 * T4) * SPOT_SHARE,
        },
        abs=1e-7,
    )
    assert prices.why_unknown == {
        "t2a-standard-2": "the cloud lists no price for t2a core in us-west1",
        "new": "the cloud lists no price for nvidia-x9 in us-west1",
    }
    assert bare_cloud.calls["skus.list"] == 1


@only_gcp
def test_each_of_googles_two_sources_of_spot_prices_does_without_the_other(bare_cloud, monkeypatch):
    bare_cloud.disabled_apis.add("cloudbilling")
    prices = prices_of(bare_cloud)
    assert prices.found["spot"].hourly == 0.04
    assert "gcloud services enable cloudbilling.googleapis.com" in prices.why_unknown["plain"]
    bare_cloud.disabled_apis.clear()
    bare_cloud.denied.add(bare_cloud.spot_call)
    from_catalogue = pytest.approx(N1_STANDARD_2 * SPOT_SHARE, abs=1e-7)
    assert prices_of(bare_cloud).found["spot"].hourly == from_catalogue

    older = json.loads(google_api.discovery_cache.get_static_doc("compute", "v1"))
    del older["resources"]["advice"]
    real = google_api.discovery_cache.get_static_doc
    monkeypatch.setattr(
        google_api.discovery_cache,
        "get_static_doc",
        lambda name, v: json.dumps(older) if name == "compute" else real(name, v),
    )
    google_api._service.cache_clear()
    google_api._collection.cache_clear()
    assert prices_of(bare_cloud).found["spot"].hourly == from_catalogue


def test_a_launch_goes_on_without_prices_and_hands_them_over_when_they_come(bare_cloud, kind):
    answered, status = threading.Event(), SimpleNamespace(rollout="working", last_event=0)
    bare_cloud.hooks[bare_cloud.price_call].append(lambda: answered.wait(60))
    lookup = PriceLookup(spec_of(bare_cloud))
    lookup.require_room_under_cap()
    assert (lookup.for_deployment().found, lookup.late(status)) == ({}, None)
    assert lookup.estimate(patience=0).hourly_at_minimum is None
    answered.set()
    assert until(lambda: lookup.late(status)).prices.found["plain"].hourly == ON_DEMAND[kind]
    assert lookup.late(status) is None


@only_aws
def test_a_cap_that_cannot_be_kept_is_refused(bare_cloud):
    def refusal(**settings):
        with pytest.raises(UsageError) as error:
            PriceLookup(spec_of(bare_cloud, settings)).require_room_under_cap()
        return str(error.value)

    assert "is $0.23, but the head and the minimum of worker nodes cost $0.232 an hour" in refusal(
        max_hourly_cost=0.23
    )
    bare_cloud.denied.add("GetProducts")
    assert "the price of plain is unknown (AWS GetProducts: " in refusal(max_hourly_cost=9)
    lookup = PriceLookup(spec_of(bare_cloud, {"max_hourly_cost": 3.05, "prices": {"plain": 1}}))
    lookup.require_room_under_cap()
    cost = lookup.estimate()
    assert (cost.hourly_at_minimum, cost.hourly_at_maximum) == (2.04, 3.05)

    def running(digest):
        return [Machine("h", "plain", "", True, launch_digest=digest), *[Machine("w", "plain", "")] * 3]

    lookup.require_room_under_cap(lambda: running(""))  # Nothing is bought, and no work is ended.
    with pytest.raises(
        UsageError, match=r"a new head and the worker nodes that run would be \$4\.00 an hour"
    ):
        lookup.require_room_under_cap(lambda: running("of another node_config"))

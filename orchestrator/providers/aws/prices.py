"""EC2's prices for Linux: on demand from the Price List API, and spot from EC2 itself."""

import json
from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial
from typing import Any

from orchestrator.config.schema import Provider
from orchestrator.model.prices import Price
from orchestrator.providers.aws import catalog
from orchestrator.providers.aws.api import Api
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.pricing import asked_once, bounded, only_price

_PRODUCTS = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]
_TERMS = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_TENANCIES = {"default": "Shared", "dedicated": "Dedicated"}


def price_lookup(api: Api, provider: Provider) -> Callable[[Config], Price]:
    on_demand, spot = (
        asked_once(partial(_on_demand, api, str(provider.region))),
        asked_once(partial(_spot, api)),
    )

    def look_up(written: Config) -> Price:
        if str(provider.region).startswith("cn-"):
            raise fatal("this region's prices are not in dollars")
        config = catalog.with_template(api, written)
        name, tenancy = config.get("InstanceType"), config.get("Placement", {}).get("Tenancy", "default")
        if name is None:
            raise fatal("its node_config names no instance type")
        if catalog.is_spot(config):
            return _dearest_zone(name, spot(name), _zones(provider, config))
        if tenancy not in _TENANCIES or config.get("InstanceMarketOptions", {}).get("MarketType"):
            raise fatal("a dedicated host or a capacity block has no price by the hour")
        # Some bare-metal types are listed only as dedicated.
        found = on_demand(name, _TENANCIES[tenancy]) or ("metal" in name and on_demand(name, "Dedicated"))
        return Price(only_price(found or (), name), name)

    return look_up


def _on_demand(api: Api, region: str, instance_type: str, tenancy: str) -> list[float]:
    terms = {"regionCode": region, "instanceType": instance_type, "tenancy": tenancy, **_TERMS}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    pages = bounded(api.each_page("pricing", "get_products", ServiceCode="AmazonEC2", Filters=filters))
    products = (json.loads(text) for page in pages for text in page["PriceList"])
    return [
        float(rate["pricePerUnit"]["USD"])
        for product in products
        if product["product"]["attributes"]["instanceType"] == instance_type
        for term in product["terms"].get("OnDemand", {}).values()
        for rate in term["priceDimensions"].values()
    ]


def _spot(api: Api, instance_type: str) -> dict[str, float]:
    """By zone. A history that begins now is the prices in force."""
    query = {"InstanceTypes": [instance_type], "ProductDescriptions": _PRODUCTS}
    pages = api.each_page("ec2", "describe_spot_price_history", StartTime=datetime.now(timezone.utc), **query)
    rows = [row for page in bounded(pages) for row in page["SpotPriceHistory"]]
    own = (row for row in rows if row["InstanceType"] == instance_type)
    return {
        row["AvailabilityZone"]: float(row["SpotPrice"]) for row in sorted(own, key=lambda r: r["Timestamp"])
    }


def _zones(provider: Provider, config: Any) -> tuple[str, ...]:
    """Empty for any: a subnet or a placement that the config names may be in another zone."""
    return (
        () if {"SubnetId", "SubnetIds", "NetworkInterfaces", "Placement"} & config.keys() else provider.zones
    )


def _dearest_zone(name: str, listed: dict[str, float], zones: tuple[str, ...]) -> Price:
    by_zone = {zone: only_price([price], f"spot {name}") for zone, price in listed.items() if price}
    possible = (price for zone, price in by_zone.items() if zone in zones or not zones)
    return Price(only_price([max(possible, default=0)], f"spot {name}"), name, True, by_zone)

"""Azure's retail prices, which need no sign-in."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from azure.core import PipelineClient
from azure.core.rest import HttpRequest, HttpResponse

from orchestrator.model.prices import Price
from orchestrator.providers.azure.api import exchange
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import patiently
from orchestrator.providers.pricing import asked_once, bounded, only_price

_OTHER_PRODUCTS = (" Win", "Cloud Services", "CloudServices")


def price_lookup(region: str) -> Callable[[Config], Price]:
    rows_of = asked_once(partial(_rows, region))

    def look_up(parameters: Config) -> Price:
        size, is_spot = parameters["vmSize"], parameters["priority"] != "Regular"
        rows = [row for row in rows_of(size) if ("Spot" in row["skuName"]) is is_spot and row["retailPrice"]]
        latest = max((row["effectiveStartDate"] for row in rows), default="")
        current = [row for row in rows if row["effectiveStartDate"] == latest]
        if any((row["currencyCode"], row["unitOfMeasure"]) != ("USD", "1 Hour") for row in current):
            raise fatal(f"{size} is not priced in dollars an hour")
        return Price(
            only_price((row["retailPrice"] for row in current), f"{size} in {region}"), size, is_spot
        )

    return look_up


def _rows(region: str, size: str) -> list[Any]:
    """For Linux."""
    rows = (row for page in bounded(_pages(region, size)) for row in page["Items"])
    plain = (row for row in rows if not any(each in row["productName"] for each in _OTHER_PRODUCTS))
    return [row for row in plain if "Low Priority" not in row["skuName"]]


def _pages(region: str, size: str) -> Iterator[Any]:
    base = os.environ.get("AZURE_RETAIL_PRICES_URL", "https://prices.azure.com").rstrip("/")
    terms = {"serviceName": "Virtual Machines", "priceType": "Consumption", "armRegionName": region}
    wanted = " and ".join(f"{key} eq '{value}'" for key, value in (terms | {"armSkuName": size}).items())
    request: HttpRequest | None = HttpRequest("GET", f"{base}/api/retail/prices", params={"$filter": wanted})
    with PipelineClient[HttpRequest, HttpResponse](base, policies=[]) as connection:
        while request:
            yield (page := patiently(exchange)(connection, request).body)
            request = HttpRequest("GET", link) if (link := page.get("NextPageLink")) else None

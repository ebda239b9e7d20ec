"""Compute Engine's prices. Its catalogue has none for a machine type, only for cores, memory and GPUs."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from orchestrator.config.schema import Provider
from orchestrator.model.machines import ProviderError
from orchestrator.model.prices import Price
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.gcp.api import Api, has_method, last_part, seconds_of
from orchestrator.providers.gcp.bodies import is_spot
from orchestrator.providers.gcp.network import region_of
from orchestrator.providers.gcp.resolve import accelerators, in_zone, over_template
from orchestrator.providers.gcp.tpu import slice_types
from orchestrator.providers.pricing import asked_once, bounded, only_price

_COMPUTE, _TPU = "services/6F81-5844-456A", "services/E000-3F24-B8AA"
_FIELDS = "nextPageToken,skus(description,category/usageType,serviceRegions,pricingInfo/pricingExpression)"
_KEPT_SECONDS = 6 * 3600.0  # It is tens of megabytes, and spot prices move at most daily.
# A row is known only by its description, as in "Spot Preemptible N2D AMD Instance Core running in Americas".
_FILLERS = {"spot", "preemptible", "attached", "to", "vms", "instance", "predefined", "amd", "arm"}
_FILLERS |= {"nvidia", "tesla", "gpu"}
_SERIES = {
    "c2": "compute optimized",
    "m1": "memory optimized",
    "m3": "m3 memory optimized",
    "a3-megagpu": "a3plus",
    "a3-ultragpu": "a3ultra",
    "custom": "custom",
    "n1-custom": "custom",
}
_WHOLE = {"f1-micro": "micro with burstable cpu", "g1-small": "small with 1 vcpu"}
_WITH_GPUS = ("n1-", "custom-")  # Any number can be added to these.
_SHARED_CORES = {"e2-micro": 0.25, "e2-small": 0.5, "e2-medium": 1.0}

Rates = dict[tuple[frozenset[str], bool, str], list[Any]]  # Rows by their words, whether spot, and region.


class Prices:
    def __init__(self, api: Api, provider: Provider) -> None:
        self._api, self._zones = api, provider.zones
        self._rates: dict[str, tuple[Rates, float]] = {}  # By service, with when they were read.

    def lookup(self) -> Callable[[Config], Price]:
        find, advised = cache(partial(in_zone, self._api)), asked_once(self._advised)
        catalogue = asked_once(self._catalogue)

        def in_region(region: str, config: Config, name: str, info: Any) -> float:
            is_whole = "custom" not in name and not config.get("guestAccelerators")
            if is_spot(config) and is_whole and has_method("compute.advice.capacityHistory"):
                with contextlib.suppress(ProviderError):  # Then the catalogue has it.
                    return only_price(advised(region, name), name)
            rates, key = catalogue(_COMPUTE), (is_spot(config), region)
            return sum(
                amount
                * only_price(map(_unit_price, rates.get((_words(part), *key), ())), f"{part} in {region}")
                for part, amount in _parts(name, config, info)
            )

        def look_up(written: Config) -> Price:
            if slice_types.is_slice(written):
                return _slice_price(catalogue(_COMPUTE) | catalogue(_TPU), written, self._zones)
            config = over_template(self._api, written)
            name = last_part(config["machineType"])
            offered = {zone: info for zone in self._zones if (info := find("machineType", name, zone))}
            by_zone = {
                z: round(in_region(region_of(z), config, name, info), 9) for z, info in offered.items()
            }
            dearest, takes_gpus = (
                only_price([max(by_zone.values(), default=0)], name),
                name.startswith(_WITH_GPUS),
            )
            return Price(dearest, name, is_spot(config), by_zone, is_by_type=not takes_gpus)

        return look_up

    def _advised(self, region: str, machine_type: str) -> list[float]:
        """A head may ask for this without the Cloud Billing API."""
        machine = {"machineType": machine_type, "scheduling": {"provisioningModel": "SPOT"}}
        where = {"project": self._api.project, "region": region}
        body = {"instanceProperties": machine, "types": ["PRICE"]}
        history = self._api.call("compute.advice.capacityHistory", body=body, **where).get("priceHistory", ())
        in_order = sorted(history, key=lambda each: seconds_of(each["interval"]["startTime"]))
        return [_dollars(each["listPrice"]) for each in in_order[-1:]]

    def _catalogue(self, service: str) -> Rates:
        rates, read_at = self._rates.get(service, ({}, 0))
        if rates and time.monotonic() - read_at < _KEPT_SECONDS:
            return rates
        rates = {}
        regions = set(map(region_of, self._zones))
        query: dict[str, Any] = {"parent": service, "fields": _FIELDS, "currencyCode": "USD"}
        for page in bounded(self._api.pages("cloudbilling.services.skus.list", **query)):
            for row in page.get("skus", ()):
                if row.get("category", {}).get("usageType") not in ("OnDemand", "Preemptible"):
                    continue
                what = row.get("description", "").lower().partition(" running in ")[0]
                for region in regions.intersection(row.get("serviceRegions", ())):
                    # Some rows for spot GPUs call their usage type OnDemand.
                    rates.setdefault((_words(what), "preemptible" in what, region), []).append(row)
        self._rates[service] = rates, time.monotonic()
        return rates


def _slice_price(rates: Rates, config: Config, zones: Sequence[str]) -> Price:
    """Up to v4 a row is for 8 cores, and after that for a chip. Either includes the hosts."""
    kind, spot = slice_types.SliceType.of(config), slice_types.is_spot(config)
    if kind.generation in ("v2", "v3", "v4"):
        is_pod = kind.hosts > 1 or kind.generation == "v4"
        wanted, units = _words(f"tpu {kind.generation} {'pod' * is_pod}"), kind.chips / 4
    else:
        wanted, units = _words(f"tpu{kind.generation.replace('litepod', 'e')}"), kind.chips
    rows = {
        zone: [
            row
            for words in (wanted, wanted | {"accelerator"})
            for row in rates.get((words, spot, region_of(zone)), ())
        ]
        for zone in zones
    }
    by_zone = {
        zone: round(units * only_price(map(_unit_price, found), f"{kind.name} in {zone}"), 9)
        for zone, found in rows.items()
        if found
    }
    return Price(only_price([max(by_zone.values(), default=0)], kind.name), kind.name, spot, by_zone)


def _parts(name: str, config: Config, info: Any) -> Iterator[tuple[str, float]]:
    if name.endswith("-ext"):
        raise fatal("extended memory is not priced")
    if name in _WHOLE:
        yield _WHOLE[name], 1
    else:
        first, second, *_ = *name.split("-"), ""
        usual = f"{first} custom" if second == "custom" else _SERIES.get(first, first)
        series = _SERIES.get(f"{first}-{second}", usual)
        if info.get("isSharedCpu") and name not in _SHARED_CORES:
            raise fatal("its share of a core is not known")
        yield f"{series} core", _SHARED_CORES.get(name, info["guestCpus"])
        yield f"{series} ram", info["memoryMb"] / 1024
    yield from accelerators(config, info).items()


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text)) - _FILLERS


def _unit_price(row: Any) -> float:
    """The last entry is the current one, and the last tier is the one beyond what is free."""
    expression = row["pricingInfo"][-1]["pricingExpression"]
    if expression["usageUnit"] not in ("h", "GiBy.h", "GBy.h"):
        raise fatal(f"{row['description']} is not priced by the hour")
    return _dollars(expression["tieredRates"][-1]["unitPrice"])


def _dollars(money: Any) -> float:
    if money.get("currencyCode", "USD") != "USD":
        raise fatal(f"a price is in {money['currencyCode']}, and not in dollars")
    return float(int(money.get("units", 0)) + money.get("nanos", 0) / 1e9)

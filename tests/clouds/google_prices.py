"""The Cloud Billing catalogue, with rows worded as Google words them, and Compute Engine's spot history."""

from tests.clouds.google_project import Refused

_HERE = ["us-central1", "us-east1", "us-west1"]
CORE, RAM, T4, SPOT_SHARE = 0.031611, 0.004237, 0.35, 0.2  # N1's, on demand.


def money(dollars):
    return {"currencyCode": "USD", "units": str(int(dollars)), "nanos": round(dollars % 1 * 1e9)}


def sku(description, dollars, usage="OnDemand", regions=_HERE):
    """With an earlier price before the current one."""
    unit = "GiBy.h" if " Ram " in description else "h"
    rates = (
        {"usageUnit": unit, "tieredRates": [{"unitPrice": money(each)}]} for each in (dollars * 2, dollars)
    )
    return {
        "description": description,
        "category": {"resourceFamily": "Compute", "usageType": usage},
        "serviceRegions": regions,
        "pricingInfo": [{"pricingExpression": each} for each in rates],
    }


def _skus():
    for series, core, ram in (
        ("N1 Predefined Instance", CORE, RAM),
        ("Custom Instance", 0.033174, 0.004446),
        ("N2 Instance", 0.031611, 0.004237),
        ("N2 Custom Instance", 0.033174, 0.004446),
        ("N2 Sole Tenancy Instance", 0.034, 0.0046),
        ("N2D AMD Instance", 0.027502, 0.003686),
        ("E2 Instance", 0.021811, 0.002923),
        ("Compute optimized", 0.03398, 0.00455),
    ):
        for part, dollars in (("Core", core), ("Ram", ram)):
            yield sku(f"{series} {part} running in Tokyo", dollars * 1.3, regions=["asia-northeast1"])
            yield sku(f"Commitment v1: {series} {part} in Americas for 1 Year", dollars * 0.6, "Commit1Yr")
            yield sku(f"DWS Defined Duration {series} {part} running in Americas", dollars * 0.5)
            yield sku(
                f"Spot Preemptible {series} {part} running in Americas", dollars * SPOT_SHARE, "Preemptible"
            )
            yield sku(f"{series} {part} running in Americas", dollars)
    yield sku("Nvidia Tesla T4 GPU running in Americas", T4)
    yield sku("Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas", T4 * SPOT_SHARE)
    yield {
        "description": "Network Internet Egress",
        "category": {"usageType": "OnDemand"},
        "serviceRegions": _HERE,
    }


class Catalogue:
    """A part of the emulator."""

    price_call, spot_call = "skus.list", "advice.capacityHistory"
    price_page = 5000

    def open_catalogue(self):
        self.skus, self.spot_price = list(_skus()), 0.04

    def set_spot_price(self, dollars):
        self.spot_price = dollars

    def _skus_list(self, body, query, servicesId, **_):
        if servicesId == "E000-3F24-B8AA":
            return {"skus": self.tpu_skus}
        assert servicesId == "6F81-5844-456A"
        start = int(query.get("pageToken", 0))
        end = start + self.price_page
        return {"skus": self.skus[start:end], "nextPageToken": str(end) if end < len(self.skus) else ""}

    def _advice_capacityHistory(self, body, query, **_):
        machine = body["instanceProperties"]
        if "custom" in machine["machineType"] or machine.get("guestAccelerators"):
            raise Refused(400, "invalid", "This machine is not supported.")
        days = (("2026-12-02", self.spot_price), ("2026-12-01", 0.5))
        history = [{"interval": {"startTime": f"{day}T08:00:00Z"}, "listPrice": money(p)} for day, p in days]
        return {"machineType": machine["machineType"], "priceHistory": history}

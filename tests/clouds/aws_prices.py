"""The Price List API, which moto lacks, and a spot history that has pages, times and products."""

import json
import re
from datetime import datetime, timedelta, timezone

from tests.clouds.aws_account import JSON, XML, values_of

ON_DEMAND = {"m5.large": 0.096, "m5.xlarge": 0.192, "m5.metal": 4.608, "g4dn.xlarge": 0.526}
_SERVING_REGIONS = ("us-east-1", "eu-central-1", "ap-south-1")
_USUAL = {
    "regionCode": "us-west-2",
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "tenancy": "Shared",
}
# Other products of the same instance type, and what they cost in proportion.
_VARIANTS = (
    ({"marketoption": "CapacityBlock"}, 0.7),
    ({"regionCode": "eu-west-1"}, 1.11),
    ({"operatingSystem": "Windows"}, 1.96),
    ({"preInstalledSw": "SQL Web"}, 1.7),
    ({"capacitystatus": "UnusedCapacityReservation"}, 1.01),
    ({"tenancy": "Dedicated"}, 1.1),
    ({"licenseModel": "Bring your own license"}, 0),
    ({}, 1),
)


def product(attributes, dollars):
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": dollars}}
    reserved = {"X.R": {"priceDimensions": {"X.R.1": {"unit": "Hrs", "pricePerUnit": {"USD": "0.05"}}}}}
    terms = {"OnDemand": {"X.O": {"priceDimensions": {"X.O.1": rate}}}, "Reserved": reserved}
    return json.dumps({"product": {"attributes": attributes}, "terms": terms})


class PriceLists:
    """A part of the emulator."""

    price_call, spot_call = "GetProducts", "DescribeSpotPriceHistory"
    price_page = 100

    def open_price_lists(self):
        self.spot_prices = {"us-west-2a": 0.03, "us-west-2b": 0.04, "us-west-2c": 0.09}  # Of each type.

    def set_spot_price(self, dollars):
        self.spot_prices = dict.fromkeys(self.spot_prices, dollars)

    def _page(self, rows, token):
        start = int(token or 0)
        end = start + self.price_page
        return rows[start:end], str(end) if end < len(rows) else ""

    def _GetProducts(self, request, fields):
        assert re.search(r"/\d+/([\w-]+)/", request.headers["Authorization"])[1] in _SERVING_REGIONS
        assert fields["ServiceCode"] == "AmazonEC2"
        wanted, rows = {each["Field"]: each["Value"] for each in fields["Filters"]}, []
        for name, price in ON_DEMAND.items():
            for changes, factor in _VARIANTS:
                attributes = _USUAL | changes | {"instanceType": name}
                is_listed = "metal" not in name or attributes["tenancy"] == "Dedicated"
                if is_listed and wanted.items() <= attributes.items():
                    rows.append(product(attributes, f"{price * (1 if 'metal' in name else factor):.10f}"))
        page, token = self._page(rows, fields.get("NextToken"))
        return 200, JSON, json.dumps({"PriceList": page} | ({"NextToken": token} if token else {})).encode()

    def _DescribeSpotPriceHistory(self, request, fields):
        """With the change before the one in force, which may come too. The last token is an empty one."""
        now, products = datetime.now(timezone.utc), values_of(fields, "ProductDescription")
        rows = [
            f"<item><instanceType>{name}</instanceType><productDescription>{kind}</productDescription>"
            f"<spotPrice>{price * factor * older:.6f}</spotPrice><availabilityZone>{zone}</availabilityZone>"
            f"<timestamp>{(now - timedelta(hours=older)).isoformat()}</timestamp></item>"
            for older in (1, 2)
            for name in values_of(fields, "InstanceType")
            for kind, factor in (("Linux/UNIX", 1), ("Windows", 3))
            if name in ON_DEMAND and (kind in products or not products)
            for zone, price in self.spot_prices.items()
        ]
        assert "StartTime" in fields, "it would be 90 days of history"
        page, token = self._page(rows, fields.get("NextToken"))
        history = f"<spotPriceHistorySet>{''.join(page)}</spotPriceHistorySet>"
        return 200, XML, f"<R>{history}<nextToken>{token}</nextToken></R>".encode()

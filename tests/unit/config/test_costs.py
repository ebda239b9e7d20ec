import pytest

from orchestrator.config.costs import at_maximum, at_minimum, money
from orchestrator.config.diagnostics import Severity
from tests.reading import AWS, errors, read

TYPES = {
    "ray.head.default": {},
    "cheap": {"min_workers": 2, "max_workers": 9},
    "dear": {"max_workers": 3},
    "unused": {"max_workers": 0},
}
PRICES = {"ray.head.default": 0.1, "cheap": 0.2, "dear": 1.0}


def reading(**settings):
    return read(provider=AWS, max_workers=6, available_node_types=TYPES, rayfleet=settings)


def blockers(found):
    return [str(each) for each in found.diagnostics if each.severity is Severity.BLOCKER]


def test_the_range_is_that_of_the_cheapest_and_the_dearest_cluster_that_the_limits_allow():
    spec = reading().spec
    assert (at_minimum(spec, PRICES), at_maximum(spec, PRICES)) == (0.5, 3.7)
    assert at_maximum(reading(max_hourly_cost=2).spec, PRICES) == 2
    assert (at_minimum(spec, PRICES | {"dear": None}), at_maximum(spec, PRICES | {"dear": None})) == (
        0.5,
        None,
    )


def test_a_cap_is_held_against_the_files_own_prices_as_it_is_read():
    assert blockers(reading(prices=PRICES, max_hourly_cost=0.5)) == []
    (too_low,) = blockers(reading(prices=PRICES, max_hourly_cost=0.49))
    assert "is $0.49, but the head and the minimum of worker nodes cost $0.50 an hour" in too_low
    assert blockers(reading(max_hourly_cost=0.01)) == []  # Only the cloud can tell.
    (unpriced,) = blockers(read(rayfleet={"max_hourly_cost": 5}))
    assert "the price of local.cluster.node is unknown" in unpriced


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"prices": {"local.cluster.nod": 1}}, "did you mean `local.cluster.node`?"),
        ({"prices": {"local.cluster.node": "$1"}}, "expected a number"),
        ({"prices": {"local.cluster.node": -1}}, "greater than or equal to 0"),
        ({"prices": {"local.cluster.node": None}}, "expected a number"),
        ({"prices": {"local.cluster.node": float("nan")}}, "a finite number"),
        ({"prices": [1]}, "a section of keys"),
        ({"max_hourly_cost": 0}, "greater than 0"),
        ({"autostop_minutes": True}, "not true or false"),
        ({"autostop_minutes": 0}, "greater than 0"),
    ],
)
def test_a_bad_setting_is_named(settings, words):
    assert words in "\n".join(map(str, errors(rayfleet=settings)))


@pytest.mark.parametrize(
    ("dollars", "text"),
    [
        (None, "unknown"),
        (0, "$0.00"),
        (1e-6, "under $0.0001"),
        (0.096, "$0.096"),
        (0.99999, "$1.00"),
        (1234.5, "$1,234.50"),
    ],
)
def test_money(dollars, text):
    assert money(dollars) == text

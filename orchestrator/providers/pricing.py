"""What the clouds' look-ups of prices have in common."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

from orchestrator.model.machines import ProviderError
from orchestrator.model.prices import Price, PriceList
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal

Result = TypeVar("Result")
_MOST_PAGES = 100


def price_each(
    configs: Mapping[str, Config], node_types: Collection[str], look_up: Callable[[Config], Price]
) -> PriceList:
    found, why_unknown = dict[str, Price](), {}
    for name, config in configs.items():
        try:
            found |= {name: look_up(config)} if name in node_types else {}
        except ProviderError as error:
            why_unknown[name] = str(error)
        except Exception as error:  # noqa: BLE001 - a reply of any form may come, and must stop no launch
            why_unknown[name] = f"the cloud's answer is not understood ({type(error).__name__})"
    return PriceList(found, why_unknown)


def asked_once(call: Callable[..., Result]) -> Callable[..., Result]:
    """A service that has refused, or has not answered, is not asked again for the next node type."""
    results: dict[object, Result] = {}
    errors: list[ProviderError] = []

    def remembered(*arguments: Any) -> Result:
        if arguments not in results and not errors:
            try:
                results[arguments] = call(*arguments)
            except ProviderError as error:
                errors.append(error)
        if arguments in results:
            return results[arguments]
        raise errors[0]

    return remembered


def bounded(pages: Iterator[Result]) -> Iterator[Result]:
    yield from islice(pages, _MOST_PAGES)
    for _ in pages:
        raise fatal(f"the list of prices does not end after {_MOST_PAGES} pages")


def only_price(amounts: Iterable[float], what: str) -> float:
    """Lists have rows of 0 for what is not sold."""
    found = {amount for amount in amounts if amount}
    if len(found) != 1:
        raise fatal(f"the cloud lists {'several prices' if found else 'no price'} for {what}")
    if not 0 < (price := found.pop()) < math.inf:
        raise fatal(f"the cloud lists {price} as the price of {what}")
    return price

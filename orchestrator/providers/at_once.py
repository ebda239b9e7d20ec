"""One call for each of many machines, where a cloud has none for a batch."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from orchestrator.model.machines import ProviderError, Refusal

Item = TypeVar("Item")
Result = TypeVar("Result")
_AT_ONCE = 16


def each_at_once(act: Callable[[Item], Result], items: Iterable[Item]) -> list[Result | ProviderError]:
    def guarded(item: Item) -> Result | ProviderError:
        try:
            return act(item)
        except ProviderError as error:
            return error

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(guarded, items))


def all_at_once(act: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Raises the first error."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(act, items))


def made_of(outcomes: Iterable[Result | ProviderError]) -> list[Result]:
    """Of a launch. It raises while any outcome is open, and if nothing was made."""
    made, errors = list[Result](), list[ProviderError]()
    for each in outcomes:
        errors.append(each) if isinstance(each, ProviderError) else made.append(each)
    if passing := [error for error in errors if error.refusal is Refusal.RETRY]:
        raise min(passing, key=lambda error: error.is_awaited)
    if errors and not made:
        raise errors[0]
    return made

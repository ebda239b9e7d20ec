"""Keeps the view's prices: the file's, the launcher's, and those that the head asks for itself."""

from collections.abc import Mapping

from orchestrator.config.costs import used_type_names
from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.coordinator.journal import Remembered
from orchestrator.model.jobs import LookUpPrices, ProviderReply
from orchestrator.model.prices import Price, PriceBook, PriceList, price_key
from orchestrator.policy import backoff

_FIRST_SECONDS = 30.0  # The launcher's answer may be on its way.
_SPOT_SECONDS = 300.0
_UNKNOWN_SECONDS = 3600.0  # The longest pause. A head may well lack the right to ask.


class Prices(Duty):
    def __init__(self, shared: Shared, now: float) -> None:
        super().__init__(shared)
        self._found = Remembered(self._journal, "price", Price)
        self._stated = Remembered[float](self._journal, "stated-price")
        self._view.prices = PriceBook(self._found, self._stated)
        self._spot_at = self._unknown_at = now + _FIRST_SECONDS
        self._misses, self._is_asking, self._trouble = 0, False, ""
        self.follow(is_new=False)

    def follow(self, is_new: bool) -> None:
        """After a restart, the journal's prices are later than the deployment's."""
        deployment, book = self._view.deployment, self._view.prices
        for name, node_type in deployment.spec.node_types.items():
            book.keys[name] = price_key(node_type)
            self._stated.put(book.keys[name], deployment.spec.settings.prices.get(name))
        found = {
            n: p for n, p in deployment.prices.found.items() if is_new or book.keys[n] not in self._found
        }
        self.take(PriceList(found, deployment.prices.why_unknown), book.keys)

    def take(self, prices: PriceList, keys: Mapping[str, str], is_own: bool = False) -> None:
        """A price that is not given again stays. The launcher's reasons say more than the head's."""
        book = self._view.prices
        for name in keys.keys() & prices.found.keys():
            self._found.put(keys[name], prices.found[name])
        mine, given = book.why_unknown, dict(prices.why_unknown)
        book.why_unknown = given | mine if is_own else mine | given

    def send_due_call(self, now: float) -> None:
        view, book = self._view, self._view.prices
        if self._is_asking or now < min(self._spot_at, self._unknown_at) or not view.spec.traits.bills:
            return
        keys = {n: book.keys[n] for n in used_type_names(view.spec) if n not in view.spec.settings.prices}
        due: dict[str, str] = {}
        if now >= self._spot_at:
            self._spot_at = now + _SPOT_SECONDS
            due |= {
                name: key for name, key in keys.items() if key in self._found and self._found[key].is_spot
            }
        if now >= self._unknown_at:
            self._misses += 1
            self._unknown_at = now + backoff.exponential(2 * _FIRST_SECONDS, self._misses, _UNKNOWN_SECONDS)
            due |= {name: key for name, key in keys.items() if key not in self._found}
        if due:
            self._is_asking = True
            self._dispatcher.ask(LookUpPrices(tuple(due)), lambda reply, at: self._on_reply(due, reply, at))

    def _on_reply(self, asked: dict[str, str], reply: ProviderReply, now: float) -> None:
        self._is_asking = False
        self.take(reply.prices, asked, is_own=True)
        stale = [name for name, key in asked.items() if key in self._found and name not in reply.prices.found]
        why = reply.error or next(filter(None, map(reply.prices.why_unknown.get, stale)), "no answer")
        trouble = f"the spot price of {', '.join(stale)} stays as it was: {why}" * bool(stale)
        if trouble and trouble != self._trouble:
            self._journal.record(now, trouble)
        self._trouble = trouble

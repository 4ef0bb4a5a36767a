"""What tokens cost. Hooks import this, so it loads nothing heavy."""

import functools
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cachefixd.api import price_table
from cachefixd.api.models import SAME_PRICE, fast_factor, model_name, plain_id

if TYPE_CHECKING:
    from cachefixd.api.price_settings import PriceSettings
    from cachefixd.api.usage import Usage

MILLION = 1_000_000
WEB_SEARCH_DOLLARS = 0.01
US_ONLY_FACTOR = 1.1


class Counts(Protocol):
    """Billed tokens: a `Usage`, or a record of the ledger."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int  # part of `cache_write`
    web_searches: int


class Rates(NamedTuple):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write_5m: float
    cache_write_1h: float

    def cost(self, usage: Counts) -> float:
        """Dollars for `usage`, without its `extras`."""
        tokens = sum(map(operator.mul, token_counts(usage), self))
        return float(tokens / MILLION + usage.web_searches * WEB_SEARCH_DOLLARS)

    def write_rate(self, ttl: str | None) -> float:
        """The rate of a write with this lifetime. The API's default is five minutes."""
        return self.cache_write_1h if ttl == "1h" else self.cache_write_5m

    def paid_write_rate(self, usage: Counts) -> float:
        """The mean rate of what `usage` wrote, which may mix both lifetimes."""
        share_1h = min(usage.cache_write_1h / usage.cache_write, 1) if usage.cache_write else 0
        return self.cache_write_5m + share_1h * (self.cache_write_1h - self.cache_write_5m)

    def missed_cost(self, missed: int, usage: Counts) -> float:
        """Dollars that `usage` paid for `missed` of its tokens.

        Writes come before plain input in a prompt, so missed tokens are writes as far as there are any.
        """
        written = min(missed, usage.cache_write)
        return (written * self.paid_write_rate(usage) + (missed - written) * self.input) / MILLION

    def miss_penalty(self, missed: int, usage: Counts) -> float:
        """Dollars that a miss cost beyond the hit that it could have been."""
        return self.missed_cost(missed, usage) - missed * self.cache_read / MILLION


def token_counts(usage: Counts) -> tuple[int, int, int, int, int]:
    """In the order of `Rates`. Unlabelled writes are five-minute ones, and the total wins over the split."""
    write_1h = min(usage.cache_write_1h, usage.cache_write)
    return usage.input, usage.output, usage.cache_read, usage.cache_write - write_1h, write_1h


_Tiers = list[tuple[float, Rates]]


class Prices:
    """List prices under the user's own. The first one made in a process reads a file; nothing else blocks."""

    def __init__(self, overrides: "Mapping[str, PriceSettings] | None" = None) -> None:
        self.fault: str | None = None
        try:
            table, self.valid_until = price_table.load()
        except OSError as error:
            table, self.valid_until, self.fault = {}, 0, f"no list prices: {error}"
        self._by_name: dict[str, _Tiers] = {
            model_name(model): [(row[0], Rates(*row[1:])) for row in rows] for model, rows in table.items()
        }
        self._own = {
            plain_id(model): [(0.0, _own_rates(price))] for model, price in (overrides or {}).items()
        }
        # A price under Anthropic's id covers every spelling; a gateway's id may have a price of its own.
        self._by_name |= {
            model_name(key): tiers for key, tiers in self._own.items() if key.startswith("claude-")
        }
        # For a model, speed and region: the prompt sizes above which each set of rates applies.
        self.tiers = functools.lru_cache(256)(self._find_tiers)

    def rates(
        self, model: str | None, context: int = 0, speed: str | None = None, inference_geo: str | None = None
    ) -> Rates | None:
        """The rates for a prompt of `context` tokens, or None for a model that has no known price."""
        found = None
        for start, rates in self.tiers(model or "", speed, inference_geo):
            if found is None or context > start:
                found = rates
        return found

    def rates_for(self, model: str | None, usage: "Usage") -> Rates | None:
        return self.rates(model, usage.prompt, usage.speed, usage.inference_geo)

    def cost(self, model: str | None, usage: "Usage") -> float | None:
        """Dollars for `usage` without its `extras`, or None for a model that has no known price."""
        rates = self.rates_for(model, usage)
        return None if rates is None else rates.cost(usage)

    def _find_tiers(self, model: str, speed: str | None, inference_geo: str | None) -> _Tiers:
        name = model_name(model)
        tiers = (
            self._own.get(plain_id(model))
            or self._by_name.get(name)
            or self._by_name.get(SAME_PRICE.get(name, ""), [])
        )
        factor = fast_factor(model) if speed == "fast" else 1.0
        if inference_geo == "us":
            factor *= US_ONLY_FACTOR
        return [(start, Rates(*(rate * factor for rate in rates))) for start, rates in tiers]


def _own_rates(price: "PriceSettings") -> Rates:
    return Rates(
        price.input,
        price.output,
        price.input / 10 if price.cache_read is None else price.cache_read,
        price.input * 1.25 if price.cache_write_5m is None else price.cache_write_5m,
        price.input * 2 if price.cache_write_1h is None else price.cache_write_1h,
    )

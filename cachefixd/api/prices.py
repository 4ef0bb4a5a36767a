"""What tokens cost. Hooks import this, so it loads nothing heavy."""

import functools
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from cachefixd.api import price_table
from cachefixd.api.models import model_name, plain_id

if TYPE_CHECKING:
    from cachefixd.api.price_settings import PriceSettings
    from cachefixd.api.usage import Usage

MILLION = 1_000_000
WEB_SEARCH_DOLLARS = 0.01
US_ONLY_FACTOR = 1.1
FAST_FACTOR = 2.0
EARLY_FAST_FACTORS = {"opus-4-6": 6.0, "opus-4-7": 6.0}
# Missing from genai-prices.
SAME_PRICE = {"mythos-5-0": "fable-5-0", "mythos-5-1": "fable-5-1"}


class Rates(NamedTuple):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write_5m: float
    cache_write_1h: float

    def cost(self, usage: "Usage") -> float:
        """Dollars for `usage`, without its `extras`."""
        tokens = sum(map(operator.mul, token_counts(usage), self))
        return float(tokens / MILLION + usage.web_searches * WEB_SEARCH_DOLLARS)


def token_counts(usage: "Usage") -> tuple[int, int, int, int, int]:
    """In the order of `Rates`. Unlabelled writes are five-minute ones, and the total wins over the split."""
    write_1h = min(usage.cache_write_1h, usage.cache_write)
    return usage.input, usage.output, usage.cache_read, usage.cache_write - write_1h, write_1h


_Tiers = list[tuple[float, Rates]]


class Prices:
    """List prices under the user's own. The first one made in a process reads a file; nothing else blocks."""

    def __init__(self, overrides: "Mapping[str, PriceSettings] | None" = None) -> None:
        self.fault: str | None = None
        try:
            table = price_table.load()
        except OSError as error:
            table, self.fault = {}, f"no list prices: {error}"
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
        self._tiers = functools.lru_cache(256)(self._find_tiers)

    def rates(
        self, model: str | None, context: int = 0, speed: str | None = None, inference_geo: str | None = None
    ) -> Rates | None:
        """The rates for a prompt of `context` tokens, or None for a model that has no known price."""
        found = None
        for start, rates in self._tiers(model or "", speed, inference_geo):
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
        factor = EARLY_FAST_FACTORS.get(name, FAST_FACTOR) if speed == "fast" else 1.0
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

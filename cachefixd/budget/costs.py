"""What a call counts for: its price once that is known, and an estimate until then."""

from collections.abc import Iterable
from typing import NamedTuple

from cachefixd.api.prices import MILLION, Prices, Rates
from cachefixd.api.usage import Usage

# A model without a price is counted at the dearest rates that Anthropic has listed, those of Opus 4.1.
UNPRICED = Rates(input=15, output=75, cache_read=1.5, cache_write_5m=18.75, cache_write_1h=30)
# Prose takes about four bytes of JSON for a token, and code about three.
BYTES_PER_TOKEN = 3
MAX_PROMPT_TOKENS = 1_000_000
# Clients allow far more output than a reply usually has, so `max_tokens` counts only up to this.
LONG_REPLY_TOKENS = 4000


class Cost(NamedTuple):
    dollars: float
    unpriced: bool


class Estimate(NamedTuple):
    """Dollars, for a request that has not been answered."""

    cached_prompt: float
    uncached_prompt: float
    reply: float


def cost(billed: Iterable[tuple[str | None, Usage]], prices: Prices) -> Cost:
    """`billed` is all that a call was charged for, by model."""
    parts = [(prices.rates_for(model, usage), usage) for model, usage in billed]
    dollars = sum((rates or UNPRICED).cost(usage) for rates, usage in parts)
    return Cost(dollars, unpriced=any(rates is None for rates, _ in parts))


def estimate(model: str | None, body_bytes: int, max_tokens: int | None, prices: Prices) -> Estimate:
    prompt = min(body_bytes // BYTES_PER_TOKEN, MAX_PROMPT_TOKENS)
    reply = LONG_REPLY_TOKENS if max_tokens is None else min(max_tokens, LONG_REPLY_TOKENS)
    rates = prices.rates(model, prompt) or UNPRICED
    return Estimate(
        cached_prompt=prompt * rates.cache_read / MILLION,
        uncached_prompt=prompt * rates.cache_write_5m / MILLION,
        reply=reply * rates.output / MILLION,
    )

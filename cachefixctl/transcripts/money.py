"""Adding up tokens and dollars. Tokens of a model without a price are counted, and flagged."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from cachefixctl.transcripts.calls import Tokens, TranscriptCall
from cachefixctl.transcripts.threads import Transition
from cachefixd.api.prices import MILLION, WEB_SEARCH_DOLLARS, Prices, Rates

KINDS = {
    "history": "History re-read",
    "rebuilds": "Rebuilds",
    "new_content": "New content",
    "output": "Output",
}


def rates_of(prices: Prices, tokens: Tokens) -> Rates | None:
    return prices.rates(tokens.model, tokens.context, tokens.speed, tokens.inference_geo)


def write_rate(tokens: Tokens, rates: Rates) -> float:
    """Dollars per million, for the mix of lifetimes that was written."""
    hourly = tokens.cache_write_1h / tokens.cache_write if tokens.cache_write else 0
    return rates.cache_write_5m + hourly * (rates.cache_write_1h - rates.cache_write_5m)


def waste(transition: Transition, rates: Rates) -> float:
    """What a miss cost beyond the hit that it could have been."""
    return transition.missed * (write_rate(transition, rates) - rates.cache_read) / MILLION


def rounded(dollars: float | None) -> float | None:
    """Without the noise of floating point."""
    return None if dollars is None else round(dollars, 9)


class Bill(Struct, gc=False):
    calls: int = 0
    input: int = 0
    output: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    cache_read: int = 0
    web_searches: int = 0
    breaks: int = 0
    rebuilt: int = 0
    unpriced_tokens: int = 0
    # Millionths of a dollar.
    input_cost: float = 0
    output_cost: float = 0
    write_cost: float = 0
    read_cost: float = 0
    rebuilt_cost: float = 0

    def add(self, tokens: Tokens, calls: int, rates: Rates | None) -> None:
        self.calls += calls
        self.input += tokens.input
        self.output += tokens.output
        self.cache_write += tokens.cache_write
        self.cache_write_1h += tokens.cache_write_1h
        self.cache_read += tokens.cache_read
        self.web_searches += tokens.web_searches
        if rates is None:
            self.unpriced_tokens += tokens.input + tokens.output + tokens.cache_write + tokens.cache_read
        else:
            self.input_cost += tokens.input * rates.input
            self.output_cost += tokens.output * rates.output
            self.write_cost += tokens.cache_write * write_rate(tokens, rates)
            self.read_cost += tokens.cache_read * rates.cache_read

    def add_miss(self, transition: Transition, rates: Rates | None) -> None:
        """Mark as a rebuild some of the writes that `add` has counted."""
        self.breaks += 1
        self.rebuilt += transition.missed
        if rates:
            self.rebuilt_cost += transition.missed * write_rate(transition, rates)

    @property
    def usd(self) -> float | None:
        """None if nothing in the bill has a price."""
        tokens = self.input_cost + self.output_cost + self.write_cost + self.read_cost
        if self.unpriced_tokens and not tokens:
            return None
        return tokens / MILLION + self.web_searches * WEB_SEARCH_DOLLARS

    def by_kind(self) -> dict[str, tuple[int, float]]:
        """Tokens and dollars for each of `KINDS`. Together they are the whole bill."""
        new_tokens = self.input + self.cache_write - self.rebuilt
        new_cost = (self.input_cost + self.write_cost - self.rebuilt_cost) / MILLION
        return {
            "history": (self.cache_read, self.read_cost / MILLION),
            "rebuilds": (self.rebuilt, self.rebuilt_cost / MILLION),
            "new_content": (new_tokens, new_cost + self.web_searches * WEB_SEARCH_DOLLARS),
            "output": (self.output, self.output_cost / MILLION),
        }

    def if_priced(self, dollars: float) -> float | None:
        return None if self.usd is None else rounded(dollars)

    def figures(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "input": self.input,
            "output": self.output,
            "cache_write": self.cache_write,
            "cache_read": self.cache_read,
            "usd": rounded(self.usd),
            **{f"{kind}_usd": self.if_priced(usd) for kind, (_, usd) in self.by_kind().items()},
            "cache_write_1h": self.cache_write_1h,
            "breaks": self.breaks,
            "unpriced_tokens": self.unpriced_tokens,
        }


def bill_of(calls: Iterable[TranscriptCall], prices: Prices) -> Bill:
    """The totals of some calls, their advisors included. It does not look for breaks."""
    bill = Bill()
    for call in calls:
        bill.add(call, 1, rates_of(prices, call))
        for advice in call.extras:
            bill.add(advice, 0, rates_of(prices, advice))
    return bill

"""The ledger's bill: what calls cost, split into history, misses, new content and output."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import astuple

from cachefixctl.transcripts.calls import Tokens, TranscriptCall
from cachefixctl.transcripts.threads import Transition
from cachefixd.api.money import Spend
from cachefixd.api.prices import MILLION, WEB_SEARCH_DOLLARS, Prices, Rates

# By their JSON keys.
KINDS = {
    "history": "History re-read",
    "rebuilds": "Misses",
    "new_content": "New content",
    "output": "Output",
}


def rates_of(prices: Prices, tokens: Tokens) -> Rates | None:
    return prices.rates(tokens.model, tokens.context, tokens.speed, tokens.inference_geo)


def waste(transition: Transition, rates: Rates) -> float:
    """What a miss cost beyond the hit that it could have been."""
    return rates.miss_penalty(transition.missed, transition)


def rounded(dollars: float | None) -> float | None:
    """Without the noise of floating point."""
    return None if dollars is None else round(dollars, 9)


class Bill(Spend, gc=False):
    calls: int = 0
    misses: int = 0
    missed_tokens: int = 0
    missed_dollars: float = 0

    @classmethod
    def added(cls, bills: Iterable["Bill"]) -> "Bill":
        sums: list[Any] = [sum(field) for field in zip(*map(astuple, bills), strict=True)]
        total = cls(*sums)
        total.priced = bool(total.priced)
        return total

    def add_miss(self, transition: Transition, rates: Rates | None) -> None:
        """Count as a miss some of the tokens that `charge` has already counted."""
        self.misses += 1
        self.missed_tokens += transition.missed
        if rates:
            self.missed_dollars += rates.missed_cost(transition.missed, transition)

    def by_kind(self) -> dict[str, tuple[int, float]]:
        """Tokens and dollars for each of `KINDS`. Together they are the whole bill."""
        new_tokens = self.input + self.cache_write - self.missed_tokens
        new_dollars = (self.input_cost + self.write_cost) / MILLION - self.missed_dollars
        return {
            "history": (self.cache_read, self.read_cost / MILLION),
            "rebuilds": (self.missed_tokens, self.missed_dollars),
            "new_content": (new_tokens, new_dollars + self.web_searches * WEB_SEARCH_DOLLARS),
            "output": (self.output, self.output_cost / MILLION),
        }

    def if_priced(self, dollars: float) -> float | None:
        return None if self.dollars is None else rounded(dollars)

    def figures(self) -> dict[str, Any]:
        """The bill under its JSON keys."""
        return {
            "calls": self.calls,
            "input": self.input,
            "output": self.output,
            "cache_write": self.cache_write,
            "cache_read": self.cache_read,
            "usd": rounded(self.dollars),
            **{f"{kind}_usd": self.if_priced(usd) for kind, (_, usd) in self.by_kind().items()},
            "cache_write_1h": self.cache_write_1h,
            "breaks": self.misses,
            "unpriced_tokens": self.unpriced_tokens,
        }


def bill_of(calls: Iterable[TranscriptCall], prices: Prices) -> Bill:
    """The totals of some calls, with their extras. It does not look for misses."""
    bill = Bill()
    for call in calls:
        bill.calls += 1
        for tokens in (call, *call.extras):
            bill.charge(tokens, rates_of(prices, tokens))
    return bill

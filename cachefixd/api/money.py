"""Adding up tokens and dollars. Tokens of a model without a price are counted, and flagged."""

from msgspec import Struct

from cachefixd.api.prices import MILLION, WEB_SEARCH_DOLLARS, Counts, Rates


class Spend(Struct, gc=False):
    """The sum of any number of calls. Subclass it to count more."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # part of `cache_write`
    web_searches: int = 0
    unpriced_tokens: int = 0
    priced: bool = False  # whether anything had a price
    # Millionths of a dollar, which is what tokens times `Rates` gives.
    input_cost: float = 0
    output_cost: float = 0
    read_cost: float = 0
    write_5m_cost: float = 0
    write_1h_cost: float = 0

    def charge(self, counts: Counts, rates: Rates | None) -> None:
        written = counts.cache_write
        for_1h = counts.cache_write_1h if counts.cache_write_1h < written else written
        self.input += counts.input
        self.output += counts.output
        self.cache_read += counts.cache_read
        self.cache_write += written
        self.cache_write_1h += for_1h
        self.web_searches += counts.web_searches
        if rates is None:
            self.unpriced_tokens += counts.input + counts.output + counts.cache_read + written
            return
        self.priced = True
        self.input_cost += counts.input * rates.input
        self.output_cost += counts.output * rates.output
        self.read_cost += counts.cache_read * rates.cache_read
        self.write_5m_cost += (written - for_1h) * rates.cache_write_5m
        self.write_1h_cost += for_1h * rates.cache_write_1h

    @property
    def write_cost(self) -> float:
        return self.write_5m_cost + self.write_1h_cost

    @property
    def search_cost(self) -> float:
        return self.web_searches * WEB_SEARCH_DOLLARS * MILLION

    @property
    def dollars(self) -> float | None:
        """Without unpriced tokens. None if there were no others."""
        if self.unpriced_tokens and not self.priced:
            return None
        tokens = self.input_cost + self.output_cost + self.read_cost + self.write_cost
        return (tokens + self.search_cost) / MILLION

    @property
    def hit_rate(self) -> float | None:
        """The share of prompt tokens that were read from the cache."""
        prompts = self.input + self.cache_write + self.cache_read
        return self.cache_read / prompts if prompts else None

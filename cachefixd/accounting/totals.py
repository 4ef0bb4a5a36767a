"""Adding up calls."""

import msgspec

from cachefixd.accounting.calls import CallRecord
from cachefixd.api.prices import Prices
from cachefixd.api.usage import Usage

MAX_UNPRICED_NAMES = 20


class Totals(msgspec.Struct, kw_only=True):
    calls: int = 0
    errors: int = 0
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # part of `cache_write`
    hit_rate: float | None = None  # the share of prompt tokens read from the cache
    dollars: float | None = None  # without unpriced models; None when nothing had a price
    unpriced_models: tuple[str, ...] = ()

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def add(self, record: CallRecord, prices: Prices) -> None:
        self.count(record)
        for model, usage in record.billed():
            self.charge(model, usage, prices.cost(model, usage))

    def count(self, record: CallRecord) -> None:
        self.calls += 1
        self.errors += record.status >= 400

    def charge(self, model: str | None, usage: Usage, dollars: float | None) -> None:
        self.input += usage.input
        self.output += usage.output
        self.cache_read += usage.cache_read
        self.cache_write += usage.cache_write
        self.cache_write_1h += min(usage.cache_write_1h, usage.cache_write)
        if prompts := self.input + self.cache_write + self.cache_read:
            self.hit_rate = self.cache_read / prompts
        name = model or "unknown"
        if dollars is not None:
            self.dollars = (self.dollars or 0) + dollars
        elif name not in self.unpriced_models and len(self.unpriced_models) < MAX_UNPRICED_NAMES:
            self.unpriced_models += (name,)

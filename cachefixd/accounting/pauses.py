"""The pauses between a conversation's calls, and what the one-hour cache is worth across them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cachefixd.accounting.calls import CallRecord
from cachefixd.api.call import Thread
from cachefixd.api.misses import missed_tokens
from cachefixd.api.prices import MILLION, Prices, Rates, token_counts
from cachefixd.api.ttl import FIVE_MINUTES, HOUR, TTL_SECONDS, written_ttl
from cachefixd.api.usage import Usage
from cachefixd.base.lru import LruCache

# Conversations that are followed at once; the one that has been quiet for longest is dropped.
MAX_FOLLOWED = 2000


class Step(NamedTuple):
    """What a call would have read and written under each lifetime, whichever it really had."""

    gap: float  # since the conversation's previous call started; zero for its first
    at_stake: int  # tokens that a one-hour entry reads and a five-minute one writes again
    written: int  # tokens that are written under both


def hour_gain(rates: Rates, at_stake: float, written: float) -> float:
    """Dollars that the one-hour cache saves against the five-minute one. Negative for a loss."""
    saved = at_stake * (rates.cache_write_5m - rates.cache_read)
    return (saved - written * (rates.cache_write_1h - rates.cache_write_5m)) / MILLION


@dataclass(slots=True)
class Entry:
    """What a conversation's latest call left in the cache."""

    started: float
    tokens: int
    lifetime: int
    refreshed: float  # by that call, or by a ping since


class GapTracker:
    """Pairs each call with the one before it in the same conversation, on the same model."""

    def __init__(self) -> None:
        self.entries = LruCache[tuple[str, Thread, str | None], Entry](MAX_FOLLOWED)

    def step(self, record: CallRecord) -> Step | None:
        """None for errors, pings, side requests, and calls that were seen before."""
        usage = record.usage
        if not usage or not usage.context or not record.conversation or record.thread == "auxiliary":
            return None
        pinged = record.thread == "keep-alive"
        key = (record.conversation, "main" if pinged else record.thread, record.model)
        before = self.entries.get(key)
        if before and pinged:
            before.refreshed = max(before.refreshed, record.started)
        if pinged or (before and record.started <= before.started):
            return None
        self.entries.put(key, Entry(record.started, usage.cached, _lifetime(usage, before), record.started))
        return _step(before, record.started, usage) if before else Step(0, 0, usage.cache_write)


def _lifetime(usage: Usage, before: Entry | None) -> int:
    if ttl := written_ttl(usage.cache_write, usage.cache_write_1h):
        return TTL_SECONDS[ttl]
    return before.lifetime if before else FIVE_MINUTES


def _step(before: Entry, started: float, usage: Usage) -> Step:
    gap = started - before.started
    if not FIVE_MINUTES < gap <= HOUR:
        return Step(gap, 0, usage.cache_write)
    if started - before.refreshed <= before.lifetime:
        return Step(gap, usage.cache_read, usage.cache_write)
    if usage.cached < before.tokens:  # it was compacted or pruned, and would have missed anyway
        return Step(gap, 0, usage.cache_write)
    missed = min(missed_tokens(before.tokens, usage.prompt, usage.first_read), usage.cache_write)
    return Step(gap, missed, usage.cache_write - missed)


@dataclass(slots=True)
class Comparison:
    """The two lifetimes over the same calls, at each call's own prices. Unpriced models are left out."""

    calls: int = 0
    pauses: int = 0  # of five to sixty minutes, with a prefix at stake
    dollars: float = 0  # what the calls cost
    gain: float = 0  # of one hour over five minutes; negative for a loss
    written_5m: int = 0  # tokens, which show the lifetime that was in force
    written_1h: int = 0


def compare(records: Iterable[CallRecord], prices: Prices) -> dict[Thread, Comparison]:
    """For the main thread and for subagents. `records` come oldest first."""
    gaps = GapTracker()
    by_thread: dict[Thread, Comparison] = {"main": Comparison(), "subagent": Comparison()}
    for record in records:
        step, usage = gaps.step(record), record.usage
        if step and usage and (rates := prices.rates_for(record.model, usage)):
            totals = by_thread[record.thread]
            *_, written_5m, written_1h = token_counts(usage)
            totals.calls += 1
            totals.pauses += step.at_stake > 0
            totals.dollars += rates.cost(usage)
            totals.gain += hour_gain(rates, step.at_stake, step.written)
            totals.written_5m += written_5m
            totals.written_1h += written_1h
    return by_thread

"""What a compaction window does, and a quick ceiling on its saving that needs only the ledger's index."""

from typing import NamedTuple

from cachefixctl.transcripts.calls import UNNAMED_AGENT
from cachefixctl.transcripts.misses import SHRUNK
from cachefixctl.transcripts.money import rates_of
from cachefixctl.transcripts.threads import LARGEST_FIXED_PROMPT, Thread
from cachefixd.api.prices import MILLION, Prices

# The client compacts this far below its window.
WINDOW_MARGIN = 30_000
# What a compaction writes, and the files and listings that the client then attaches again.
SUMMARY_TOKENS, REATTACHED_TOKENS = 6_000, 15_000
# With a fixed prompt close to the window, a compaction that frees less would follow every call.
LEAST_FREED = 20_000


class Ceiling(NamedTuple):
    usd: float
    compactions: int
    tokens: int  # that calls no longer carry


def ceiling(threads: list[Thread], prices: Prices, window: int) -> Ceiling:
    """Close to the high figure of a full replay: it pays for compacting, but not for finding things again."""
    limit = window - WINDOW_MARGIN
    found = [
        _of_thread(thread, prices, limit)
        for thread in threads
        if thread.agent != UNNAMED_AGENT
        and any(max(bucket.contexts, default=0) > limit for bucket in thread.buckets)
    ]
    return Ceiling(
        sum(each.usd for each in found),
        sum(each.compactions for each in found),
        sum(each.tokens for each in found),
    )


def _of_thread(thread: Thread, prices: Prices, limit: int) -> Ceiling:
    missed = {transition.number: transition.missed for transition in thread.transitions}
    first = next(size for bucket in thread.buckets for size in bucket.contexts if size)
    fixed = first if first <= LARGEST_FIXED_PROMPT else 0
    smallest = fixed + SUMMARY_TOKENS + REATTACHED_TOKENS
    saved, compactions, tokens = 0.0, 0, 0
    removed, previous = 0, first
    for bucket in thread.buckets:
        if not (rates := rates_of(prices, bucket)):
            continue
        read, write = rates.cache_read, rates.paid_write_rate(bucket)
        for number, context in enumerate(bucket.contexts, bucket.number):
            if not context:
                continue
            # A recorded compaction took the same history away.
            removed = 0 if context < SHRUNK * previous else max(min(removed, context - smallest), 0)
            saved += removed * read + min(removed, missed.get(number, 0)) * (write - read)
            tokens += removed
            after = smallest + max(context - previous, 0)
            if context - removed > limit and context - removed - after >= LEAST_FREED:
                saved -= SUMMARY_TOKENS * rates.output + fixed * read + (after - fixed) * write
                removed, compactions = context - after, compactions + 1
            previous = context
    return Ceiling(saved / MILLION, compactions, tokens)

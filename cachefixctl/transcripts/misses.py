"""Finding the misses in a transcript, by the rules of `cachefixd.api.misses`."""

from cachefixctl.transcripts.calls import COMPACTION, SYNTHETIC, TranscriptCall
from cachefixd.api.misses import Evidence, cause_of, missed_tokens

# A transcript does not show the request, so a small miss cannot be told from a rewind or a dropped reminder.
# The ledger reports only those above this many tokens, and above this share of the context.
SMALLEST_MISS = 20_000
SMALLEST_SHARE = 0.2
# A context below this share of the previous one has shrunk.
SHRUNK = 0.7


def missed_between(before: TranscriptCall, call: TranscriptCall) -> int:
    """The tokens that `before` left in the cache and that `call` paid for again, however few."""
    return missed_tokens(before.cached, call.context, call.first_read, threshold=0)


def classify(before: TranscriptCall, call: TranscriptCall, missed: int, ttl: int, events: int) -> str | None:
    """The ledger's name for the cause of a miss, or None if the miss is too small to report."""
    if missed <= max(SMALLEST_MISS, SMALLEST_SHARE * min(before.context, call.context)):
        return None
    evidence = Evidence(
        read=call.first_read,
        written=call.cache_write,
        stated=call.miss_reason,
        expired=call.at - before.at > ttl,
        compacted=bool(events & COMPACTION),
        other_model=call.model != before.model,
        resumed=bool(events & SYNTHETIC),
        shrunk=call.context < SHRUNK * before.context,
    )
    return cause_of(evidence).ledger_name

"""Telling a cache break from ordinary growth, and naming its cause."""

from cachefixctl.transcripts.calls import COMPACTION, SYNTHETIC, TranscriptCall

FIVE_MINUTES, HOUR = 300, 3600
SMALLEST_MISS = 20_000
SMALLEST_SHARE = 0.2
SHRUNK = 0.7

CLASSES = {
    "ttl": "the cache expired during a pause",
    "compact": "the conversation was compacted",
    "resume": "the model changed, or the session resumed",
    "prune": "the context shrank",
    "tools_changed": "the API says that the tools changed",
    "system_changed": "the API says that the system prompt changed",
    "messages_changed": "the API says that earlier messages changed",
    "cold": "nothing was read, for no known reason",
    "partial": "part was read, for no known reason",
}


def lost_tokens(before: TranscriptCall, call: TranscriptCall) -> int:
    """What had been cached and was written again. New content, however large, is not in it."""
    return max(min(min(before.cached, call.context) - call.first_read, call.cache_write), 0)


def classify(before: TranscriptCall, call: TranscriptCall, missed: int, ttl: int, events: int) -> str | None:
    """The class of the break between two calls of a thread, or None if there was none."""
    if missed <= max(SMALLEST_MISS, SMALLEST_SHARE * min(before.context, call.context)):
        return None
    stated = call.miss_reason
    if stated in ("tools_changed", "system_changed"):
        return stated
    if stated == "model_changed":
        return "resume"
    edited = stated == "messages_changed"
    if call.at - before.at > ttl and not edited:
        return "ttl"
    if events & COMPACTION:
        return "compact"
    if (call.model != before.model or events & SYNTHETIC) and not edited:
        return "resume"
    if call.context < SHRUNK * before.context:
        return "prune"
    if edited:
        return stated
    return "partial" if call.first_read else "cold"

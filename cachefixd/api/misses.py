"""What a miss is and what caused it, for the daemon and the ledger alike.

A miss is tokens that a conversation's previous call left in the cache, and that the next call paid for
again, whether as a write or as plain input.
"""

from enum import Enum
from typing import NamedTuple

# The API's counts of one prefix can differ by a few tokens from call to call.
NOISE_TOKENS = 200


class Cause(Enum):
    """`why` and the ledger were released with different names for a cause, so each cause has both."""

    EXPIRY = "idle expiry", "ttl", "the cache expired during a pause"
    ACCOUNT = "account", "account", "the account changed"
    COMPACTION = "compaction", "compact", "the conversation was compacted"
    MODEL = "model", "resume", "the model changed"
    RESUME = "history edit", "resume", "the session resumed"
    TOOLS = "tools", "tools_changed", "the tools changed"
    SYSTEM = "system", "system_changed", "the system prompt changed"
    HISTORY = "history edit", "messages_changed", "earlier messages changed"
    SHRUNK = "history edit", "prune", "the context shrank"
    SERVER_EDIT = "server edit", "server_edit", "the API cleared or dropped earlier content"
    SETTINGS = "settings", "settings", "a parameter that the cache depends on changed"
    UNCACHED = "not cached", "uncached", "the call did not use the cache at all"
    COLD = "unexplained", "cold", "nothing was read, for no known reason"
    PARTIAL = "unexplained", "partial", "part was read, for no known reason"

    def __init__(self, why_name: str, ledger_name: str, meaning: str) -> None:
        self.why_name, self.ledger_name, self.meaning = why_name, ledger_name, meaning


# The API's own `diagnostics.cache_miss_reason.type`. Its other values name no cause.
STATED_CAUSES = {
    "model_changed": Cause.MODEL,
    "tools_changed": Cause.TOOLS,
    "system_changed": Cause.SYSTEM,
    "messages_changed": Cause.HISTORY,
}


class Evidence(NamedTuple):
    """What is known of a miss. Transcripts and the wire each show only some of these."""

    read: int  # tokens read from the cache
    written: int
    stated: str | None = None  # the API's reason
    expired: bool = False
    other_account: bool = False
    compacted: bool = False
    other_model: bool = False
    resumed: bool = False
    changed: Cause | None = None  # the first difference between the two requests
    server_edited: bool = False
    shrunk: bool = False


def missed_tokens(cached_before: int, prompt: int, read: int, threshold: float = NOISE_TOKENS) -> int:
    """The size of the miss, or zero if it is not above `threshold`. New content is never a miss."""
    missed = min(cached_before, prompt) - read
    return missed if missed > threshold else 0


def cause_of(evidence: Evidence) -> Cause:
    """The API's own word comes first. Then expiry, because after it no change could have lost anything."""
    stated = STATED_CAUSES.get(evidence.stated or "")
    if stated and stated is not Cause.HISTORY:
        return stated
    # Compaction and clearing change the messages too, and say more than that they changed.
    candidates = (
        (evidence.expired and not stated, Cause.EXPIRY),
        (evidence.other_account, Cause.ACCOUNT),
        (evidence.compacted, Cause.COMPACTION),
        (evidence.other_model and not stated, Cause.MODEL),
        (not evidence.read and not evidence.written, Cause.UNCACHED),
        (evidence.resumed and not stated, Cause.RESUME),
        (evidence.changed, evidence.changed),
        (evidence.server_edited, Cause.SERVER_EDIT),
        (evidence.shrunk, Cause.SHRUNK),
        (stated, stated),
    )
    unexplained = Cause.PARTIAL if evidence.read else Cause.COLD
    return next((cause for applies, cause in candidates if applies and cause), unexplained)

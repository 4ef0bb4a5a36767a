"""Why a change to the prefix was not repaired. `cachefixctl why` shows the reason beside the miss.

These are the pipeline's own reasons. An extension declares any others in its own file.
"""

from typing import NamedTuple


class Reason(NamedTuple):
    text: str
    advice: str  # what would prevent the miss
    ours: bool = False  # whether cachefix, and not the client, caused the miss


WITHDRAWN = Reason(
    "text was changed or taken away, and a repair would have gone on sending it",
    "Remove or reword instructions between conversations. Adding to them is repaired.",
)
NO_SYSTEM_MESSAGES = Reason(
    "a system instruction changed, and this model takes no system messages",
    "Resume with the same system prompt, or use Opus 4.8, Sonnet 5.5 or later.",
)
ODD_TOOLS = Reason(
    "a server tool changed, or two tools share a name", "Keep the same server tools throughout."
)
REPLACED = Reason(
    "the system prompt or the tool list was replaced",
    "Resume with the client version and the options that the conversation began with.",
)
REORDERED = Reason(
    "injected context changed in a way that a note cannot restate",
    "Keep earlier messages as they were, and put what changes in the newest one.",
)
UNQUOTABLE = Reason(
    "the new text holds a closing system-reminder tag, so a note cannot quote it",
    "Take that tag out of the text.",
)
UNPROVEN = Reason(
    "nothing proves that this is the same conversation of the same account",
    "Keep one key for a conversation, and send its id in an `x-session-id` header.",
)
UNSEEN = Reason(
    "the conversation went on elsewhere, so which version is cached is not known",
    "Keep a conversation on the daemon until it ends.",
)
SERVER_EDITS = Reason(
    "the request lets the server compact or clear, which could hide a note or what an edit points to",
    "Turn on server-side compaction or clearing from a conversation's start, and keep its set-up fixed.",
)
NO_LONGER_PAYS = Reason(
    "the notes had come to cost more than the misses that they avoided",
    "Nothing: this was the cheaper way.",
    ours=True,
)
AUTHORED = Reason(
    "a prompt, a tool result or a message's settings were changed or cleared",
    "The history is yours, so it is not repaired. If the client is clearing old results, /clear sooner.",
)
UNRESTORABLE = Reason("the block could not be restored", "Nothing, if it is rare.")
NO_PLACE = Reason(
    "the last turn has no place for a note", "Let a paused reply finish before changing the set-up."
)
NOT_WORTH_IT = Reason("a repair would have cost more than the miss", "Nothing: this was the cheaper way.")
MODEL = Reason("the model changed", "Switch models at the start of a conversation.")
UNCLAIMED = Reason(
    "no repair that is on covers it", "See `cachefixctl extensions` for repairs that are off or resting."
)
PAUSED = Reason("edits are paused", "Run `cachefixctl resume`.")
FAULT = Reason("the daemon could not make new edits", "See `cachefixctl status` and `cachefixctl logs`.")
REFUSED = Reason("the API refused the edit", "Nothing: the extension now rests for this conversation.")
REPLAY_REFUSED = Reason(
    "the API refused an earlier edit, so all were taken back",
    "Keep a conversation that carries edits on the daemon until it ends.",
    ours=True,
)

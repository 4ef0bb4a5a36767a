"""Why a change to the prefix was not repaired. `cachefixctl why` shows the reason beside the miss.

These are the pipeline's own reasons. An extension declares any others in its own file.
"""

from typing import NamedTuple


class Reason(NamedTuple):
    text: str
    advice: str  # what would prevent the miss
    ours: bool = False  # whether cachefix, and not the client, caused the miss


RULES_WITHDRAWN = Reason(
    "text was withdrawn from CLAUDE.md, and is never sent again",
    "Remove text from CLAUDE.md between conversations. Adding to it costs nothing.",
)
MCP_WITHDRAWN = Reason(
    "text was withdrawn from an MCP description, and is never sent again",
    "Update MCP servers between conversations.",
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
UNTELLABLE = Reason(
    "lines of the system prompt moved, or one of several alike changed, which a note cannot tell",
    "Keep the system prompt fixed, and put what changes in the newest message.",
)
UNSEEN = Reason(
    "the conversation went on elsewhere, so which version is cached is not known",
    "Keep a conversation on the daemon until it ends.",
)
SUMMARISED = Reason(
    "the request lets the server compact, which would drop a note",
    "Keep the system prompt and the tools fixed in such a conversation.",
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

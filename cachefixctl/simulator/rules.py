"""The API's rules as switches, so that a test can ask what happens if one of them is not as documented.

    Simulator(rules=Rules(lookback=10))
    Simulator(rules=Rules(refused={"tool-removal"}))

The defaults follow the documentation.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

# Things that a request may contain. `features.py` finds them.
Feature = Literal[
    "user-note",  # a <system-reminder> block that ends a user message, after the user's own text
    "user-note-after-results",
    "system-note",  # text in a `role: "system"` message that follows the user's text
    "system-note-after-results",
    "tool-removal",
    "tool-addition-by-reference",
    "tool-addition-by-definition",
    "tool-search-result",  # a `tool_reference` in a tool result
    "ping",  # `max_tokens: 0`
    "diagnostics",
    "trailing-thinking-dropped",  # the last reply has no thinking, though an earlier one has
    "open-call-thinking-dropped",  # the same, while the request answers that reply's tool call
    "thinking-dropped-with-system-messages",  # the same, in a history that has system messages
    "tool-marker",
    "system-marker",
    "message-marker",
    "top-level-marker",
]


@dataclass(frozen=True, kw_only=True)
class Rules:
    # The cache.
    lookback: int = 20  # positions that a marker searches, its own included
    runs_are_one_position: bool = True  # of tool calls, and of tool results
    pings_renew: bool = True
    betas_affect_cache: bool = False
    deferred_tools_affect_cache: bool = False

    # Thinking. What happens to a block whose history has changed, on a model that checks:
    mismatched_thinking: Literal["refuse", "allow"] = "refuse"
    count_tokens_checks_thinking: bool = True
    spelling_is_bound: bool = False  # whether a message's content is a string or a list
    betas_are_bound: bool = False

    # Limits.
    min_compaction_trigger: int = 50_000
    max_available_tools: int = 10_000

    # What a feature does to the request that has it.
    refused: Set[Feature] = frozenset()  # status 400
    uncached: Set[Feature] = frozenset()  # nothing is read that was cached without the feature
    unbinding: Set[Feature] = frozenset()  # thinking that was produced without the feature is mismatched
    ignored: Set[Feature] = frozenset()  # accepted, but the block or marker has no effect


DOCUMENTED = Rules()

"""Telling a miss from a hit, and naming its cause."""

from typing import Literal, NamedTuple

from cachefixd.api.ttl import TTL_SECONDS
from cachefixd.api.usage import Usage
from cachefixd.edits.draft import PrefixChange
from cachefixd.edits.plan import Plan
from cachefixd.journal.records import RequestRecord
from cachefixd.prompt.markers import ttl
from cachefixd.prompt.request import SYSTEM, TOOLS

Cause = Literal[
    "idle expiry", "model", "tools", "system", "history edit", "compaction", "settings", "unexplained"
]

# The API's counts of one prefix can differ by a few tokens from call to call.
NOISE_TOKENS = 200

_SLOT_CAUSES: dict[int, Cause] = {TOOLS: "tools", SYSTEM: "system"}
_COMPACTED = b"This session is being continued from a previous conversation"
_OPENING_BYTES = 256 << 10


class Diagnosis(NamedTuple):
    cause: Cause
    caused_by: Literal["client", "cachefix", "time", "unknown"]
    detail: str
    prevention: str
    change: PrefixChange | None = None


def slot_name(slot: int) -> str:
    return {TOOLS: "tools", SYSTEM: "system prompt"}.get(slot, f"turn {slot + 1}")


def lost_tokens(plan: Plan, usage: Usage) -> int:
    """What the previous request left in the cache, and this one paid for again."""
    if plan.previous is None:
        return usage.cache_write if _follows_compaction(plan) else 0
    lost = min(plan.previous.cached, usage.cache_read + usage.cache_write) - usage.cache_read
    return lost if lost > NOISE_TOKENS else 0


def diagnose(plan: Plan, changes: list[PrefixChange]) -> Diagnosis:
    previous, request = plan.previous, plan.state.request
    if previous is None:
        advice = "Compaction always starts a new prefix. A handoff and /clear leave a smaller one."
        return Diagnosis("compaction", "client", "the history was replaced by a summary", advice)
    if previous.model != request.model:
        advice = "Each model has its own cache. Switch at the start of a conversation, or use a subagent."
        return Diagnosis("model", "client", f"{previous.model} to {request.model}", advice)
    idle = plan.incoming.time - previous.cached_at
    if idle > TTL_SECONDS.get(previous.ttl, 0):
        detail = f"idle for {idle / 60:.0f} minutes, with a {previous.ttl} cache"
        if idle < TTL_SECONDS["1h"] and _shortened(plan):
            advice = "The client asked for a one-hour cache. Set ttl-management back to `follow`."
            return Diagnosis("idle expiry", "cachefix", detail, advice)
        return Diagnosis("idle expiry", "time", detail, _against_expiry(previous, idle))
    for change in sorted(changes, key=lambda each: each.slot):
        if reason := change.reason:
            cause = _SLOT_CAUSES.get(change.slot, "history edit")
            return Diagnosis(
                cause, "cachefix" if reason.ours else "client", reason.text, reason.advice, change
            )
    if changed := sorted(
        {name for name, _ in previous.settings.items() ^ request.settings.items()} - {"betas"}
    ):
        advice = "The cache depends on these. Set them when a conversation starts."
        return Diagnosis("settings", "client", f"{', '.join(changed)} changed", advice)
    if previous.details != plan.incoming.prompt.chain[previous.depth].details:
        advice = (
            "The client drops thinking after the API refuses it, and on some models. Nothing prevents that."
        )
        return Diagnosis(
            "history edit", "client", "earlier thinking was dropped, or a tool call changed", advice
        )
    if previous.settings.get("betas") != request.settings.get("betas"):
        advice = "Start the client the same way each time: its flags and sign-in decide the betas."
        return Diagnosis("settings", "client", "the beta headers changed", advice)
    advice = (
        "The API may have evicted it early. If it recurs, enable request-capture and use `cachefixctl diff`."
    )
    return Diagnosis("unexplained", "unknown", "the prefix was sent as before", advice)


def _shortened(plan: Plan) -> bool:
    asked = {ttl(control) for control in plan.incoming.prompt.turns[-1].markers.values()}
    return asked == {"1h"} and plan.state.request.ttl == "5m"


def _against_expiry(previous: RequestRecord, idle: float) -> str:
    if previous.ttl == "5m" and idle < TTL_SECONDS["1h"]:
        return "A one-hour cache would have lasted; `cachefixctl doctor` says whether it pays for you."
    return (
        "Before a long break, write a handoff and /clear. With an API key, keep-alive bridges shorter ones."
    )


def _follows_compaction(plan: Plan) -> bool:
    """Later requests hold the summary too, and one of those may be the first that we see."""
    prompt = plan.incoming.prompt
    if prompt.depth:
        return False
    start = prompt.starts[0]
    return _COMPACTED in bytes(plan.incoming.body[start : start + min(prompt.turns[0].size, _OPENING_BYTES)])

"""A call to the API, as a transcript records it. The order of the fields is part of the index's format."""

from typing import cast

from msgspec import Struct
from msgspec.structs import astuple

# What can happen between two calls. Each is one bit of `TranscriptCall.events`, so only add to the end.
EVENTS = (
    "user_turn",
    "compaction",
    "synthetic",
    "hook_additional_context",
    "ultra_effort_enter",
    "effort_change",
    "deferred_tools_delta",
    "mcp_instructions_delta",
    "skill_listing",
    "dynamic_skill",
    "nested_memory",
    "directory",
    "file",
    "goal_status",
    "remote_session_change",
    "auto_mode",
    "date_change",
    "model_refusal_fallback",
    "api_error",
    "permission-mode",
)
BIT = {name: 1 << place for place, name in enumerate(EVENTS)}
USER_TURN, COMPACTION, SYNTHETIC, HOOK_CONTEXT = (BIT[name] for name in EVENTS[:4])
EFFORT_EVENTS = BIT["ultra_effort_enter"] | BIT["effort_change"]
PREFIX_EVENTS = sum(BIT[name] for name in EVENTS[4:])

MAIN = ""
# Old clients wrote all subagents into the session's file, with nothing to tell them apart.
UNNAMED_AGENT = "?"


def event_names(events: int) -> list[str]:
    return [name for name, bit in BIT.items() if events & bit & ~USER_TURN]


# The fields of `Tokens`, with which each of its subclasses begins.
Counters = tuple[str, str | None, str | None, int, int, int, int, int, int, int]


class Tokens(Struct, array_like=True, gc=False):
    """Tokens, and all that decides their price."""

    model: str
    speed: str | None
    inference_geo: str | None
    context: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int  # the part of `cache_write` that lives an hour
    web_searches: int

    def counters(self) -> Counters:
        return cast(Counters, astuple(self)[: len(Tokens.__struct_fields__)])


class TranscriptCall(Tokens, array_like=True, gc=False):
    """With an advisor the counters sum several passes, and `context` is the size of the last one."""

    advisors: tuple[Tokens, ...]  # billed on top of the counters
    first_read: int  # what the first pass found in the cache
    cached: int  # what the last pass left there
    message_id: str
    request_id: str
    at: float
    row_times: tuple[float, ...]
    session: str
    agent: str
    version: str
    entrypoint: str
    effort: str | None
    miss_reason: str | None  # as stated by the API
    used_tool: bool
    copied: bool  # copied from another session, or echoed in a progress row
    events: int  # since the thread's previous call

    def merge(self, other: "TranscriptCall") -> bool:
        """Take in another row of the same call, and say whether that changed a figure."""
        # Early rows can hold partial counts.
        fuller = (other.output, len(other.advisors), other.context) > (
            self.output,
            len(self.advisors),
            self.context,
        )
        if fuller:
            self.model, self.speed, self.inference_geo = other.model, other.speed, other.inference_geo
            self.input, self.output, self.web_searches = other.input, other.output, other.web_searches
            self.cache_write, self.cache_write_1h = other.cache_write, other.cache_write_1h
            self.cache_read, self.first_read = other.cache_read, other.first_read
            self.context, self.cached, self.advisors = other.context, other.cached, other.advisors
        if other.row_times != self.row_times:
            self.row_times = tuple({*self.row_times, *other.row_times})
        before = (self.at, self.miss_reason, self.used_tool)
        if other.at and (other.at < self.at or not self.at):
            self.at = other.at
        self.miss_reason = self.miss_reason or other.miss_reason
        self.used_tool = self.used_tool or other.used_tool
        return fuller or before != (self.at, self.miss_reason, self.used_tool)

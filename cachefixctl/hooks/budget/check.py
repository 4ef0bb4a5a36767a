"""Stopping a session whose budget is reached, and skipping the count while no limit can be near."""

import os
import time

from cachefixctl.hooks import budget_line, files
from cachefixctl.hooks.budget import payer, rows
from cachefixctl.hooks.event import Event
from cachefixctl.hooks.fastjson import Json, dig, number, string

CURSOR_VERSION = 1
# Within a turn, calls go uncounted for at most this long, and up to this share of what is left. The share
# is small because parallel sessions each take one.
UNCOUNTED_SECONDS = 60
UNCOUNTED_SHARE = 0.1
NEW_TURN_DOLLARS = 1  # a generous guess at what one tool result and one reply add to a call
# The client writes its transcript about a tenth of a second late.
LAG_SECONDS = 0.5
LAG_POLL_SECONDS = 0.02
# Only PostToolBatch can stop a loop of tools that fail. This is the oldest client known to send it.
BATCH_EVENT_VERSION = (2, 1, 223)
# Dollars for a token, no less than any model costs at standard speed.
_CEILINGS = {
    "input_tokens": 15e-6,
    "cache_creation_input_tokens": 30e-6,
    "cache_read_input_tokens": 1.5e-6,
    "output_tokens": 75e-6,
}


def run(event: Event) -> None:
    if not files.is_plain_name(event.session) or payer.goes_through_daemon(event.options):
        return
    if (
        event.name == "PostToolUse"
        and (call := event.last_call())
        and call.client_version >= BATCH_EVENT_VERSION
    ):
        return
    name = f"sessions/{event.session}.budget"
    cursor = files.read_json(files.own_path(name))
    offsets = dig(cursor, "offsets") if cursor.get("version") == CURSOR_VERSION else None
    offsets = offsets if isinstance(offsets, dict) else {}
    sizes, now = rows.session_files(event.transcript), time.time()
    in_turn = event.name not in ("UserPromptSubmit", "Stop")

    if not payer.is_billed(event.transcript):
        if not in_turn:  # so that these calls are not counted if the session goes on with a key
            files.write_cache(name, {"version": CURSOR_VERSION, "offsets": sizes})
        return
    if in_turn and _may_be_near_limit(event, sizes, offsets, now):
        _wait_for_latest_call(event, offsets)
        sizes = rows.session_files(event.transcript)
    elif in_turn and 0 <= now - number(cursor, "counted_at") < UNCOUNTED_SECONDS:
        return

    from cachefixctl.hooks.budget.count import count

    outcome = count(event, sizes, offsets, now, counted_before="counted_at" in cursor)
    counted_at = now if outcome.complete else 0
    files.write_cache(name, {"version": CURSOR_VERSION, "offsets": offsets, "counted_at": counted_at})
    if outcome.refusal and event.name == "UserPromptSubmit":
        event.block_reason = f"cachefix: {outcome.refusal}"
    elif outcome.refusal and in_turn:
        event.stop_reason = f"cachefix: {outcome.refusal}"
        if (
            os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") != "cli"
        ):  # only the terminal shows a stop's reason
            event.for_user.append(event.stop_reason)


def _may_be_near_limit(event: Event, sizes: dict[str, int], offsets: Json, now: float) -> bool:
    left = min((each["limit"] - each["used"] for each in budget_line.current(event.session, now)), default=0)
    ceilings = {}
    for path, size in sizes.items():
        if (start := rows.start_in(path, size, offsets)) < size:
            for _, row in rows.calls_from(path, start):
                usage = dig(row, "message", "usage")
                ceilings[rows.call_id(row)] = sum(
                    number(usage, key) * rate for key, rate in _CEILINGS.items()
                )
    # The latest call may not be in the transcript yet, and may have missed the cache.
    call = event.last_call()
    unwritten = (call.context if call else 0) * _CEILINGS["input_tokens"] + NEW_TURN_DOLLARS
    return bool(sum(ceilings.values()) >= (left - unwritten) * UNCOUNTED_SHARE)


def _wait_for_latest_call(event: Event, offsets: Json) -> None:
    """Until the transcript names the tool use that this event is about."""
    batch = event.fields.get("tool_calls")
    tool_use = string(
        batch[-1] if batch and isinstance(batch, list) else event.fields, "tool_use_id"
    ).encode()
    agent = f"/agent-{string(event.fields, 'agent_id')}.jsonl"
    deadline = time.monotonic() + LAG_SECONDS
    while tool_use and time.monotonic() < deadline:
        for path, size in rows.session_files(event.transcript).items():
            is_own = path.endswith(agent) if event.in_subagent else path == event.transcript
            if is_own and rows.ends_with_mention(path, rows.start_in(path, size, offsets), tool_use):
                return
        time.sleep(LAG_POLL_SECONDS)
